"""What UMAP and t-SNE share."""
