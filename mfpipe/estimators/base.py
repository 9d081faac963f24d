"""What the estimators share: checking arrays, fitting and transforming."""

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
from mfpipe.api.messages import errors_in_python_words
from mfpipe.arrays import Array, Rows, dense
from mfpipe.errors import InputError
from mfpipe.kernels.neighbors.hashing import first_copies
from mfpipe.settings import BIT_METRICS
from mfpipe.stages.input.ingest import as_floats

DEFAULT_NEIGHBORS = 12
METRIC_NAMES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan"}
# What scikit-learn calls mfpipe's options. Errors use these names.
SKLEARN_NAMES = {"workers": "n_jobs", "solver": "eigen_solver", "seed": "random_state"}


class Embedder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """After `fit`, `result_` is the mfpipe Result, with its summary, novelty scores and exports."""

    n_neighbors: Any
    n_components: int
    n_jobs: int | None
    random_state: Any
    _accepted: ClassVar[dict[str, Any]] = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}
    _renamed: ClassVar[dict[str, str]] = SKLEARN_NAMES

    def fit(self, X: Any, y: Any = None) -> Self:
        """Embed `X`, of shape (n_samples, n_features), and return the estimator. Only UMAP uses `y`."""
        rows = self._validated(X, ensure_min_samples=2)
        options: dict[str, Any] = {"seed": self._seed()} | self._options() | self._options_for(rows, y)
        with errors_in_python_words(renamed=self._renamed):
            self.result_ = embed(rows, n_components=self.n_components, workers=self._workers(), **options)
        self.result_._source = None  # An estimator does not keep its input.
        self.embedding_ = self.result_.to_numpy().astype(np.promote_types(rows.dtype, np.float32))
        self._n_features_out = self.embedding_.shape[1]
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Embed `X`, and return its coordinates, of shape (n_samples, n_components). Only UMAP uses `y`."""
        return self.fit(X, y).embedding_

    def transform(self, X: Any) -> Array:
        """Place new rows, of shape (m, n_features). Returns their coordinates, of shape (m, n_components)."""
        check_is_fitted(self)
        rows = self._validated(X, reset=False)
        with errors_in_python_words(renamed=self._renamed):
            return self.result_.transform(rows).astype(np.promote_types(rows.dtype, np.float32))

    def inverse_transform(self, X: Any) -> Array:
        """Find rows, of shape (m, n_features), that have about the coordinates `X`, of shape (m, n_components)."""
        check_is_fitted(self)
        with errors_in_python_words(renamed=self._renamed):
            return self.result_.inverse_transform(np.asarray(X))

    @property
    def nbrs_(self) -> NearestNeighbors:
        """scikit-learn's index of the fitted rows. It is built on request, since mfpipe itself does not use it."""
        check_is_fitted(self)
        settings, rows = self.result_.settings, self.result_.fitted_rows()
        if settings["metric"] in BIT_METRICS:  # scikit-learn has these only for dense rows.
            rows = dense(rows != 0)
        return NearestNeighbors(n_neighbors=settings["n_neighbors"], metric=settings["metric"]).fit(rows)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = str(getattr(self, "metric", getattr(self, "affinity", ""))).startswith("precomputed")
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _options(self) -> dict[str, Any]:
        raise NotImplementedError

    def _validated(self, X: Any, **checks: Any) -> Rows:
        """Bits keep their dtype, since only uint8 can be packed."""
        bits = (
            {"dtype": [np.float64, np.float32, np.uint8, bool]} if getattr(self, "metric", None) in BIT_METRICS else {}
        )
        return validate_data(self, X, **checks, **self._accepted | bits)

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

    def _options_for(self, rows: Rows, y: Any) -> dict[str, Any]:
        """Those that depend on the data. mfpipe's default of neighbours is larger than scikit-learn's, and that alone
        should not fail a tiny input."""
        is_default = self.n_neighbors == DEFAULT_NEIGHBORS
        return {"n_neighbors": within_reach(DEFAULT_NEIGHBORS, rows) if is_default else self.n_neighbors}


def within_reach(n_neighbors: int, rows: Rows) -> int:
    """That many neighbours, or with a warning all the other distinct rows of a tiny input."""
    most = len(np.unique(first_copies(as_floats(rows)))) - 1 if rows.shape[0] <= 1000 else n_neighbors
    if 0 < most < n_neighbors:
        warnings.warn(f"There are only {most + 1} distinct rows, so each gets {most} neighbours.", stacklevel=4)
        return most
    return n_neighbors
