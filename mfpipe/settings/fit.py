"""The options of a fit."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_serializer

from mfpipe.errors import InputError
from mfpipe.settings.base import Count, Options, PathOrName, Positive
from mfpipe.settings.inputs import GraphOptions

# The registry: each name is a module in mfpipe.methods, with "_" for "-".
MethodName = Literal[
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

STARTS = ("spectral", "pca", "random")  # Any other value of --init names a result or a file.

LEAST_RIDGE = 1e-12  # A smaller one is lost in the rounding of a Gram matrix.


class ClusterChoice(Options):
    """How clusters are found."""

    resolution: Annotated[float, Field(ge=1e-6, le=1e6)] | None = Field(
        None, description="Cluster by Leiden, with this resolution. More gives more clusters. Default: 1."
    )
    n_clusters: Annotated[int, Field(ge=2, le=200)] | None = Field(
        None, description="Find exactly this many clusters, by spectral clustering."
    )

    def model_post_init(self, context: Any) -> None:
        super().model_post_init(context)
        if self.resolution and self.n_clusters:
            raise InputError("Pass --resolution or --n-clusters, not both.")


class Settings(ClusterChoice, GraphOptions):
    """Everything that a fit can be told."""

    cluster: bool = Field(False, description="Also cluster the rows. --resolution and --n-clusters imply this.")
    method: MethodName = Field("isomap", description="The embedding method.")
    name: str | None = Field(
        None, pattern=r"^\w[\w.-]{0,99}$", description="The result's name in the store. Default: the method."
    )
    replace: bool = Field(False, description="Replace a result that was fitted on another source.")
    n_components: Count | Literal["auto"] = Field(
        2, description="Coordinates for each row, or 'auto' for the intrinsic dimension."
    )
    fit_rows: Annotated[int, Field(ge=2)] | None = Field(
        None, description="Fit on a random sample of this many rows, and place the others as if they were new."
    )
    disconnected: Literal["keep", "largest", "error"] = Field(
        "keep", description="If the graph falls into pieces: embed them all, embed only the largest, or stop."
    )
    n_landmarks: Annotated[int, Field(ge=2)] | Literal["all"] | None = Field(
        None,
        description="Isomap and MDS: at most this many landmarks in each piece, or 'all' for the exact method. "
        "Default: 256, but 1024 for --method mds.",
    )
    solver: Literal["auto", "direct", "iterative"] = Field(
        "auto", description="Eigensolves: factor the matrix, or do without a factor. 'auto' chooses from the graph."
    )
    reg: Annotated[float, Field(ge=LEAST_RIDGE, le=1 / LEAST_RIDGE)] | Literal["auto"] = Field(
        "auto",
        description="Eigenvector methods: 'auto' suits the data's noise and density, and may fit local means of the "
        "rows. A number gives the textbook method, and is the ridge of LLE as a share of the local Gram trace.",
    )

    weights: Literal["binary", "heat"] = Field("binary", description="Laplacian eigenmaps: the weight of an edge.")
    bandwidth: Positive | Literal["auto"] = Field(
        "auto", description="Heat weights are exp(-(distance / bandwidth)²). 'auto' follows the local density."
    )
    alpha: float = Field(1.0, ge=0, le=1, description="Diffusion maps: how far to discount the density of the sample.")
    diffusion_time: float = Field(
        1.0, ge=0, allow_inf_nan=False, description="Diffusion maps: steps of the random walk."
    )
    min_dist: float = Field(0.1, ge=0, le=100, description="UMAP: how tightly neighbours may be packed.")
    perplexity: Annotated[float, Field(gt=1, le=300)] | None = Field(
        None, description="t-SNE: the effective number of neighbours. Default: 30, or a third of --n-neighbors."
    )
    spread: float = Field(
        1.0, gt=0, le=100, description="UMAP: the scale of the layout, which --min-dist is set against."
    )
    init: PathOrName = Field(
        "spectral",
        description="UMAP and t-SNE: where the points start. 'spectral', 'pca', 'random', the name of an earlier "
        "result, or a file with coordinates for each row.",
    )
    supervise: PathOrName | None = Field(
        None,
        description="UMAP and t-SNE: a column, key or file of labels that draws rows with like labels together. "
        "Some may be missing. It is not embedded.",
    )
    densmap: bool = Field(False, description="UMAP: keep dense regions dense, and sparse ones sparse.")
    exaggeration: float = Field(
        1.0, ge=0.01, le=1000, description="UMAP and t-SNE: the factor on attraction. More gives tighter clusters."
    )
    early_exaggeration: Annotated[float, Field(ge=1, le=1000)] | None = Field(
        None,
        description="t-SNE: the factor on attraction in the first 250 steps, or the first half, if it is more. "
        "Default: 12, or 2 if --init gives coordinates.",
    )
    learning_rate: Annotated[float, Field(gt=0, le=1e9)] | Literal["auto"] = Field(
        "auto",
        description="UMAP and t-SNE: the size of the steps, as in umap-learn and scikit-learn. 'auto' is 1 for UMAP, "
        "and grows with the rows for t-SNE.",
    )
    n_epochs: Count | None = Field(
        None,
        description="UMAP and t-SNE: the steps of the optimiser. Default: 750 for t-SNE. For UMAP 200, or 500 up to "
        "10,000 rows, and 200 more with --densmap.",
    )
    pairs: Literal["neighbors", "augment"] = Field(
        "neighbors",
        description="Contrastive: learn from pairs of neighbours, or also from two perturbed views of a row.",
    )
    max_steps: Count = Field(10_000, description="Neural methods: the most batches to train on.")

    @field_serializer("n_landmarks")
    def _or_usual_landmarks(self, given: Any) -> Any:
        return self.landmarks_for(self.method)

    def landmarks_for(self, method: str) -> int | str:
        return self.n_landmarks or (1024 if method == "mds" else 256)

    def _usual_neighbors(self) -> int:
        return {"umap": 15, "tsne": round(3 * (self.perplexity or 30))}.get(self.method, 12)

    def model_post_init(self, context: Any) -> None:
        super().model_post_init(context)
        if self.fit_rows and self.metric == "precomputed":
            raise InputError("--fit-rows cannot sample a precomputed graph. Leave one of them out.")
        if self.min_dist > self.spread:
            raise InputError(f"--min-dist {self.min_dist:g} is more than --spread {self.spread:g}. Lower it.")
        if self.init == "pca" and self.metric == "precomputed":
            raise InputError("--init pca needs the rows themselves, not --metric precomputed. Use --init spectral.")
        most, wanted = self.landmarks_for(self.method), self.n_components
        if self.method == "tsne" and wanted not in (1, 2, 3):
            raise InputError(f"t-SNE takes at most 3 components, so not {wanted!r}. Use --method umap for more.")
        if (
            self.method in ("isomap", "classical-mds", "mds")
            and isinstance(most, int)
            and isinstance(wanted, int)
            and most <= wanted
        ):
            raise InputError(f"--n-components {wanted} needs --n-landmarks {wanted + 1} or more.")

    @property
    def result_name(self) -> str:
        return self.name or self.method

    @property
    def wants_clusters(self) -> bool:
        return bool(self.cluster or self.resolution or self.n_clusters)

    @property
    def label_columns(self) -> list[str]:
        return [*super().label_columns, *filter(None, [self.supervise])]

    @property
    def other_inputs(self) -> dict[str, str]:
        return super().other_inputs | {
            name: given for name in ("supervise", "init") if (given := getattr(self, name)) not in (None, *STARTS)
        }
