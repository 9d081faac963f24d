"""Blocks of long vectors, in memory or in the store. The solvers work alike on both, through a `Space`."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import scipy.linalg

from mfpipe.arrays import Array
from mfpipe.execution import Job
from mfpipe.store import Outputs, Step
from mfpipe.store.checkpoint import digest

# An (n, b) array or a `StoredVectors`. Either can be added, scaled by column, and cut into or given columns.
type Vectors = Any
type Operator = Callable[[Vectors], Vectors]

TINY = 1e-300  # Added to a divisor that may be zero.


class Space(Protocol):
    """The operations on (n, b) blocks of vectors that depend on where they are kept."""

    @property
    def n(self) -> int: ...

    def empty(self, width: int) -> Vectors: ...

    def random(self, width: int, seed: int) -> Vectors: ...

    def inner(self, a: Vectors, b: Vectors) -> Array:
        """aᵀb, with a row for each column of `a` and a column for each of `b`."""

    def dots(self, *pairs: tuple[Vectors, Vectors]) -> Array:
        """The trace of aᵀb for each pair."""

    def mixed(self, columns: Vectors, mixture: Array) -> Vectors:
        """`columns[:, :m] @ mixture`, for an (m, b) mixture. Shape (n, b)."""

    def orthonormal(self, block: Vectors) -> Vectors:
        """An orthonormal basis of the columns of an (n, b) block."""

    def held(self, block: Vectors) -> Vectors:
        """The same vectors, with any deferred sums evaluated, so that using them again is cheap."""


def norms(space: Space, block: Vectors) -> Array:
    """The (b,) lengths of the columns of an (n, b) block."""
    return np.sqrt(np.diag(space.inner(block, block)))


def outside(space: Space, block: Vectors, *bases: Vectors) -> Vectors:
    """The block, projected onto the orthogonal complement of each orthonormal basis in turn."""
    for basis in bases:
        block = block - space.mixed(basis, space.inner(basis, block))
    return block


@dataclass(frozen=True)
class InMemory:
    n: int

    def empty(self, width: int) -> Array:
        return np.empty((self.n, width), order="F")

    def random(self, width: int, seed: int) -> Array:
        return np.random.default_rng(seed).standard_normal((width, self.n)).T

    def inner(self, a: Array, b: Array) -> Array:
        return a.T @ b

    def dots(self, *pairs: tuple[Array, Array]) -> Array:
        return np.array([np.vdot(a, b) for a, b in pairs])

    def mixed(self, columns: Array, mixture: Array) -> Array:
        return np.dot(mixture.T, columns[:, : len(mixture)].T).T  # In column order.

    def orthonormal(self, block: Array) -> Array:
        return np.asarray(scipy.linalg.qr(block, mode="economic", check_finite=False)[0])

    def held(self, block: Array) -> Array:
        return block


@dataclass(frozen=True)
class Pass:
    """The outputs of one pass over the parts. Their arrays are freed once nothing refers to this."""

    step: Step


class StoredVectors:
    """An (n, width) block in the store, as a deferred sum of passes' `block` outputs, each times a small matrix.

    Arithmetic changes only the small matrices. A task evaluates the rows of its own part.
    """

    __array_ufunc__ = None  # So that NumPy leaves `array * vectors` to this class.

    def __init__(self, terms: dict[Pass, Array], width: int) -> None:
        self.terms, self.width = {source: mixture for source, mixture in terms.items() if mixture.any()}, width

    @classmethod
    def of(cls, source: Pass, width: int) -> StoredVectors:
        return cls({source: np.eye(width)}, width)

    def __add__(self, other: StoredVectors) -> StoredVectors:
        shared = {each: mixture + other.terms[each] for each, mixture in self.terms.items() if each in other.terms}
        return StoredVectors(self.terms | other.terms | shared, self.width)

    def __mul__(self, factors: Array | float) -> StoredVectors:
        return StoredVectors({source: mixture * factors for source, mixture in self.terms.items()}, self.width)

    __rmul__ = __mul__

    def __sub__(self, other: StoredVectors) -> StoredVectors:
        return self + other * -1

    def __matmul__(self, small: Array) -> StoredVectors:
        return StoredVectors({source: mixture @ small for source, mixture in self.terms.items()}, small.shape[1])

    def __getitem__(self, where: tuple[slice, slice]) -> StoredVectors:
        return self @ np.eye(self.width)[where]

    def __setitem__(self, where: tuple[slice, slice], columns: StoredVectors) -> None:
        placement = np.eye(self.width)[where].T
        untouched = 1 - placement.sum(axis=0)
        self.terms = (self * untouched + columns @ placement).terms

    def part(self, part: int, n_rows: int) -> Array:
        """Evaluate one part's rows. Shape (n_rows, width)."""
        total = np.zeros((self.width, n_rows))
        for source, mixture in self.terms.items():
            nonzero = np.flatnonzero(mixture.any(axis=0))
            used = slice(nonzero[0], nonzero[-1] + 1)
            total[used] += np.dot(mixture[:, used].T, source.step.read(part, "block"))
        return total.T


class InStore:
    """Vectors with a part for each block of the step `members`. Each operation is a pass of one task for each part.

    A pass is named after all that led to it. So a resumed solve retraces its steps from their receipts alone, and goes
    on from the first unfinished task.
    """

    def __init__(self, job: Job, members: Step, n_parts: int, name: str) -> None:
        self.job, self.members, self.n_parts, self._name = job, members, n_parts, name
        self.sizes = np.array(members.collect("n_rows", n_parts))
        self.n = int(self.sizes.sum())
        self._made: list[Step] = []
        self._unfreed: dict[Step, weakref.ref[Pass]] = {}

    def run(self, label: str, task: Callable[..., Outputs], *args: Any, n_tasks: int | None = None) -> Pass:
        """One pass: `task(*args, part)` for each part, or for each of `n_tasks`."""
        # Passes are freed only here, and not as they are dropped, which an interrupt would do to all of them.
        for step in [step for step, made in self._unfreed.items() if made() is None]:
            step.free()
            del self._unfreed[step]
        step = self.job.map(self._next(label, args), n_tasks or self.n_parts, task, *args, keep=False)
        self._made.append(step)
        self._unfreed[step] = weakref.ref(made := Pass(step))
        return made

    def at_length(
        self, label: str, work: Callable[[InStore, StoredVectors], StoredVectors], block: StoredVectors
    ) -> StoredVectors:
        """`work(space, block)`, which takes many passes. Once it is done, only its result is kept."""
        name = self._next(label, [block])
        step, inner = self.job.checkpoint.step(name), InStore(self.job, self.members, self.n_parts, name)
        if len(step.finished()) < self.n_parts:
            self.job.map(name, self.n_parts, _work_out, work(inner, block), self.sizes, keep=False)
        for each in inner._made:
            each.files.tidy(each.path)
        self._unfreed[step] = weakref.ref(made := Pass(step))
        return StoredVectors.of(made, block.width)

    def empty(self, width: int) -> StoredVectors:
        return StoredVectors({}, width)

    def random(self, width: int, seed: int) -> StoredVectors:
        return StoredVectors.of(self.run("random", _random, self.sizes, width, seed), width)

    def inner(self, a: StoredVectors, b: StoredVectors) -> Array:
        return np.reshape(self._summed(self.run("inner", _inner, self.sizes, a, b)), (a.width, b.width))

    def dots(self, *pairs: tuple[StoredVectors, StoredVectors]) -> Array:
        return self._summed(self.run("dots", _dots, self.sizes, *(each for pair in pairs for each in pair)))

    def mixed(self, columns: StoredVectors, mixture: Array) -> StoredVectors:
        return columns[:, : len(mixture)] @ mixture

    def orthonormal(self, block: StoredVectors) -> StoredVectors:
        """By tall-skinny QR, from the parts' triangular factors. Done twice, it is as good as one QR of the whole."""
        made = self.run("triangles", _triangle, block, self.sizes)
        stacked = np.concatenate(made.step.collect("triangle", self.n_parts))
        lengths = np.linalg.norm(stacked, axis=0) + TINY
        _, values, rotation = np.linalg.svd(stacked / lengths, full_matrices=False)
        return StoredVectors.of(made, block.width) @ (rotation.T / lengths[:, None] / np.maximum(values, 1e-16))

    def held(self, block: StoredVectors) -> StoredVectors:
        if len(block.terms) == 1 and all(len(mixture) == block.width for mixture in block.terms.values()):
            return block
        return StoredVectors.of(self.run("hold", _work_out, block, self.sizes), block.width)

    def _summed(self, made: Pass) -> Array:
        return np.asarray(np.sum(made.step.collect("sums", self.n_parts), axis=0))

    def _next(self, label: str, args: Sequence[Any]) -> str:
        """The next pass's name: a hash of the last one's, and of the small matrices in its arguments."""
        mixtures = [
            mixture.tolist() for each in args if isinstance(each, StoredVectors) for mixture in each.terms.values()
        ]
        self._name = f"{label}.{digest([self._name, mixtures])[:20]}"
        return self._name


def _random(sizes: Array, width: int, seed: int, part: int) -> Outputs:
    return {"block": np.random.default_rng([seed, part]).standard_normal((width, sizes[part]))}


def _inner(sizes: Array, a: StoredVectors, b: StoredVectors, part: int) -> Outputs:
    return {"sums": (a.part(part, sizes[part]).T @ b.part(part, sizes[part])).ravel().tolist()}


def _dots(sizes: Array, *args: Any) -> Outputs:
    """One part's share of `InStore.dots`. `args` are the blocks, pair after pair, and then the part."""
    *blocks, part = args
    found = {block: block.part(part, sizes[part]).T for block in set(blocks)}
    return {"sums": [float(np.vdot(found[a], found[b])) for a, b in zip(blocks[::2], blocks[1::2], strict=True)]}


def _work_out(block: StoredVectors, sizes: Array, part: int) -> Outputs:
    return {"block": block.part(part, sizes[part]).T}


def _triangle(block: StoredVectors, sizes: Array, part: int) -> Outputs:
    rows = block.part(part, sizes[part])
    return {"block": rows.T, "triangle": np.asarray(np.linalg.qr(rows, mode="r")).tolist()}
