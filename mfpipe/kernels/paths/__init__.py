"""Shortest paths on a graph in memory."""
