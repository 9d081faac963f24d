"""A fitted embedding, as Python sees it."""

import contextlib
import itertools
import os
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from mfpipe.api.analysis import Analysis
from mfpipe.api.keywords import InputKeywords, SampleKeywords
from mfpipe.api.messages import advice_in_python_words
from mfpipe.api.notebooks import as_html, python_monitor
from mfpipe.api.signatures import public, takes_options
from mfpipe.api.stores import Address, discard_if_unnamed, store_for_one_call
from mfpipe.arrays import Array, Rows, entry_rows, stack
from mfpipe.errors import InputError
from mfpipe.io.sources import address_of
from mfpipe.io.writers.output_table import OutputTable, named
from mfpipe.pipeline.export import export, whole_table
from mfpipe.pipeline.fitted import Fitted
from mfpipe.pipeline.transform import Mapped, generate, invert, transform
from mfpipe.settings import InputOptions, Resources, SampleOptions
from mfpipe.stages.placement.transform import drift_warning
from mfpipe.store import Store

if TYPE_CHECKING:
    import zarr

READ_AS_IN_THE_FIT = (
    "key",
    "columns",
    "id_column",
    "keep",
    "categorical",
    "transpose",
    "delimiter",
    "header",
    "invalid",
)


class Result(Analysis):
    """A fitted embedding, from `embed` or `open`. It stays the same even if its name is later given to another fit.

    Examples
    --------
    The examples of the methods go on from this one.

    >>> rows, truth = mfpipe.datasets.swiss_roll(1000)
    >>> result = mfpipe.embed(rows, n_neighbors=8)
    >>> result.embedding[:5].shape
    (5, 2)
    """

    def __init__(self, fitted: Fitted, source: Any = None) -> None:
        self._fitted, self._source = fitted, source
        self._first = fitted  # A store in memory goes when this does.

    def __repr__(self) -> str:
        name, n, d, store = (self.summary[key] for key in ("name", "n_rows", "n_components", "store"))
        return f"<mfpipe.Result {name!r}: {n:,} rows by {d} in {store}>"

    def _repr_html_(self) -> str:
        return as_html(self.summary)

    @cached_property
    def embedding(self) -> zarr.Array[Any]:
        """(n_rows, n_components) float64, in input order and read-only. `embedding[:]` loads it."""
        return self._array("embedding")

    @cached_property
    def piece(self) -> zarr.Array[Any]:
        """(n_rows,) the piece of the graph that each row lies in, largest first; -1 if it has no coordinates."""
        return self._array("piece")

    @property
    def path(self) -> str:
        """The address of `embedding`, which `zarr.open` opens."""
        return self._address("embedding")

    @property
    def summary(self) -> dict[str, Any]:
        """What `mfpipe run --json` prints: `n_rows`, `recall`, `stages` and more."""
        return advice_in_python_words(self._fitted.summary) | {"n_rows": self._table.n_rows}

    @property
    def settings(self) -> dict[str, Any]:
        """The options of the fit, by name."""
        return dict(self._fitted.pointer["settings"])

    @public
    def to_numpy(self) -> Array:
        """Load the whole embedding into memory.

        Returns
        -------
        ndarray of shape (n_rows, n_components)
            The coordinates, in input order.

        Examples
        --------
        >>> result.to_numpy().shape
        (1000, 2)
        """
        return np.concatenate(list(self._table.parts(self._table.values)))

    @public
    def fitted_rows(self) -> Rows:
        """Load the rows that were fitted, as the neighbour search saw them.

        Returns
        -------
        ndarray or sparse matrix
            The rows in input order, after any `pca` and any scaling for the metric.

        Examples
        --------
        >>> result.fitted_rows().shape
        (1000, 3)
        """
        model = self._fitted.model
        blocks = [(model.cells.members(block), model.cells.points(block).rows) for block in range(model.cells.n_blocks)]
        rows = stack([rows[entry_rows(members)] for members, rows in blocks])
        return rows[np.argsort(np.concatenate([members.indices for members, _ in blocks]))] * model["prepare"]["unit"]

    @takes_options(InputOptions, defaults_from_fit=READ_AS_IN_THE_FIT)
    def transform(self, new: Any, *, output: Address | None = None, **options: Unpack[InputKeywords]) -> Any:
        """Place new rows in the embedding.

        Parameters
        ----------
        new : path, URL, array, sparse matrix, DataFrame or AnnData
            The rows, of shape (m, n_columns). Named columns are matched by name, and others by position.
        output : path or URL, optional
            A file to stream the answer to. Its suffix picks the format.

        Returns
        -------
        ndarray of shape (m, n_components), or dict
            The coordinates. With `output`, a summary instead.

        Examples
        --------
        >>> result.transform(rows[:5]).shape
        (5, 2)
        """
        return self._map(transform, new, output, options)

    @takes_options(InputOptions, defaults_from_fit=READ_AS_IN_THE_FIT)
    def novelty(self, new: Any, **options: Unpack[InputKeywords]) -> Array:
        """Measure how far each new row lies from the fitted data.

        Parameters
        ----------
        new : path, URL, array, sparse matrix, DataFrame or AnnData
            The rows, of shape (m, n_columns). Named columns are matched by name, and others by position.

        Returns
        -------
        ndarray of shape (m,)
            About 1 for a row like the fitted ones. A row is novel if this is over `summary["novelty_threshold"]`, as 1%
            of the fitted rows are.

        Examples
        --------
        >>> result.novelty(rows[:2] + 100) > result.summary["novelty_threshold"]
        array([ True,  True])
        """
        return np.asarray(self._map(transform, new, None, options, "novelty"))

    @takes_options(InputOptions, defaults_from_fit=READ_AS_IN_THE_FIT)
    def clusters_of(self, new: Any, **options: Unpack[InputKeywords]) -> Array:
        """Give each new row the cluster of its nearest fitted rows.

        Parameters
        ----------
        new : path, URL, array, sparse matrix, DataFrame or AnnData
            The rows, of shape (m, n_columns). Named columns are matched by name, and others by position.

        Returns
        -------
        ndarray of shape (m,)
            As `cluster` gave them.

        Examples
        --------
        >>> clusters = result.cluster(n_clusters=3)
        >>> (result.clusters_of(rows[:3]) == clusters[:3]).tolist()
        [True, True, True]
        """
        if not self._fitted.is_clustered:
            raise InputError("This result has no clusters yet. Call its `cluster` first.")
        return named(self._map(transform, new, None, options, "cluster"), self._table.clusters)

    @takes_options(InputOptions)
    def inverse_transform(
        self, coordinates: Any, *, output: Address | None = None, **options: Unpack[InputKeywords]
    ) -> Any:
        """Find rows in the input space that have about these coordinates.

        Parameters
        ----------
        coordinates : path, URL or array
            Points in the embedding, of shape (m, n_components).
        output : path or URL, optional
            A file to stream the answer to. Its suffix picks the format.

        Returns
        -------
        ndarray of shape (m, n_columns), or dict
            The rows. With `output`, a summary instead.

        Examples
        --------
        >>> result.inverse_transform(result.embedding[:5]).shape
        (5, 3)
        """
        return self._map(invert, coordinates, output, options)

    @takes_options(InputOptions, defaults_from_fit=READ_AS_IN_THE_FIT)
    def log_density(self, new: Any, **options: Unpack[InputKeywords]) -> Array:
        """Evaluate a normalizing flow's density at each row.

        Parameters
        ----------
        new : path, URL, array, sparse matrix, DataFrame or AnnData
            The rows, of shape (m, n_columns). Named columns are matched by name, and others by position.

        Returns
        -------
        ndarray of shape (m,)
            The natural logarithm of the density.

        Examples
        --------
        >>> flow = mfpipe.embed(rows, method="normalizing-flow", max_steps=5)
        >>> flow.log_density(rows[:5]).shape
        (5,)
        """
        if not self._fitted.model.log_density:
            raise InputError(f"{self.summary['method']} has no density. Fit method='normalizing-flow'.")
        return np.asarray(self._map(transform, new, None, options, "log_density"))

    @takes_options(SampleOptions, without=("name",))
    def sample(self, rows: int, *, output: Address | None = None, **options: Unpack[SampleKeywords]) -> Any:
        """Draw new rows from a VAE or a normalizing flow.

        Parameters
        ----------
        rows : int
            How many rows to draw.
        output : path or URL, optional
            A file to stream the answer to. Its suffix picks the format.

        Returns
        -------
        ndarray of shape (rows, n_columns), or dict
            The rows. With `output`, a summary instead.

        Examples
        --------
        >>> vae = mfpipe.embed(rows, method="vae", max_steps=5)
        >>> vae.sample(10, seed=1).shape
        (10, 3)
        """
        settings = SampleOptions.parse({**options, "rows": rows})
        with self._working_store(temporary=not output and not settings.scheduler) as store:
            made = generate(self._fitted, store, settings, python_monitor(), os.fspath(output) if output else None)
        return advice_in_python_words(made.summary) if output else made.arrays["values"]

    @public
    def export(self, output: Address) -> None:
        """Write the coordinates to a file.

        Parameters
        ----------
        output : path or URL
            The file. Its suffix picks the format.

        Examples
        --------
        >>> result.export("roll.parquet")
        """
        export(self._fitted, os.fspath(output), Resources.parse({}), python_monitor())

    def __reduce__(self) -> tuple[Any, ...]:
        """A store in memory goes along. Any other stays where it is."""
        store = self._fitted.store
        return _restore, (store.url, self._fitted.pointer, store.files.dump() if store.in_process else None)

    def _map(
        self,
        job: Callable[..., Mapped],
        source: Any,
        output: Address | None,
        options: Mapping[str, Any],
        array: str = "values",
    ) -> Any:
        reading = InputOptions.parse(dict(options))
        with self._working_store(temporary=address_of(source) is None and not reading.scheduler) as store:
            mapped = job(self._fitted, source, store, reading, python_monitor(), os.fspath(output) if output else None)
        if array == "values" and mapped.summary.get("drift", {}).get("drifted"):
            warnings.warn(drift_warning(mapped.summary["drift"]), stacklevel=4)
        return advice_in_python_words(mapped.summary) if output else mapped.arrays[array]

    def _working_store(self, temporary: bool) -> contextlib.AbstractContextManager[Store]:
        """Work on an array in memory gets a temporary store, so it needs no right to write to the result's."""
        return store_for_one_call(None, None) if temporary else contextlib.nullcontext(self._fitted.store)

    @cached_property
    def _table(self) -> OutputTable:
        """With the rows that updates have placed since the fit."""
        return whole_table(self._fitted)

    def _become(self, fitted: Fitted) -> None:
        """The same fit, with more that is known of it."""
        self._fitted = fitted
        for name in ("_table", "_joined", "embedding", "piece"):
            vars(self).pop(name, None)

    @cached_property
    def _joined(self) -> str:
        """A temporary folder with the arrays of a result that has grown, whose rows lie in several checkpoints."""
        import zarr

        folder, table, start = tempfile.mkdtemp(prefix="mfpipe-"), self._table, 0
        weakref.finalize(self._first, shutil.rmtree, folder, ignore_errors=True)
        embedding = zarr.create_array(f"{folder}/embedding", shape=(table.n_rows, len(table.columns)), dtype="float64")
        piece = zarr.create_array(f"{folder}/piece", shape=(table.n_rows,), dtype="int32")
        pieces = table.parts(table.extras["piece"]) if "piece" in table.extras else itertools.repeat(np.zeros(1))
        for values, numbers in zip(table.parts(table.values), pieces, strict=False):
            rows = slice(start, start := start + len(values))
            embedding[rows], piece[rows] = values, np.where(np.isnan(values[:, 0]), -1, numbers)
        return folder

    def _address(self, name: str) -> str:
        return f"{self._joined}/{name}" if self._fitted.has_grown else self._fitted.address(name)

    def _array(self, name: str) -> zarr.Array[Any]:
        import zarr

        if not self._fitted.has_grown:
            self._fitted.check()  # Zarr would read a missing chunk as if it were there.
        array = zarr.open_array(self._address(name), mode="r")
        weakref.finalize(array, id, self._first)  # What holds the array's files must live as long as the array.
        return array


def _restore(url: str, pointer: dict[str, Any], files: dict[str, bytes] | None) -> Result:
    fitted = Fitted(Store.at(url) if files is None else Store.in_memory(), pointer)
    if files is not None:
        for path, content in files.items():
            fitted.store.files.write(path, content)
        weakref.finalize(fitted, discard_if_unnamed, fitted.store, None)
    return Result(fitted)
