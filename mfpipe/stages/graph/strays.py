"""Find the rows and edges that would short-circuit the graph.

A stray lies much farther from its neighbours than they do from theirs. Only a row's nearest few neighbours count
here, so that the verdict does not depend on how many a method asks for.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from mfpipe.arrays import Array, Sparse, entry_rows, groups, keep_entries, leading_entries
from mfpipe.execution import Job
from mfpipe.kernels.neighbors.novelty import Novelty, reaches
from mfpipe.solvers.blocked_matrix import BlockedMatrix
from mfpipe.store import Outputs, Step

NEAREST = 12  # A row's spacing is its mean distance to this many neighbours.

# A row is a stray if its spacing is this many times that of the closest-packed third of its neighbours. A clean sheet
# has no such row.
STRAY_RATIO = 2.5
# An edge of a sheet is cut if it is this many times the smaller spacing of its two ends. A clean sheet has no such
# edge. A curve has some by chance, so is exempt.
LONGEST_EDGE = 5
CURVE = 1.5  # Data of a lower intrinsic dimension counts as a curve.

# Where strays are common they shield each other, and the strict rule applies. It also compares a row with its
# neighbours' neighbours, and cuts shorter edges. That costs a clean sheet a few rows, so it waits for evidence.
STRICT_RATIO = 2.2
STRICT_EDGE = 3
# The evidence is enough flagrant strays: rows with this ratio of spacings, both as a share of all rows and in number.
FLAGRANT_RATIO = 3.5
FLAGRANT_SHARE, FEWEST_FLAGRANT = 5e-4, 5
FLAGRANT_SHARE_OF_CURVE = 5e-3  # Along a curve, the spacing varies more by chance.
# Edges are cut by length, and the strict rule applies, only below this intrinsic dimension. Data of more dimensions
# has no folds to short-circuit, and its density varies too much for the rule.
THIN = 6

SAMPLE = 50_000  # Rows, for medians and quantiles.
GAP = 2  # An edge crosses a gap if it is this many times as long as is usual at both its ends.

type Rule = Literal["none", "lenient", "auto"]

# Under these metrics stored rows have unit length, and two that share no column are √2 apart.
ON_SPHERE = ("cosine", "jaccard")


@dataclass(frozen=True)
class Pruned:
    edges: BlockedMatrix  # Those that are left.
    marks: Step  # Whether each row is still `eligible`.
    scales: Step  # See `_scales`.
    dimension: float  # At the scale of the nearest few.
    strict: bool
    n_strays: int
    novelty: Novelty


def prune(job: Job, lists: BlockedMatrix, marks: Step | None, rule: Rule, on_sphere: bool) -> Pruned:
    """Leave out strays, their edges, and edges across gaps. `marks` says which rows are `eligible` so far.

    The `rule` is "none", "lenient", or "auto", which is strict if the data calls for it. Rows `on_sphere` have unit
    length, as under the cosine metric.
    """
    n_blocks = lists.n_blocks
    scales = job.map("scales", n_blocks, _scales, lists, keep=False)
    typical = float(np.median(np.concatenate([[0], *scales.collect("some_spacings", n_blocks)])))
    around = job.map("around", n_blocks, _around, lists, scales, typical, keep=False)
    dimension = lists.n_rows / max(sum(scales.collect("total_inverse_dimension", n_blocks)), 1e-30)
    is_thin = rule == "auto" and dimension < THIN
    n_flagrant = sum(around.collect("n_flagrant", n_blocks))
    share = FLAGRANT_SHARE if dimension > CURVE else FLAGRANT_SHARE_OF_CURVE
    strict = is_thin and n_flagrant >= max(FEWEST_FLAGRANT, share * lists.n_rows)
    longest: float | None = None
    if strict:
        longest = STRICT_EDGE
    elif is_thin and dimension > CURVE:
        longest = LONGEST_EDGE
    strays = job.map(
        "strays", n_blocks, _strays, lists, scales, around, marks, "strict" if strict else rule, keep=False
    )
    edges = job.map("edges", n_blocks, _edges, lists, scales, strays, longest, on_sphere, rule != "none", keep=False)
    return Pruned(
        BlockedMatrix(edges, "lists", lists.starts),
        strays,
        scales,
        dimension,
        strict,
        sum(strays.collect("n_strays", n_blocks)),
        Novelty.calibrated(np.concatenate(strays.collect("reaches", n_blocks)), many_dimensions=dimension >= THIN),
    )


def at_right_angles(chords: Array) -> Array:
    """Which of these distances between unit vectors mean orthogonal rows, such as counts that share no column."""
    return np.abs(chords - np.sqrt(2)) < 1e-6


def _mean_lengths(edges: Sparse) -> Array:
    return (edges.sum(axis=1) / np.maximum(np.diff(edges.indptr), 1)).astype(np.float32)


def _longest(edges: Sparse) -> Array:
    """Each row's longest edge, or 0 if it has none. The lists must be in order of distance."""
    return np.where(np.diff(edges.indptr), np.append(edges.data, np.float32(0))[edges.indptr[1:] - 1], np.float32(0))


def _scales(lists: BlockedMatrix, block: int) -> Outputs:
    """Each row's mean and largest distance: `scale` and `radius` to all its neighbours, `spacing` and `near_radius` to
    the nearest few. The mean of `inverse_dimension` over some rows is 1 over their dimension (Levina and Bickel)."""
    edges = lists.block(block)
    near = leading_entries(edges, NEAREST)
    near_radius, counts, rows = _longest(near), np.diff(near.indptr), entry_rows(near)
    logs = np.log((near_radius[rows] + np.float32(1e-30)) / (near.data + np.float32(1e-30)))
    inverse_dimension = np.bincount(rows, logs, len(counts)) / np.maximum(counts - 1, 1)
    spacing = _mean_lengths(near)
    return {
        "scale": _mean_lengths(edges),
        "radius": _longest(edges),
        "spacing": spacing,
        "some_spacings": spacing[counts > 0][:: lists.n_rows // SAMPLE + 1],
        "near_radius": near_radius,
        "inverse_dimension": inverse_dimension.astype(np.float32),
        "total_inverse_dimension": inverse_dimension.sum(),
    }


def _lower_third(lists: BlockedMatrix, step: Step, name: str, block: int) -> Array:
    """For each row, the value that a third of its nearest neighbours lie below. Infinite if it has too few."""
    near = leading_entries(lists.block(block), NEAREST)
    theirs, found = step.gather(name, lists.starts, near.indices), np.full(near.shape[0], np.inf, np.float32)
    for count, rows in groups(np.diff(near.indptr)):
        if count >= 4:
            found[rows] = np.sort(theirs[near.indptr[rows, None] + np.arange(count)])[:, (count - 1) // 3]
    return found


def _around(lists: BlockedMatrix, scales: Step, typical: float, block: int) -> Outputs:
    """The spacing `around` each row, among its neighbours, and the number of flagrant strays.

    A row beside a tight clump also dwarfs its neighbours' spacing, but its own is `typical`, so it is not counted.
    """
    spacing, around = scales.read(block, "spacing"), _lower_third(lists, scales, "spacing", block)
    return {"around": around, "n_flagrant": np.sum((spacing > FLAGRANT_RATIO * around) & (spacing > 2 * typical))}


def _strays(lists: BlockedMatrix, scales: Step, around: Step, marks: Step | None, rule: str, block: int) -> Outputs:
    """Which rows are still `eligible`, and the `reaches` of a sample, on which novelty is calibrated."""
    spacing, theirs = scales.read(block, "spacing"), around.read(block, "around")
    eligible = np.ones(len(spacing), bool) if marks is None else marks.read(block, "eligible")
    if rule == "strict":
        stray = spacing > STRICT_RATIO * np.minimum(theirs, _lower_third(lists, around, "around", block))
    else:
        stray = (spacing > STRAY_RATIO * theirs) & (rule != "none")
    # Rare strays are the tail that any sample has, new rows included, so they stay in the calibration. Common ones
    # are contamination, and are left out of it.
    usual = np.flatnonzero(eligible & ~stray if rule == "strict" else eligible)
    sample = leading_entries(lists.block(block)[usual[:: lists.n_rows // SAMPLE + 1]], NEAREST)
    return {
        "eligible": eligible & ~stray,
        "n_strays": stray.sum(),
        "reaches": reaches(sample, scales.gather("spacing", lists.starts, sample.indices)),
    }


def _edges(
    lists: BlockedMatrix, scales: Step, strays: Step, longest: float | None, on_sphere: bool, cut_gaps: bool, block: int
) -> Outputs:
    """The `lists` without edges that touch a stray, join orthogonal rows, cross a gap or are too long."""
    edges = lists.block(block)
    rows, lengths = entry_rows(edges), edges.data

    def at_target(name: str, entries: Array | slice = slice(None)) -> Array:
        return scales.gather(name, lists.starts, edges.indices[entries])

    keep = strays.read(block, "eligible")[rows] & strays.gather("eligible", lists.starts, edges.indices)
    if on_sphere:
        keep &= ~at_right_angles(lengths)
    if cut_gaps:  # A group of fewer rows than a list is long must fill its lists from elsewhere, however far that is.
        long = np.flatnonzero(lengths > GAP * scales.read(block, "near_radius")[rows])
        keep[long] &= lengths[long] <= GAP * at_target("radius", long)
    if longest:
        # Lists longer than the nearest few may reach as much farther as they do at the closer-packed end.
        limits = longest * np.minimum(scales.read(block, "spacing")[rows], at_target("spacing"))
        long = np.flatnonzero(lengths > limits)
        keep[long] &= lengths[long] * at_target("near_radius", long) <= limits[long] * at_target("radius", long)
    return {"lists": keep_entries(edges, keep)}
