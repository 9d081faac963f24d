"""What the eigenvector methods share: patches, their matrices, and the solve."""
