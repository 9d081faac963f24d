"""Multifrontal elimination (Duff and Reid, 1983): a sparse factor as a sequence of small dense ones.

A front is a dense matrix [[P, U], [L, R]] on some pivots and the rest of the variables that they touch. Eliminating the
pivots leaves R - L P⁻¹ U, which is added into a later front. The factor keeps P⁻¹, `upper` = P⁻¹ U and
`lower` = (L P⁻¹)ᵀ, which for a symmetric matrix is `upper` again.
"""

import threading
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from mfpipe.arrays import Array, Sparse, offsets, run_of
from mfpipe.kernels.jit import compiled, vectorised

PADDING = 0.1  # The share of a front that may be zeros, taken in to make it larger.

_metis = threading.Lock()  # It has one random generator for all threads.


class Fronts(NamedTuple):
    """Front f eliminates the variables from `pivots[f]`, and passes on to those in `rest` from `starts[f]`."""

    pivots: Array
    starts: Array
    rest: Array

    @property
    def sizes(self) -> tuple[int, int]:
        """The entries of all the inverses, and those of `upper`."""
        counts = np.diff(self.pivots)
        return int(counts @ counts), int(counts @ np.diff(self.starts))


def dissection_order(pattern: Sparse) -> Array:
    """An order of a symmetric pattern's variables that keeps its factor small, by METIS."""
    import pymetis

    if pattern.shape[0] < 2:
        return np.arange(pattern.shape[0])
    with _metis:
        return np.asarray(pymetis.nested_dissection(pymetis.CSRAdjacency(*_adjacency(pattern)[:2]))[0])


def bisect(links: Sparse, weights: Array, n_parts: int) -> Array:
    """The part of each node, by METIS. Parts 2i and 2i + 1 are halves of one part, and so on up."""
    import pymetis

    starts, columns, strengths = _adjacency(links)
    graph, options = pymetis.CSRAdjacency(starts, columns), pymetis.Options(ncuts=4, ufactor=50)
    with _metis:
        found = pymetis.part_graph(
            n_parts, graph, vweights=weights, eweights=strengths, recursive=True, options=options
        )
    return np.asarray(found.vertex_part)


def _adjacency(links: Sparse) -> list[Array]:
    """The CSR arrays of a matrix without its diagonal, in int64, for METIS."""
    apart = sp.csr_array(links - sp.diags_array(links.diagonal(), dtype=links.dtype))
    return [each.astype(np.int64) for each in (apart.indptr, apart.indices, apart.data)]


def find_fronts(pattern: Sparse, n_pivots: int) -> Fronts:
    """Group the first variables of a symmetric pattern, in their order."""
    return Fronts(*_find_fronts(pattern.indptr, pattern.indices, n_pivots))


def factor_sparse(matrix: Sparse, fronts: Fronts, symmetric: bool) -> tuple[Array, Array, Array, Array]:
    """The flat inverses, `upper` and `lower`, and the dense matrix that is left on the other variables."""
    n_pivots, (n_inverse, n_upper) = fronts.pivots[-1], fronts.sizes
    firsts = np.append(fronts.rest, 0)[fronts.starts[:-1]]
    parents = run_of(fronts.pivots, np.where(np.diff(fronts.starts), firsts, n_pivots))
    tree = np.argsort(parents, kind="stable"), offsets(np.bincount(parents, minlength=len(fronts.pivots)))
    factor = np.empty(n_inverse), np.empty(n_upper), np.empty(0 if symmetric else n_upper)
    left, transpose = matrix[n_pivots:, n_pivots:].toarray(), matrix.T.tocsr()
    rows, columns = ((each.indptr, each.indices, each.data) for each in (matrix, transpose))
    _factor(rows, columns, *fronts, *tree, *factor, symmetric, left)
    return *factor, left


@compiled
def add_into(front: Array, places: Array, update: Array) -> None:
    """The extend-add: `front[np.ix_(places, places)] += update`."""
    for a in range(len(places)):
        row = front[places[a]]
        for b in range(len(places)):
            row[np.uint64(places[b])] += update[a, b]


@compiled
def eliminate(front: Array, count: int, symmetric: bool) -> tuple[Array, Array, Array, Array]:
    """P⁻¹, `upper`, `lower` and what is left, for the first `count` variables. Rows are exchanged only within P."""
    size = len(front)
    right = np.zeros((count, size))
    for a in range(count):
        right[a, a] = 1
        for b in range(count, size):
            right[a, b] = front[a, b]
    # Multiplying by P⁻¹ would lose the smallest eigenvalues, which are the wanted ones.
    solved = np.linalg.solve(front[:count, :count].copy(), right)
    inverse, upper, below = solved[:, :count].copy(), solved[:, count:].copy(), front[count:, :count].copy()
    left = np.dot(below, upper)
    for a in range(size - count):
        for b in range(size - count):
            left[a, b] = front[count + a, count + b] - left[a, b]
    if symmetric:
        for a in range(count):
            for b in range(a):
                inverse[a, b] = inverse[b, a] = (inverse[a, b] + inverse[b, a]) / 2
    return inverse, upper, upper if symmetric else np.dot(inverse.T, below.T), left


@vectorised
def sweep_up(pivots: Array, starts: Array, rest: Array, lower: Array, vectors: Array) -> None:
    """Forward substitution, in place on (b, variables) `vectors`: take the pivots' share out of the other entries."""
    sums, at = np.empty(vectors.shape[1]), 0
    for front in range(len(pivots) - 1):
        others = rest[starts[front] : starts[front + 1]]
        for vector in vectors:
            for other in range(len(others)):
                sums[other] = 0
            for pivot in range(pivots[front + 1] - pivots[front]):
                row, value = lower[at + pivot * len(others) :], vector[pivots[front] + pivot]
                for other in range(len(others)):
                    sums[other] += value * row[other]
            for other in range(len(others)):
                vector[others[other]] -= sums[other]
        at += (pivots[front + 1] - pivots[front]) * len(others)


@vectorised
def sweep_down(
    pivots: Array, starts: Array, rest: Array, upper: Array, inverses: Array, transposed: bool, vectors: Array
) -> None:
    """Back substitution, in place on (b, variables) `vectors`: solve for the pivots, given the other variables."""
    known, solved, at, square_at = np.empty(vectors.shape[1]), np.empty(vectors.shape[1]), len(upper), len(inverses)
    for front in range(len(pivots) - 2, -1, -1):
        others, count = rest[starts[front] : starts[front + 1]], pivots[front + 1] - pivots[front]
        at, square_at = at - count * len(others), square_at - count * count
        for vector in vectors:
            own = vector[pivots[front] :]
            for other in range(len(others)):
                known[other] = vector[others[other]]
            for pivot in range(count):
                row, total = upper[at + pivot * len(others) :], 0.0
                for other in range(len(others)):
                    total -= row[other] * known[other]
                solved[pivot] = total
            for pivot in range(count):
                row, total = inverses[square_at + pivot * count :], 0.0
                if transposed:
                    for other in range(count):
                        solved[other] += own[pivot] * row[other]
                else:
                    for other in range(count):
                        total += row[other] * own[other]
                    solved[pivot] += total
            for pivot in range(count):
                own[pivot] = solved[pivot]


@compiled
def _find_fronts(indptr: Array, indices: Array, n_pivots: int) -> tuple[Array, Array, Array]:
    """The symbolic factorisation, with relaxed supernodes. Returns the fields of `Fronts`."""
    n = len(indptr) - 1
    pivots, starts, rest = np.zeros(n_pivots + 1, np.int64), np.zeros(n_pivots + 1, np.int64), np.empty(n, np.int32)
    child, sibling = np.full(n, -1), np.empty(n_pivots, np.int64)  # Of the fronts that pass on to each variable first.
    holder, held = np.full(n, -1), np.empty(n, np.int32)  # The open front's variables.
    seen, touched = np.full(n, -1), np.empty(n, np.int32)  # Those of the next pivot.
    front = size = zeros = 0
    for pivot in range(n_pivots + 1):
        count = fresh = 0
        if pivot < n_pivots:
            count = _note(indices[indptr[pivot] : indptr[pivot + 1]], pivot, seen, touched, 0)
            earlier = child[pivot]
            while earlier >= 0:
                count = _note(rest[starts[earlier] : starts[earlier + 1]], pivot, seen, touched, count)
                earlier = sibling[earlier]
            for variable in touched[:count]:
                fresh += holder[variable] != front
        taken, follows = pivot - pivots[front], pivot < n_pivots and holder[pivot] == front
        # The pivot joins the open front if it is one of its variables and adds few zeros. Otherwise close the front.
        zeros += taken * fresh
        if pivot and not (follows and zeros <= 16 + PADDING * taken * size):
            if starts[front] + size > len(rest):
                rest = np.concatenate((rest, rest))
            end = least = starts[front]
            for variable in held[:size]:
                if variable >= pivot:
                    rest[end] = variable
                    least = end if variable < rest[least] else least
                    end += 1
            if end > starts[front]:  # Put the least variable first: the front that eliminates it is the parent.
                rest[least], rest[starts[front]] = rest[starts[front]], rest[least]
                sibling[front], child[rest[starts[front]]] = child[rest[starts[front]]], front
            if follows:
                count = _note(rest[starts[front] : end], pivot, seen, touched, count)
            front, size, zeros = front + 1, 0, 0
            pivots[front], starts[front] = pivot, end
        for variable in touched[:count]:
            if holder[variable] != front:
                holder[variable], held[size] = front, variable
                size += 1
    return pivots[: front + 1], starts[: front + 1], rest[: starts[front]]


@compiled
def _note(variables: Array, pivot: int, seen: Array, touched: Array, count: int) -> int:
    """Append to `touched[:count]` the variables after the pivot that it has not yet seen. Returns the new count."""
    for variable in variables:
        if variable > pivot and seen[variable] != pivot:
            seen[variable], touched[count] = pivot, variable
            count += 1
    return count


@compiled
def _factor(
    rows: tuple[Array, ...],
    columns: tuple[Array, ...],
    pivots: Array,
    starts: Array,
    rest: Array,
    children: Array,
    first_children: Array,
    inverses: Array,
    uppers: Array,
    lowers: Array,
    symmetric: bool,
    left: Array,
) -> None:
    """The numeric factorisation: assemble each front from the matrix and its children's updates, and eliminate it.

    A last turn adds the updates that remain into `left`.
    """
    n_fronts, nothing = len(pivots) - 1, np.empty((0, 0))
    updates, place, at, square_at = [nothing] * n_fronts, np.empty(len(rows[0]) - 1, np.int64), 0, 0
    for number in range(n_fronts + 1):
        first, last = pivots[number], pivots[number + 1] if number < n_fronts else len(place)
        for variable in range(first, last):
            place[variable] = variable - first
        front = left
        if number < n_fronts:
            others = rest[starts[number] : starts[number + 1]]
            for other in range(len(others)):
                place[others[other]] = last - first + other
            front = np.zeros((last - first + len(others), last - first + len(others)))
            for pivot in range(first, last):
                for entry in range(rows[0][pivot], rows[0][pivot + 1]):
                    if rows[1][entry] >= first:
                        front[pivot - first, place[rows[1][entry]]] = rows[2][entry]
                for entry in range(columns[0][pivot], columns[0][pivot + 1]):
                    if columns[1][entry] >= last:
                        front[place[columns[1][entry]], pivot - first] = columns[2][entry]
        for child in children[first_children[number] : first_children[number + 1]]:
            add_into(front, place[rest[starts[child] : starts[child + 1]]], updates[child])
            updates[child] = nothing
        if number < n_fronts:
            inverse, upper, lower, updates[number] = eliminate(front, last - first, symmetric)
            square_at = _append(inverses, square_at, inverse)
            if not symmetric:
                _append(lowers, at, lower)
            at = _append(uppers, at, upper)


@compiled
def _append(flat: Array, at: int, matrix: Array) -> int:
    for value in matrix.flat:
        flat[at] = value
        at += 1
    return at
