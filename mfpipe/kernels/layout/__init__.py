"""Affinities, forces and starting points for UMAP and t-SNE, and room for pieces."""
