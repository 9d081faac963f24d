"""mfpipe from Python. Options are those of the command line, spelled with underscores."""

import os
import tempfile
import weakref
from functools import cached_property
from typing import TYPE_CHECKING, Any

import scipy.sparse as sp

from mfpipe.execution import Monitor
from mfpipe.io.sources import address_of
from mfpipe.pipeline.export import export
from mfpipe.pipeline.fit import fit, neighbor_graph
from mfpipe.pipeline.fitted import Fitted
from mfpipe.settings import DEFAULT_STORE, Resources, Searching, Settings
from mfpipe.store import Store

if TYPE_CHECKING:
    import zarr

Address = str | os.PathLike[str]


class Result:
    """A fitted embedding. It stays the same even if its name is later given to another fit."""

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted

    def __repr__(self) -> str:
        name, n, d, store = (self.summary[key] for key in ("name", "n_rows", "n_components", "store"))
        return f"<mfpipe.Result {name!r}: {n:,} rows by {d} in {store}>"

    @cached_property
    def embedding(self) -> "zarr.Array[Any]":
        """(n_rows, n_components) float64, in input order and read-only. `embedding[:]` loads it."""
        return self._array("embedding")

    @cached_property
    def piece(self) -> "zarr.Array[Any]":
        """(n_rows,) the piece of the graph that each row lies in, largest first; -1 if it has no coordinates."""
        return self._array("piece")

    @property
    def path(self) -> str:
        """The address of `embedding`, which `zarr.open` opens."""
        return self._fitted.address("embedding")

    @property
    def summary(self) -> dict[str, Any]:
        """What `mfpipe run --json` prints: `n_rows`, `recall`, `stages` and more."""
        return self._fitted.summary

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self._fitted.pointer["settings"])

    def export(self, output: Address) -> None:
        """Write the coordinates to a file, in the format that its suffix names."""
        export(self._fitted, os.fspath(output), Resources.parse({}), Monitor())

    def _array(self, name: str) -> "zarr.Array[Any]":
        import zarr

        self._fitted.check()  # Zarr would read a missing chunk as if it were there.
        array = zarr.open_array(self._fitted.address(name), mode="r")
        weakref.finalize(array, id, self._fitted)  # A store in memory must live as long as the array.
        return array


def embed(
    source: Any, *, store: Address | None = None, output: Address | None = None, prefect: bool = False, **options: Any
) -> Result:
    """Embed the rows of `source`: a path, a URL or an array. Checkpoints in `store` are resumed and reused.

    With no `store`, a path uses ./mfpipe.zarr, and an array uses a store in memory that goes when its result does.
    """
    settings, target = Settings.parse(options), os.fspath(output) if output else None
    if prefect:
        from mfpipe import flows

        flows.embed(source, Store.at(store or DEFAULT_STORE).url, target, settings)
        return open(store or DEFAULT_STORE, settings.result_name)
    where = _store_for(source, store)
    try:
        fitted = fit(source, where, settings, Monitor(), target)
    except BaseException:
        _discard_if_unnamed(where, store)
        raise
    weakref.finalize(fitted, _discard_if_unnamed, where, store)
    return Result(fitted)


def graph(source: Any, *, store: Address | None = None, **options: Any) -> sp.csr_matrix:
    """The kNN graph of `source`: (n, n), with true distances and no row its own neighbour."""
    where = _store_for(source, store)
    try:
        with tempfile.TemporaryDirectory() as folder:
            neighbor_graph(source, where, Searching.parse(options), Monitor(), f"{folder}/graph.npz")
            return sp.load_npz(f"{folder}/graph.npz")
    finally:
        _discard_if_unnamed(where, store)


def open(store: Address = DEFAULT_STORE, name: str | None = None) -> Result:
    """A result in a store. `name` is needed only if there are several."""
    return Result(Fitted.open(Store.at(store), name))


def _store_for(source: Any, store: Address | None) -> Store:
    return Store.in_memory() if store is None and address_of(source) is None else Store.at(store or DEFAULT_STORE)


def _discard_if_unnamed(where: Store, store: Address | None) -> None:
    if store is None and where.in_process:
        where.files.remove("")
