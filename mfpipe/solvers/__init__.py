"""Eigensolves and shortest paths over a graph that is stored in blocks."""
