"""Clustering a graph of weighted edges."""
