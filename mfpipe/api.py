"""mfpipe from Python. Options are those of the command line, spelled with underscores."""

import contextlib
import itertools
import os
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp

from mfpipe.arrays import Array, Rows, entry_rows, stack
from mfpipe.errors import InputError
from mfpipe.execution import Monitor
from mfpipe.io.sources import address_of
from mfpipe.io.writers.formats import OutputTable
from mfpipe.pipeline.evaluate import estimate_dimension, evaluate
from mfpipe.pipeline.export import export, table_of
from mfpipe.pipeline.fit import fit, neighbor_graph
from mfpipe.pipeline.fitted import Fitted
from mfpipe.pipeline.labelling import labels_of
from mfpipe.pipeline.shard_index import table_of_shards
from mfpipe.pipeline.transform import Mapped, generate, invert, transform
from mfpipe.settings import (
    DEFAULT_STORE,
    CompareOptions,
    GraphOptions,
    InputOptions,
    Resources,
    SampleOptions,
    ScoreOptions,
    Settings,
)
from mfpipe.stages.placement.transform import drift_warning
from mfpipe.store import Store

if TYPE_CHECKING:
    import zarr

type Address = str | os.PathLike[str]


class Result:
    """A fitted embedding. It stays the same even if its name is later given to another fit."""

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted

    def __repr__(self) -> str:
        name, n, d, store = (self.summary[key] for key in ("name", "n_rows", "n_components", "store"))
        return f"<mfpipe.Result {name!r}: {n:,} rows by {d} in {store}>"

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
        return self._fitted.summary | {"n_rows": self._table.n_rows}

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self._fitted.pointer["settings"])

    def to_numpy(self) -> Array:
        """The whole embedding, in memory."""
        return np.concatenate(list(self._table.parts(self._table.values)))

    def fitted_rows(self) -> Rows:
        """The rows that were fitted, in input order and in memory, as the neighbour search saw them."""
        model = self._fitted.model
        blocks = [(model.cells.members(block), model.cells.points(block).rows) for block in range(model.cells.n_blocks)]
        rows = stack([rows[entry_rows(members)] for members, rows in blocks])
        return rows[np.argsort(np.concatenate([members.indices for members, _ in blocks]))] * model["prepare"]["unit"]

    def transform(self, new: Any, *, output: Address | None = None, **options: Any) -> Any:
        """(m, n_components) coordinates for new rows, from any kind of source.

        With `output`, they are streamed to that file, and a summary is returned.
        """
        return self._map(transform, new, output, options)

    def novelty(self, new: Any, **options: Any) -> Array:
        """(m,) how far each new row lies from the fitted data. About 1 is like the fitted rows. A row is novel if
        this is over `summary["novelty_threshold"]`, as 1% of the fitted rows are."""
        return np.asarray(self._map(transform, new, None, options, "novelty"))

    def inverse_transform(self, coordinates: Any, *, output: Address | None = None, **options: Any) -> Any:
        """(m, n_columns) rows in the input space that have about these coordinates."""
        return self._map(invert, coordinates, output, options)

    def log_density(self, new: Any, **options: Any) -> Array:
        """(m,) the natural logarithm of a normalizing flow's density at each row."""
        if not self._fitted.model.log_density:
            raise InputError(f"{self.summary['method']} has no density. Fit method='normalizing-flow'.")
        return np.asarray(self._map(transform, new, None, options, "log_density"))

    def sample(self, rows: int, *, output: Address | None = None, **options: Any) -> Any:
        """(rows, n_columns) new rows from a VAE or a normalizing flow. `seed` picks the draw."""
        settings = SampleOptions.parse(options | {"rows": rows})
        with self._working_store(passing=not output and not settings.scheduler) as store:
            made = generate(self._fitted, store, settings, Monitor(), os.fspath(output) if output else None)
        return made.summary if output else made.arrays["values"]

    def evaluate(self, labels: Any = None, **options: Any) -> dict[str, Any]:
        """What `mfpipe evaluate --json` prints. `labels` is a column, a key, a file, or one label for each row."""
        return evaluate(self._fitted, labels_of(self._fitted, labels), ScoreOptions.parse(options), Monitor()).figures

    def report(self, output: Address, labels: Any = None, **options: Any) -> None:
        """Write one .html page with the findings, or the picture alone as .png, .svg or .pdf."""
        from mfpipe.pipeline.reporting import report

        report(self._fitted, os.fspath(output), labels_of(self._fitted, labels), ScoreOptions.parse(options), Monitor())

    def export(self, output: Address) -> None:
        """Write the coordinates to a file, in the format that its suffix names."""
        export(self._fitted, os.fspath(output), Resources.parse({}), Monitor())

    def __reduce__(self) -> tuple[Any, ...]:
        """A store in memory goes along. Any other stays where it is."""
        store = self._fitted.store
        return _restore, (store.url, self._fitted.pointer, store.files.dump() if store.in_process else None)

    def _map(
        self,
        job: Callable[..., Mapped],
        source: Any,
        output: Address | None,
        options: dict[str, Any],
        array: str = "values",
    ) -> Any:
        reading = InputOptions.parse(options)
        with self._working_store(passing=address_of(source) is None and not reading.scheduler) as store:
            mapped = job(self._fitted, source, store, reading, Monitor(), os.fspath(output) if output else None)
        if array == "values" and mapped.summary.get("drift", {}).get("drifted"):
            warnings.warn(drift_warning(mapped.summary["drift"]), stacklevel=3)
        return mapped.summary if output else mapped.arrays[array]

    def _working_store(self, passing: bool) -> contextlib.AbstractContextManager[Store]:
        """An array that has gone tomorrow is not worth a checkpoint, and so needs no right to write to the store."""
        return _store_in_passing(None, None) if passing else contextlib.nullcontext(self._fitted.store)

    @cached_property
    def _table(self) -> OutputTable:
        """With the rows that updates have placed since the fit."""
        fitted = self._fitted
        table = table_of(fitted)
        return table_of_shards(fitted.store.files, fitted.pointer["shards"], table) if fitted.has_grown else table

    @cached_property
    def _joined(self) -> str:
        """A temporary folder with the arrays of a result that has grown, whose rows lie in several checkpoints."""
        import zarr

        folder, table, start = tempfile.mkdtemp(prefix="mfpipe-"), self._table, 0
        weakref.finalize(self._fitted, shutil.rmtree, folder, ignore_errors=True)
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
        weakref.finalize(array, id, self._fitted)  # What holds the array's files must live as long as the array.
        return array


def embed(
    source: Any, *, store: Address | None = None, output: Address | None = None, prefect: bool = False, **options: Any
) -> Result:
    """Embed the rows of `source`: a path, a URL or an array. Checkpoints in `store` are resumed and reused.

    With no `store`, a path uses ./mfpipe.zarr, and an array uses a store in memory that goes when its result does.
    """
    labels = _labels_in_memory(options)
    settings, target = Settings.parse(options), os.fspath(output) if output else None
    if prefect:
        from mfpipe import flows

        if labels is not None:
            raise InputError("A flow takes its labels from a column, a key or a file. Save them, and pass the path.")
        flows.embed(source, Store.at(store or DEFAULT_STORE).url, target, settings)
        return open(store or DEFAULT_STORE, settings.result_name)
    where = _store_for(source, store)
    try:
        fitted = fit(source, where, settings, Monitor(), target, labels)
    except BaseException:
        _discard_if_unnamed(where, store)
        raise
    weakref.finalize(fitted, _discard_if_unnamed, where, store)
    return Result(fitted)


def graph(source: Any, *, store: Address | None = None, **options: Any) -> sp.csr_matrix:
    """The kNN graph of `source`: (n, n), with true distances and no row its own neighbour."""
    with _store_in_passing(source, store) as where, tempfile.TemporaryDirectory() as folder:
        neighbor_graph(source, where, GraphOptions.parse(options), Monitor(), f"{folder}/graph.npz")
        return sp.load_npz(f"{folder}/graph.npz")


def dimension(source: Any, *, store: Address | None = None, **options: Any) -> dict[str, Any]:
    """The intrinsic dimension: `mle`, `two_nn`, `suggested`, and the estimates at several `scales`."""
    with _store_in_passing(source, store) as where:
        return estimate_dimension(source, where, GraphOptions.parse(options), Monitor())


def compare(source: Any, *, store: Address | None = None, **options: Any) -> dict[str, Any]:
    """Score several fits from one neighbour search. `method`, `n_neighbors` and `seed` take lists."""
    from mfpipe.pipeline.compare import compare

    labels = _labels_in_memory(options)
    with _store_in_passing(source, store) as where:
        return compare(source, where, CompareOptions.parse(options), Monitor(), labels)


def open(store: Address = DEFAULT_STORE, name: str | None = None) -> Result:
    """A result in a store. `name` is needed only if there are several."""
    return Result(Fitted.open(Store.at(store), name))


def _labels_in_memory(options: dict[str, Any]) -> Any:
    """Take labels that are an array or the like out of the options, which hold only text and numbers."""
    return None if isinstance(options.get("labels"), str | os.PathLike) else options.pop("labels", None)


def _restore(url: str, pointer: dict[str, Any], files: dict[str, bytes] | None) -> Result:
    fitted = Fitted(Store.at(url) if files is None else Store.in_memory(), pointer)
    if files is not None:
        for path, content in files.items():
            fitted.store.files.write(path, content)
        weakref.finalize(fitted, _discard_if_unnamed, fitted.store, None)
    return Result(fitted)


def _store_for(source: Any, store: Address | None) -> Store:
    return Store.in_memory() if store is None and address_of(source) is None else Store.at(store or DEFAULT_STORE)


@contextlib.contextmanager
def _store_in_passing(source: Any, store: Address | None) -> Iterator[Store]:
    where = _store_for(source, store)
    try:
        yield where
    finally:
        _discard_if_unnamed(where, store)


def _discard_if_unnamed(where: Store, store: Address | None) -> None:
    if store is None and where.in_process:
        where.files.remove("")
