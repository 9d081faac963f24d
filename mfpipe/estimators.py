"""scikit-learn estimators over the same pipeline. docs/python.md lists where they differ from scikit-learn's own."""

import numbers
import warnings
from typing import Any, ClassVar, Self

import numpy as np
from joblib import cpu_count
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.neighbors import NearestNeighbors
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from mfpipe.api import embed
from mfpipe.arrays import Array, Rows
from mfpipe.errors import InputError
from mfpipe.kernels.neighbors.hashing import first_copies
from mfpipe.stages.input.ingest import as_floats

DEFAULT_NEIGHBORS = 12
METRIC_NAMES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan"}


class _Embedder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """After `fit`, `result_` is the mfpipe Result, with its summary, novelty scores and exports."""

    n_neighbors: Any
    n_components: int
    n_jobs: int | None
    random_state: Any
    _accepted: ClassVar[dict[str, Any]] = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}

    def fit(self, X: Any, y: Any = None) -> Self:
        rows = validate_data(self, X, ensure_min_samples=2, **self._accepted)
        options = {"n_neighbors": self._neighbors_for(rows), "seed": self._seed()} | self._options()
        self.result_ = embed(rows, n_components=self.n_components, workers=self._workers(), **options)
        self.embedding_ = self.result_.to_numpy().astype(rows.dtype)
        self._n_features_out = self.embedding_.shape[1]
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        return self.fit(X).embedding_

    def transform(self, X: Any) -> Array:
        check_is_fitted(self)
        rows = validate_data(self, X, reset=False, **self._accepted)
        return self.result_.transform(rows).astype(rows.dtype)

    def inverse_transform(self, X: Any) -> Array:
        check_is_fitted(self)
        return self.result_.inverse_transform(np.asarray(X))

    @property
    def nbrs_(self) -> NearestNeighbors:
        """scikit-learn's index of the fitted rows. It is built on request, since mfpipe itself does not use it."""
        check_is_fitted(self)
        settings = self.result_.settings
        return NearestNeighbors(n_neighbors=settings["n_neighbors"], metric=settings["metric"]).fit(
            self.result_.fitted_rows()
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = str(getattr(self, "metric", getattr(self, "affinity", ""))).startswith("precomputed")
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _options(self) -> dict[str, Any]:
        raise NotImplementedError

    def _workers(self) -> int | None:
        """As in scikit-learn, -1 is every core, -2 is all but one, and so on. None leaves the choice to mfpipe."""
        if self.n_jobs is None:
            return None
        if not isinstance(self.n_jobs, numbers.Integral) or self.n_jobs == 0:
            raise InputError(f"n_jobs cannot be {self.n_jobs!r}. Pass a number of threads, or -1 for every core.")
        return int(self.n_jobs if self.n_jobs > 0 else max(1, cpu_count() + 1 + self.n_jobs))

    def _seed(self) -> int:
        if self.random_state is None or isinstance(self.random_state, numbers.Integral):
            return int(self.random_state or 0) % 2**31
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _neighbors_for(self, rows: Rows) -> Any:
        """mfpipe's default is larger than scikit-learn's, and that alone should not fail a tiny input."""
        if self.n_neighbors != DEFAULT_NEIGHBORS or rows.shape[0] > 1000:
            return self.n_neighbors
        most = len(np.unique(first_copies(as_floats(rows)))) - 1
        if 0 < most < DEFAULT_NEIGHBORS:
            warnings.warn(f"There are only {most + 1} distinct rows, so each gets {most} neighbours.", stacklevel=3)
            return most
        return DEFAULT_NEIGHBORS


def _solver(eigen_solver: str | None) -> str | None:
    return "auto" if eigen_solver in ("arpack", "dense", "lobpcg", "amg") else eigen_solver


class Isomap(_Embedder):
    """Landmark Isomap. `n_landmarks="all"` gives scikit-learn's exact result.

    `eigen_solver`, `tol`, `max_iter`, `path_method` and `neighbors_algorithm` choose among scikit-learn's ways to one
    answer. They are accepted, and have no effect.
    """

    def __init__(
        self,
        *,
        n_neighbors: int | None = DEFAULT_NEIGHBORS,
        radius: float | None = None,
        n_components: int = 2,
        eigen_solver: str = "auto",
        tol: float = 0,
        max_iter: int | None = None,
        path_method: str = "auto",
        neighbors_algorithm: str = "auto",
        n_jobs: int | None = None,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_landmarks: int | str = 256,
        recall: float | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_neighbors, self.radius, self.n_components = n_neighbors, radius, n_components
        self.eigen_solver, self.tol, self.max_iter, self.path_method = eigen_solver, tol, max_iter, path_method
        self.neighbors_algorithm, self.n_jobs = neighbors_algorithm, n_jobs
        self.metric, self.p, self.metric_params = metric, p, metric_params
        self.n_landmarks, self.recall, self.random_state = n_landmarks, recall, random_state

    def reconstruction_error(self) -> float:
        """scikit-learn's figure, measured among the landmarks of the largest piece."""
        check_is_fitted(self)
        return float(self.result_.summary["reconstruction_error"])

    def _options(self) -> dict[str, Any]:
        if self.metric_params or (self.metric == "minkowski" and self.p not in (1, 2)):
            raise InputError("mfpipe has no metric_params, and a Minkowski p of only 1 or 2. Use metric='precomputed'.")
        metric = f"l{self.p:g}" if self.metric == "minkowski" else self.metric
        graph = {"metric": METRIC_NAMES.get(metric, metric), "radius": self.radius, "recall": self.recall}
        return {"method": "isomap", "n_landmarks": self.n_landmarks} | graph


class LocallyLinearEmbedding(_Embedder):
    """LLE and its relatives. `reg=1e-3` gives scikit-learn's result.

    `eigen_solver` may also be "direct" or "iterative". `tol`, `max_iter`, `hessian_tol`, `modified_tol` and
    `neighbors_algorithm` are accepted, and have no effect.
    """

    def __init__(
        self,
        *,
        n_neighbors: int = DEFAULT_NEIGHBORS,
        n_components: int = 2,
        reg: float | str = "auto",
        eigen_solver: str = "auto",
        tol: float = 1e-6,
        max_iter: int = 100,
        method: str = "standard",
        hessian_tol: float = 1e-4,
        modified_tol: float = 1e-12,
        neighbors_algorithm: str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        recall: float | None = None,
    ) -> None:
        self.n_neighbors, self.n_components, self.reg = n_neighbors, n_components, reg
        self.eigen_solver, self.tol, self.max_iter, self.method = eigen_solver, tol, max_iter, method
        self.hessian_tol, self.modified_tol, self.neighbors_algorithm = hessian_tol, modified_tol, neighbors_algorithm
        self.random_state, self.n_jobs, self.recall = random_state, n_jobs, recall

    @property
    def reconstruction_error_(self) -> float:
        check_is_fitted(self)
        return float(sum(self.result_.summary["eigenvalues"]))

    def _options(self) -> dict[str, Any]:
        methods = {"standard": "lle", "modified": "modified-lle", "hessian": "hessian-lle", "ltsa": "ltsa"}
        if self.method not in methods:
            raise InputError(f"method cannot be {self.method!r}. Expected one of: {', '.join(methods)}.")
        solver = _solver(self.eigen_solver)
        return {"method": methods[self.method], "reg": self.reg, "solver": solver, "recall": self.recall}


class SpectralEmbedding(_Embedder):
    """Laplacian eigenmaps. `n_neighbors` does not count the row itself, as scikit-learn's does.

    "rbf" puts heat weights on the neighbour graph, not on all pairs. `eigen_solver` may also be "direct" or
    "iterative". `eigen_tol` is accepted, and has no effect.
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        affinity: str = "nearest_neighbors",
        gamma: float | None = None,
        random_state: Any = None,
        eigen_solver: str | None = None,
        eigen_tol: float | str = "auto",
        n_neighbors: int | None = DEFAULT_NEIGHBORS,
        n_jobs: int | None = None,
        recall: float | None = None,
    ) -> None:
        self.n_components, self.affinity, self.gamma, self.random_state = n_components, affinity, gamma, random_state
        self.eigen_solver, self.eigen_tol, self.n_neighbors = eigen_solver, eigen_tol, n_neighbors
        self.n_jobs, self.recall = n_jobs, recall

    @property
    def n_neighbors_(self) -> int:
        check_is_fitted(self)
        return int(self.result_.settings["n_neighbors"])

    def _options(self) -> dict[str, Any]:
        graphs: dict[str, dict[str, Any]] = {
            "nearest_neighbors": {},
            "rbf": {"weights": "heat", "bandwidth": self.gamma and self.gamma**-0.5},
            "precomputed_nearest_neighbors": {"metric": "precomputed"},
        }
        if self.affinity not in graphs:
            raise InputError(f"affinity cannot be {self.affinity!r}. Expected one of: {', '.join(graphs)}.")
        options = {"method": "laplacian", "solver": _solver(self.eigen_solver), "recall": self.recall}
        return options | graphs[self.affinity]
