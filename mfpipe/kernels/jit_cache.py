"""Numba's cache on disk, keyed by all that a kernel is compiled from, and never a reason for a run to fail."""

import contextlib
import hashlib
import pickle
import re
import sys
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.core import caching

_numba: Any = caching  # It has no annotations.
_LIBRARIES = {*sys.stdlib_module_names, "llvmlite", "numba", "numpy", "scipy"}
_UNREADABLE = (OSError, EOFError, pickle.UnpicklingError)


def cached(kernel: Any) -> Any:
    """The Numba dispatcher, with a cache in place of the one that `cache=True` would give."""
    if hasattr(kernel, "py_func"):  # NUMBA_DISABLE_JIT leaves plain functions.
        with contextlib.suppress(RuntimeError):  # There is no source file to keep a cache for.
            kernel._cache = _KernelCache(kernel)
    return kernel


def fingerprint(kernel: Any) -> str:
    """A hash of the kernel's code and options, and of every helper and constant that it reaches, in any file.

    It is taken from what is loaded, since the files may have been replaced while the process ran.
    """
    return hashlib.sha256("\0".join(_describe(kernel, set())).encode()).hexdigest()


def _describe(value: Any, seen: set[Any]) -> Iterator[str]:
    if isinstance(value, ModuleType):
        yield value.__name__
    elif hasattr(value, "py_func") and hasattr(value, "targetoptions"):  # A kernel.
        yield from _describe((value.py_func, value.targetoptions), seen)
    elif hasattr(value, "_defn"):  # An intrinsic.
        yield from _describe(value._defn, seen)
    elif isinstance(value, FunctionType | type) and _is_ours(value.__module__):
        yield value.__qualname__
        if value not in seen:
            seen.add(value)
            yield from _describe(_ingredients(value), seen)
    elif isinstance(value, CodeType):
        yield from _describe((value.co_code, value.co_exceptiontable, value.co_names, value.co_consts), seen)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}{value.tobytes().hex()}"
    elif isinstance(value, Mapping):
        yield from _describe(list(value.items()), seen)
    elif isinstance(value, set | frozenset):
        yield from sorted(map(repr, value))
    elif isinstance(value, tuple | list):
        yield f"{len(value)} items"
        for item in value:
            yield from _describe(item, seen)
    else:
        yield type(value).__name__ + re.sub(r" at 0x\w+", "", str(value))


def _ingredients(helper: FunctionType | type) -> Any:
    """A class's attributes, or a function's code with the values of the names that it uses."""
    if isinstance(helper, type):
        return {name: each for name, each in vars(helper).items() if callable(each) or not name.startswith("_")}
    names = list(dict.fromkeys(_names(helper.__code__)))
    scopes = [helper.__globals__]
    values = []
    for scope in scopes:  # It grows by each module that is used as `module.name`.
        for value in (scope[name] for name in names if name in scope):
            values.append(value)
            if isinstance(value, ModuleType) and _is_ours(value.__name__):
                scopes += [] if any(vars(value) is known for known in scopes) else [vars(value)]
    enclosed = [cell.cell_contents for cell in helper.__closure__ or ()]
    return helper.__code__, helper.__defaults__, helper.__kwdefaults__, enclosed, values


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] not in _LIBRARIES


class _ReadOnly:
    """For a folder that cannot be written. It may hold kernels that were compiled when an image was built."""

    def ensure_cache_path(self) -> None:
        pass


class _ReadOnlyChosenFolder(_ReadOnly, _numba.UserProvidedCacheLocator):
    pass


class _ReadOnlySourceFolder(_ReadOnly, _numba.InTreeCacheLocator):
    pass


class _Folders(_numba.CompileResultCacheImpl):
    _locator_classes = (*_numba.CacheImpl._locator_classes, _ReadOnlyChosenFolder, _ReadOnlySourceFolder)


class _KernelCache(_numba.FunctionCache):
    _impl_class = _Folders

    def __init__(self, kernel: Any) -> None:
        super().__init__(kernel.py_func)
        self._kernel = kernel

    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        """Numba's own key covers only the file that the kernel is in."""
        return (*super()._index_key(signature, codegen), fingerprint(self._kernel))

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except _UNREADABLE:
            with contextlib.suppress(OSError):
                self.flush()  # So that the kernel can be saved anew.
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(*_UNREADABLE):
            super().save_overload(signature, result)
