"""The functions at the top of the package: embed, graph, dimension, compare and open."""

import os
import tempfile
import weakref
from collections.abc import Mapping
from typing import Any, Unpack

import scipy.sparse as sp

from mfpipe.api.keywords import CompareKeywords, EmbedKeywords, GraphKeywords
from mfpipe.api.messages import advice_in_python_words
from mfpipe.api.notebooks import python_monitor
from mfpipe.api.result import Result
from mfpipe.api.signatures import public, takes_options
from mfpipe.api.stores import Address, discard_if_unnamed, store_for, store_for_one_call
from mfpipe.errors import InputError
from mfpipe.io.sources import address_of
from mfpipe.pipeline.evaluate import estimate_dimension
from mfpipe.pipeline.fit import fit, neighbor_graph
from mfpipe.pipeline.fitted import Fitted
from mfpipe.pipeline.given import FROM_MEMORY, InMemory
from mfpipe.settings import DEFAULT_STORE, CompareOptions, GraphOptions, Settings
from mfpipe.store import Store


@takes_options(Settings)
def embed(
    source: Any,
    *,
    store: Address | None = None,
    output: Address | None = None,
    prefect: bool = False,
    **options: Unpack[EmbedKeywords],
) -> Result:
    """Embed the rows of `source`.

    Parameters
    ----------
    source : path, URL, array, sparse matrix, DataFrame or AnnData
        The data, of shape (n_rows, n_columns).
    store : path or URL, optional
        Holds checkpoints, which are resumed and reused, and the result. By default a path uses ./mfpipe.zarr, and an
        array uses a store in memory that goes when its result does.
    output : path or URL, optional
        A file to write the coordinates to. Its suffix picks the format.
    prefect : bool, default False
        Run as a Prefect flow, on the configured server or a temporary one.

    Returns
    -------
    Result
        The coordinates, and the model that places new rows.

    Examples
    --------
    >>> rows, truth = mfpipe.datasets.swiss_roll(1000)
    >>> result = mfpipe.embed(rows, method="isomap", n_neighbors=8)
    >>> result.embedding.shape
    (1000, 2)
    """
    plain_options, in_memory = _split_off_arrays(options)
    settings, target = Settings.parse(plain_options), os.fspath(output) if output else None
    if prefect:
        from mfpipe import flows

        for name in in_memory:
            raise InputError(f"A flow cannot take its {name} from memory. Save that to a file, and pass the path.")
        flows.embed(source, Store.at(store or DEFAULT_STORE).url, target, settings)
        return open(store or DEFAULT_STORE, settings.result_name)
    where = store_for(source, store)
    try:
        fitted = fit(source, where, settings, python_monitor(), target, in_memory)
    except BaseException:
        discard_if_unnamed(where, store)
        raise
    weakref.finalize(fitted, discard_if_unnamed, where, store)
    return Result(fitted, source if address_of(source) is None else None)


@takes_options(GraphOptions)
def graph(source: Any, *, store: Address | None = None, **options: Unpack[GraphKeywords]) -> sp.csr_matrix:
    """Find the nearest neighbours of each row.

    Parameters
    ----------
    source : path, URL, array, sparse matrix, DataFrame or AnnData
        The data, of shape (n_rows, n_columns).
    store : path or URL, optional
        As for `embed`. A later fit in the same store reuses the search.

    Returns
    -------
    scipy.sparse.csr_matrix of shape (n_rows, n_rows)
        The true distance from each row to each of its neighbours. No row is its own neighbour.

    Examples
    --------
    >>> rows, truth = mfpipe.datasets.swiss_roll(500)
    >>> mfpipe.graph(rows, n_neighbors=5).nnz
    2500
    """
    with store_for_one_call(source, store) as where, tempfile.TemporaryDirectory() as folder:
        neighbor_graph(source, where, GraphOptions.parse(dict(options)), python_monitor(), f"{folder}/graph.npz")
        return sp.load_npz(f"{folder}/graph.npz")


@takes_options(GraphOptions)
def dimension(source: Any, *, store: Address | None = None, **options: Unpack[GraphKeywords]) -> dict[str, Any]:
    """Estimate the intrinsic dimension of the data.

    Parameters
    ----------
    source : path, URL, array, sparse matrix, DataFrame or AnnData
        The data, of shape (n_rows, n_columns).
    store : path or URL, optional
        As for `embed`. A later fit in the same store reuses the search.

    Returns
    -------
    dict
        The estimates `mle` and `two_nn`, the whole number `suggested`, and the estimates at several `scales`.

    Examples
    --------
    >>> rows, truth = mfpipe.datasets.swiss_roll(1000)
    >>> mfpipe.dimension(rows)["suggested"]
    2
    """
    with store_for_one_call(source, store) as where:
        return advice_in_python_words(
            estimate_dimension(source, where, GraphOptions.parse(dict(options)), python_monitor())
        )


@takes_options(CompareOptions)
def compare(source: Any, *, store: Address | None = None, **options: Unpack[CompareKeywords]) -> dict[str, Any]:
    """Score several fits from one neighbour search. `method`, `n_neighbors` and `seed` take lists.

    Parameters
    ----------
    source : path, URL, array, sparse matrix, DataFrame or AnnData
        The data, of shape (n_rows, n_columns).
    store : path or URL, optional
        As for `embed`. No result is named in it.

    Returns
    -------
    dict
        The scores of each fit under `results`, with `recommended_n_neighbors`, the `agreement` between methods, and
        each method's `stability` across seeds.

    Examples
    --------
    >>> rows, truth = mfpipe.datasets.swiss_roll(500)
    >>> found = mfpipe.compare(rows, method=["isomap", "pca"], n_neighbors=[8], seed=[0])
    >>> [fit["method"] for fit in found["results"]]
    ['isomap', 'pca']
    """
    from mfpipe.pipeline.compare import compare

    plain_options, in_memory = _split_off_arrays(options)
    with store_for_one_call(source, store) as where:
        found = compare(source, where, CompareOptions.parse(plain_options), python_monitor(), in_memory.get("labels"))
    return advice_in_python_words(found) | {"results": [advice_in_python_words(each) for each in found["results"]]}


@public
def open(store: Address = DEFAULT_STORE, name: str | None = None) -> Result:
    """Open a result that an earlier fit left in a store.

    Parameters
    ----------
    store : path or URL, default "mfpipe.zarr"
        The store.
    name : str, optional
        The result's name. Needed only if the store has several.

    Returns
    -------
    Result
        The same as `embed` returned.

    Examples
    --------
    >>> rows, truth = mfpipe.datasets.swiss_roll(500)
    >>> _ = mfpipe.embed(rows, method="pca", store="work.zarr")
    >>> mfpipe.open("work.zarr", name="pca").embedding.shape
    (500, 2)
    """
    return Result(Fitted.open(Store.at(store), name))


def _split_off_arrays(options: Mapping[str, Any]) -> tuple[dict[str, Any], InMemory]:
    """Take arrays, results and the like out of the options, which hold only text and numbers."""
    in_memory = {
        name: given._fitted if isinstance(given, Result) else given
        for name in ("labels", "supervise", "init")
        if not isinstance(given := options.get(name), str | os.PathLike | None)
    }
    return {**options} | {name: None if name == "labels" else FROM_MEMORY for name in in_memory}, in_memory
