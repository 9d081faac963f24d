"""The smallest eigenvectors of a stored matrix, in memory or out of core."""
