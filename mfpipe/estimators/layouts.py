"""UMAP and t-SNE, with the parameters of umap-learn and scikit-learn."""

import dataclasses
import numbers
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from mfpipe.arrays import Rows
from mfpipe.errors import InputError
from mfpipe.estimators.base import METRIC_NAMES, SKLEARN_NAMES, Embedder, within_reach
from mfpipe.io.labels import Labels
from mfpipe.methods.tsne import TURNS, divergence

DEFAULT_PERPLEXITY = 30.0
SPECTRAL_STARTS = ("auto", "tswspectral", "recursive")  # umap-learn's other names for a start from the graph.
UMAP_UNSUPPORTED = (
    "metric_kwds",
    "output_metric",
    "set_op_mix_ratio",
    "local_connectivity",
    "a",
    "b",
    "target_weight",
    "transform_mode",
    "dens_lambda",
    "dens_frac",
    "dens_var_shift",
    "output_dens",
    "disconnection_distance",
)


def _refuse_changes(estimator: Embedder, names: tuple[str, ...]) -> None:
    """These parameters are there so that code which spells out their defaults runs."""
    for name in names:
        given, default = getattr(estimator, name), getattr(type(estimator), name)
        if given != default and given != {}:
            raise InputError(f"mfpipe.{type(estimator).__name__} does not support {name}={given!r}. Leave it out.")


def _positive(estimator: Embedder, name: str) -> Any:
    if not isinstance(given := getattr(estimator, name), numbers.Real) or not float(given) > 0:
        raise InputError(f"{name} cannot be {given!r}. Pass a positive number.")
    return given


def _as_labels(y: Any, are_classes: bool) -> Any:
    """A fit would take over a thousand whole numbers for measurements, and fewer for classes."""
    values = np.asarray(y).ravel()
    if not are_classes:
        return Labels(values.astype(np.float32), names=[])
    if values.dtype.kind not in "iu":
        return y
    names, codes = np.unique(values, return_inverse=True)
    return Labels(codes.astype(np.int32), list(map(str, names.tolist())))


@dataclasses.dataclass(repr=False, eq=False)
class UMAP(Embedder):
    """UMAP, with the parameters of umap-learn. `fit(X, y)` is supervised, and -1 in `y` stands for no label.

    Parameters
    ----------
    n_neighbors : int, default 15
        Neighbours of each row, counting itself, as in umap-learn.
    n_components : int, default 2
        Coordinates for each row.
    metric : str, default "euclidean"
        Also "manhattan", "cosine", "correlation", "jaccard", "hamming" or "precomputed".
    n_epochs : int, optional
        Default: 200, or 500 up to 10,000 rows, and 200 more with `densmap`.
    learning_rate : float, default 1.0
        The size of the first steps.
    init : {"spectral", "pca", "random"} or array of shape (n_samples, n_components), default "spectral"
        Where the points start.
    min_dist, spread : float, default 0.1 and 1.0
        How tightly neighbours may be packed, and the scale that this is set against.
    repulsion_strength, negative_sample_rate : float, default 1.0 and 5
        Their product sets the repulsion.
    densmap : bool, default False
        Keep dense regions dense, and sparse ones sparse.
    target_metric : {"categorical", "l1", "l2", "euclidean"}, default "categorical"
        Whether `y` holds classes or measurements. Numbers that are not whole are always measurements.
    recall : float, optional
        Least measured share of true neighbours found. 1 is exact search. Default: 0.95.
    n_jobs : int, default -1
        Threads. -1 is every core, -2 is all but one, and so on. A seed does not limit them.
    random_state : int or RandomState, optional
        Seed of every random choice. None is seed 0.
    low_memory, verbose, unique, angular_rp_forest, transform_seed, transform_queue_size : any
        Accepted for umap-learn's sake, with no effect.
    metric_kwds, output_metric, set_op_mix_ratio, local_connectivity, a, b, target_weight, transform_mode : any
        Any value but umap-learn's default is refused.
    dens_lambda, dens_frac, dens_var_shift, output_dens, disconnection_distance : any
        Likewise.

    Attributes
    ----------
    embedding_ : ndarray of shape (n_samples, n_components)
        The coordinates of the fitted rows.
    result_ : Result
        The mfpipe result, with its summary, novelty scores and exports.

    Examples
    --------
    >>> rows, truth = mfpipe.datasets.swiss_roll(500)
    >>> mfpipe.UMAP(n_neighbors=10, n_epochs=50).fit_transform(rows).shape
    (500, 2)
    """

    n_neighbors: int = 15
    n_components: int = 2
    metric: str = "euclidean"
    _: dataclasses.KW_ONLY
    n_epochs: int | None = None
    learning_rate: float = 1.0
    init: Any = "spectral"
    min_dist: float = 0.1
    spread: float = 1.0
    repulsion_strength: float = 1.0
    negative_sample_rate: int = 5
    densmap: bool = False
    target_metric: str = "categorical"
    recall: float | None = None
    n_jobs: int | None = -1
    random_state: Any = None
    low_memory: bool = True
    verbose: bool = False
    unique: bool = False
    angular_rp_forest: bool = False
    transform_seed: int = 42
    transform_queue_size: float = 4.0
    metric_kwds: dict[str, Any] | None = None
    output_metric: str = "euclidean"
    set_op_mix_ratio: float = 1.0
    local_connectivity: float = 1.0
    a: float | None = None
    b: float | None = None
    target_weight: float = 0.5
    transform_mode: str = "embedding"
    dens_lambda: float = 2.0
    dens_frac: float = 0.3
    dens_var_shift: float = 0.1
    output_dens: bool = False
    disconnection_distance: float | None = None

    _renamed = SKLEARN_NAMES | {"supervise": "y", "exaggeration": "repulsion_strength"}

    def _options(self) -> dict[str, Any]:
        _refuse_changes(self, UMAP_UNSUPPORTED)
        repulsion = _positive(self, "repulsion_strength") * _positive(self, "negative_sample_rate")
        same = ("n_epochs", "learning_rate", "min_dist", "spread", "densmap", "recall")
        return {name: getattr(self, name) for name in same} | {
            "method": "umap",
            "metric": METRIC_NAMES.get(self.metric, self.metric),
            "init": "spectral" if isinstance(self.init, str) and self.init in SPECTRAL_STARTS else self.init,
            "exaggeration": UMAP.negative_sample_rate / repulsion,
        }

    def _options_for(self, rows: Rows, y: Any) -> dict[str, Any]:
        if not isinstance(self.n_neighbors, numbers.Integral) or self.n_neighbors < 2:
            raise InputError(
                f"n_neighbors cannot be {self.n_neighbors!r}. It counts the row itself, so pass 2 or more."
            )
        if self.target_metric not in ("categorical", "l1", "l2", "euclidean"):
            raise InputError(f"mfpipe.UMAP does not support target_metric={self.target_metric!r}. Try 'l2'.")
        return {
            "n_neighbors": within_reach(int(self.n_neighbors) - 1, rows),
            "supervise": y if y is None else _as_labels(y, self.target_metric == "categorical"),
        }


@dataclasses.dataclass(repr=False, eq=False)
class TSNE(Embedder):
    """t-SNE, with the parameters of scikit-learn. Unlike that one, it can `transform` new rows.

    Parameters
    ----------
    n_components : int, default 2
        Coordinates for each row, up to 3.
    perplexity : float, default 30.0
        The effective number of neighbours.
    early_exaggeration, exaggeration : float, optional
        The factors on attraction in the first 250 steps or the first half, and after that. Default: 12, or 2 from
        an array, and then 1.
    learning_rate : float or "auto", default "auto"
        The size of the steps. "auto" is the number of rows over four times the exaggeration.
    max_iter : int, default 750
        The steps, all of which are taken.
    metric : str, default "euclidean"
        Also "manhattan", "cosine", "correlation", "jaccard", "hamming" or "precomputed".
    metric_params : None
        Any other value is refused.
    init : {"pca", "spectral", "random"} or array of shape (n_samples, n_components), default "pca"
        Where the points start.
    method : {"barnes_hut", "fft"}, default "barnes_hut"
        Both mean attraction between neighbours, and repulsion on a grid. "exact" is refused.
    recall : float, optional
        Least measured share of true neighbours found. 1 is exact search. Default: 0.95.
    n_jobs : int, optional
        Threads. None and -1 are every core, -2 is all but one, and so on.
    random_state : int or RandomState, optional
        Seed of every random choice. None is seed 0.
    n_iter_without_progress, min_grad_norm, angle, verbose : any
        Accepted for scikit-learn's sake, with no effect.

    Attributes
    ----------
    embedding_ : ndarray of shape (n_samples, n_components)
        The coordinates of the fitted rows.
    kl_divergence_ : float
        The Kullback-Leibler divergence that was reached.
    result_ : Result
        The mfpipe result, with its summary, novelty scores and exports.

    Examples
    --------
    >>> rows, truth = mfpipe.datasets.swiss_roll(500)
    >>> mfpipe.TSNE(perplexity=10, max_iter=250).fit_transform(rows).shape
    (500, 2)
    """

    n_components: int = 2
    _: dataclasses.KW_ONLY
    perplexity: float = DEFAULT_PERPLEXITY
    early_exaggeration: float | None = None
    exaggeration: float = 1.0
    learning_rate: float | str = "auto"
    max_iter: int = 750
    metric: str = "euclidean"
    metric_params: dict[str, Any] | None = None
    init: Any = "pca"
    method: str = "barnes_hut"
    recall: float | None = None
    n_jobs: int | None = None
    random_state: Any = None
    n_iter_without_progress: int = 300
    min_grad_norm: float = 1e-7
    angle: float = 0.5
    verbose: int = 0

    _renamed = SKLEARN_NAMES | {"n_epochs": "max_iter"}

    @property
    def kl_divergence_(self) -> float:
        check_is_fitted(self)
        return divergence(self.result_._fitted.model)

    @property
    def n_iter_(self) -> int:
        check_is_fitted(self)
        return int(self.result_.settings["n_epochs"] or TURNS)

    def _options(self) -> dict[str, Any]:
        _refuse_changes(self, ("metric_params",) if self.method == "fft" else ("metric_params", "method"))
        same = ("early_exaggeration", "exaggeration", "learning_rate", "init", "recall")
        renamed = {"method": "tsne", "metric": METRIC_NAMES.get(self.metric, self.metric), "n_epochs": self.max_iter}
        return {name: getattr(self, name) for name in same} | renamed

    def _options_for(self, rows: Rows, y: Any) -> dict[str, Any]:
        """A perplexity that a tiny input has too few neighbours for is lowered, if it is the default or below the
        number of rows."""
        n_neighbors = within_reach(round(3 * _positive(self, "perplexity")), rows)
        gives_way = n_neighbors <= self.perplexity and (
            self.perplexity == DEFAULT_PERPLEXITY or self.perplexity < rows.shape[0]
        )
        return {"n_neighbors": n_neighbors, "perplexity": None if gives_way else self.perplexity}
