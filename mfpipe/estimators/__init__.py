"""scikit-learn estimators over the same pipeline. docs/python.md lists where they differ from their namesakes."""

from mfpipe.estimators.layouts import TSNE, UMAP
from mfpipe.estimators.manifold import Isomap, LocallyLinearEmbedding, SpectralEmbedding

__all__ = ["TSNE", "UMAP", "Isomap", "LocallyLinearEmbedding", "SpectralEmbedding"]
