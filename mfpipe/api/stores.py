"""Which store a call works in, and when one that lives in memory is freed."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from mfpipe.io.sources import address_of
from mfpipe.settings import DEFAULT_STORE
from mfpipe.store import Store

type Address = str | os.PathLike[str]


def store_for(source: Any, store: Address | None) -> Store:
    """The store that the caller named. Failing that, one in memory for an array, and the default one for a path."""
    return Store.in_memory() if store is None and address_of(source) is None else Store.at(store or DEFAULT_STORE)


@contextlib.contextmanager
def store_for_one_call(source: Any, store: Address | None) -> Iterator[Store]:
    """As `store_for`, but an unnamed store in memory is freed on leaving."""
    where = store_for(source, store)
    try:
        yield where
    finally:
        discard_if_unnamed(where, store)


def discard_if_unnamed(where: Store, store: Address | None) -> None:
    if store is None and where.in_process:
        where.files.remove("")
