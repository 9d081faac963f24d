"""Distances, nearest rows, and what follows from them."""
