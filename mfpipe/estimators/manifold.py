"""Isomap, LLE and Laplacian eigenmaps, with the parameters of `sklearn.manifold`."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from mfpipe.errors import InputError
from mfpipe.estimators.base import DEFAULT_NEIGHBORS, METRIC_NAMES, SKLEARN_NAMES, Embedder

LLE_METHODS = {"standard": "lle", "modified": "modified-lle", "hessian": "hessian-lle", "ltsa": "ltsa"}


def _solver(eigen_solver: str | None) -> str | None:
    return "auto" if eigen_solver in ("arpack", "dense", "lobpcg", "amg") else eigen_solver


class Isomap(Embedder):
    """Landmark Isomap, as a scikit-learn estimator.

    Parameters
    ----------
    n_neighbors : int, default 12
        Neighbours of each row, not counting itself.
    radius : float, optional
        Link all rows within this distance. `n_neighbors` must then be None.
    n_components : int, default 2
        Coordinates for each row.
    metric : str, default "minkowski"
        Also "euclidean", "manhattan", "cosine", "correlation", "jaccard", "hamming" or "precomputed".
    p : {1, 2}, default 2
        The power of the Minkowski metric.
    metric_params : None
        Any other value is refused.
    n_landmarks : int or "all", default 256
        The most landmarks in each piece of the graph. "all" gives scikit-learn's exact result.
    recall : float, optional
        Least measured share of true neighbours found. 1 is exact search. Default: 0.95.
    n_jobs : int, optional
        Threads. None and -1 are every core, -2 is all but one, and so on.
    random_state : int or RandomState, optional
        Seed of every random choice. None is seed 0.
    eigen_solver, tol, max_iter, path_method, neighbors_algorithm : any
        Accepted for scikit-learn's sake, with no effect.

    Attributes
    ----------
    embedding_ : ndarray of shape (n_samples, n_components)
        The coordinates of the fitted rows.
    result_ : Result
        The mfpipe result, with its summary, novelty scores and exports.

    Examples
    --------
    >>> rows, truth = mfpipe.datasets.swiss_roll(500)
    >>> mfpipe.Isomap(n_neighbors=8).fit_transform(rows).shape
    (500, 2)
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


class LocallyLinearEmbedding(Embedder):
    """Locally linear embedding and its relatives, as a scikit-learn estimator.

    Parameters
    ----------
    n_neighbors : int, default 12
        Neighbours of each row, not counting itself.
    n_components : int, default 2
        Coordinates for each row.
    reg : float or "auto", default "auto"
        The ridge, as a share of the local Gram trace. 1e-3 gives scikit-learn's result, and "auto" suits the data.
    eigen_solver : str, default "auto"
        Whether to factor the matrix: "direct", "iterative" or "auto". scikit-learn's own values all mean "auto".
    method : {"standard", "modified", "hessian", "ltsa"}, default "standard"
        The variant.
    recall : float, optional
        Least measured share of true neighbours found. 1 is exact search. Default: 0.95.
    n_jobs : int, optional
        Threads. None and -1 are every core, -2 is all but one, and so on.
    random_state : int or RandomState, optional
        Seed of every random choice. None is seed 0.
    tol, max_iter, hessian_tol, modified_tol, neighbors_algorithm : any
        Accepted for scikit-learn's sake, with no effect.

    Attributes
    ----------
    embedding_ : ndarray of shape (n_samples, n_components)
        The coordinates of the fitted rows.
    result_ : Result
        The mfpipe result, with its summary, novelty scores and exports.

    Examples
    --------
    >>> rows, truth = mfpipe.datasets.swiss_roll(500)
    >>> mfpipe.LocallyLinearEmbedding(method="ltsa").fit_transform(rows).shape
    (500, 2)
    """

    _renamed = SKLEARN_NAMES | {f"method={ours!r}": f"method={theirs!r}" for theirs, ours in LLE_METHODS.items()}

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
        if self.method not in LLE_METHODS:
            raise InputError(f"method cannot be {self.method!r}. Expected one of: {', '.join(LLE_METHODS)}.")
        solver = _solver(self.eigen_solver)
        return {"method": LLE_METHODS[self.method], "reg": self.reg, "solver": solver, "recall": self.recall}


class SpectralEmbedding(Embedder):
    """Laplacian eigenmaps, as a scikit-learn estimator.

    Parameters
    ----------
    n_components : int, default 2
        Coordinates for each row.
    affinity : {"nearest_neighbors", "rbf", "precomputed_nearest_neighbors"}, default "nearest_neighbors"
        "rbf" puts heat weights on the neighbour graph, not on all pairs.
    gamma : float, optional
        With "rbf", the weights are exp(-gamma * distance²). By default they follow the local density.
    eigen_solver : str, optional
        Whether to factor the matrix: "direct", "iterative" or "auto". scikit-learn's own values all mean "auto".
    n_neighbors : int, default 12
        Neighbours of each row. Unlike scikit-learn's, this does not count the row itself.
    recall : float, optional
        Least measured share of true neighbours found. 1 is exact search. Default: 0.95.
    n_jobs : int, optional
        Threads. None and -1 are every core, -2 is all but one, and so on.
    random_state : int or RandomState, optional
        Seed of every random choice. None is seed 0.
    eigen_tol : any
        Accepted for scikit-learn's sake, with no effect.

    Attributes
    ----------
    embedding_ : ndarray of shape (n_samples, n_components)
        The coordinates of the fitted rows.
    result_ : Result
        The mfpipe result, with its summary, novelty scores and exports.

    Examples
    --------
    >>> rows, truth = mfpipe.datasets.swiss_roll(500)
    >>> mfpipe.SpectralEmbedding(n_neighbors=10).fit_transform(rows).shape
    (500, 2)
    """

    _renamed = SKLEARN_NAMES | {"metric='precomputed'": "affinity='precomputed_nearest_neighbors'"}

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
        if self.affinity == "rbf" and self.gamma is not None and not 0 < self.gamma < np.inf:
            raise InputError(f"gamma cannot be {self.gamma!r}. Pass a positive number, or None.")
        graphs: dict[str, dict[str, Any]] = {
            "nearest_neighbors": {},
            "rbf": {"weights": "heat", "bandwidth": self.gamma and self.gamma**-0.5},
            "precomputed_nearest_neighbors": {"metric": "precomputed"},
        }
        if self.affinity not in graphs:
            raise InputError(f"affinity cannot be {self.affinity!r}. Expected one of: {', '.join(graphs)}.")
        options = {"method": "laplacian", "solver": _solver(self.eigen_solver), "recall": self.recall}
        return options | graphs[self.affinity]
