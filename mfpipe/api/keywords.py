"""The options of each function, for editors and type checkers.

Do not edit: `python docs/make_api.py` writes this file from mfpipe.settings.
"""

from collections.abc import Iterable
from typing import Any, Literal, TypedDict


class InputKeywords(TypedDict, total=False):
    memory: int | str | None
    workers: int | None
    scheduler: Any
    key: str | None
    columns: str | Iterable[Any] | None
    id_column: str | None
    keep: str | Iterable[str] | None
    categorical: str | Iterable[str] | None
    transpose: bool | None
    delimiter: str | None
    header: Literal["auto", "yes", "no"] | bool | None
    labels: Any
    invalid: Literal["error", "skip", "impute"] | None
    block_rows: int | None


class GraphKeywords(TypedDict, total=False):
    memory: int | str | None
    workers: int | None
    scheduler: Any
    key: str | None
    columns: str | Iterable[Any] | None
    id_column: str | None
    keep: str | Iterable[str] | None
    categorical: str | Iterable[str] | None
    transpose: bool | None
    delimiter: str | None
    header: Literal["auto", "yes", "no"] | bool | None
    labels: Any
    invalid: Literal["error", "skip", "impute"] | None
    block_rows: int | None
    periodic: str | Iterable[str] | None
    period: float | None
    normalize: Literal["auto", "none", "counts", "tfidf"] | None
    top_columns: int | Literal["highly_variable"] | None
    scale: Literal["none", "standard", "robust"] | None
    n_neighbors: int | None
    radius: float | None
    pca: int | None
    metric: Literal["euclidean", "cosine", "correlation", "manhattan", "jaccard", "hamming", "precomputed"] | None
    recall: float | None
    seed: int | None
    device: str | None


class EmbedKeywords(TypedDict, total=False):
    memory: int | str | None
    workers: int | None
    scheduler: Any
    key: str | None
    columns: str | Iterable[Any] | None
    id_column: str | None
    keep: str | Iterable[str] | None
    categorical: str | Iterable[str] | None
    transpose: bool | None
    delimiter: str | None
    header: Literal["auto", "yes", "no"] | bool | None
    labels: Any
    invalid: Literal["error", "skip", "impute"] | None
    block_rows: int | None
    periodic: str | Iterable[str] | None
    period: float | None
    normalize: Literal["auto", "none", "counts", "tfidf"] | None
    top_columns: int | Literal["highly_variable"] | None
    scale: Literal["none", "standard", "robust"] | None
    n_neighbors: int | None
    radius: float | None
    pca: int | None
    metric: Literal["euclidean", "cosine", "correlation", "manhattan", "jaccard", "hamming", "precomputed"] | None
    recall: float | None
    seed: int | None
    device: str | None
    resolution: float | None
    n_clusters: int | None
    cluster: bool | None
    method: (
        Literal[
            "isomap",
            "lle",
            "modified-lle",
            "hessian-lle",
            "ltsa",
            "laplacian",
            "diffusion",
            "pca",
            "classical-mds",
            "mds",
            "umap",
            "tsne",
            "autoencoder",
            "vae",
            "contrastive",
            "normalizing-flow",
        ]
        | None
    )
    name: str | None
    replace: bool | None
    n_components: int | Literal["auto"] | None
    fit_rows: int | None
    disconnected: Literal["keep", "largest", "error"] | None
    n_landmarks: int | Literal["all"] | None
    solver: Literal["auto", "direct", "iterative"] | None
    reg: float | Literal["auto"] | None
    weights: Literal["binary", "heat"] | None
    bandwidth: float | Literal["auto"] | None
    alpha: float | None
    diffusion_time: float | None
    min_dist: float | None
    perplexity: float | None
    spread: float | None
    init: Any
    supervise: Any
    densmap: bool | None
    exaggeration: float | None
    early_exaggeration: float | None
    learning_rate: float | Literal["auto"] | None
    n_epochs: int | None
    pairs: Literal["neighbors", "augment"] | None
    max_steps: int | None


class CompareKeywords(TypedDict, total=False):
    memory: int | str | None
    workers: int | None
    scheduler: Any
    key: str | None
    columns: str | Iterable[Any] | None
    id_column: str | None
    keep: str | Iterable[str] | None
    categorical: str | Iterable[str] | None
    transpose: bool | None
    delimiter: str | None
    header: Literal["auto", "yes", "no"] | bool | None
    labels: Any
    invalid: Literal["error", "skip", "impute"] | None
    block_rows: int | None
    periodic: str | Iterable[str] | None
    period: float | None
    normalize: Literal["auto", "none", "counts", "tfidf"] | None
    top_columns: int | Literal["highly_variable"] | None
    scale: Literal["none", "standard", "robust"] | None
    n_neighbors: int | Iterable[int] | None
    radius: float | None
    pca: int | None
    metric: Literal["euclidean", "cosine", "correlation", "manhattan", "jaccard", "hamming", "precomputed"] | None
    recall: float | None
    seed: int | Iterable[int] | None
    device: str | None
    resolution: float | None
    n_clusters: int | None
    cluster: bool | None
    method: (
        Literal[
            "isomap",
            "lle",
            "modified-lle",
            "hessian-lle",
            "ltsa",
            "laplacian",
            "diffusion",
            "pca",
            "classical-mds",
            "mds",
            "umap",
            "tsne",
            "autoencoder",
            "vae",
            "contrastive",
            "normalizing-flow",
        ]
        | Iterable[
            Literal[
                "isomap",
                "lle",
                "modified-lle",
                "hessian-lle",
                "ltsa",
                "laplacian",
                "diffusion",
                "pca",
                "classical-mds",
                "mds",
                "umap",
                "tsne",
                "autoencoder",
                "vae",
                "contrastive",
                "normalizing-flow",
            ]
        ]
        | None
    )
    name: str | None
    replace: bool | None
    n_components: int | Literal["auto"] | None
    fit_rows: int | None
    disconnected: Literal["keep", "largest", "error"] | None
    n_landmarks: int | Literal["all"] | None
    solver: Literal["auto", "direct", "iterative"] | None
    reg: float | Literal["auto"] | None
    weights: Literal["binary", "heat"] | None
    bandwidth: float | Literal["auto"] | None
    alpha: float | None
    diffusion_time: float | None
    min_dist: float | None
    perplexity: float | None
    spread: float | None
    init: Any
    supervise: Any
    densmap: bool | None
    exaggeration: float | None
    early_exaggeration: float | None
    learning_rate: float | Literal["auto"] | None
    n_epochs: int | None
    pairs: Literal["neighbors", "augment"] | None
    max_steps: int | None


class ClusterKeywords(TypedDict, total=False):
    memory: int | str | None
    workers: int | None
    scheduler: Any
    resolution: float | None
    n_clusters: int | None
    seed: int | None


class ExplainKeywords(TypedDict, total=False):
    memory: int | str | None
    workers: int | None
    scheduler: Any
    top: int | None


class ExploreKeywords(TypedDict, total=False):
    memory: int | str | None
    port: int | None


class ResourceKeywords(TypedDict, total=False):
    memory: int | str | None
    workers: int | None
    scheduler: Any


class SampleKeywords(TypedDict, total=False):
    memory: int | str | None
    workers: int | None
    scheduler: Any
    seed: int | None


class ScoreKeywords(TypedDict, total=False):
    memory: int | str | None
    workers: int | None
    scheduler: Any
    score_neighbors: int | None
