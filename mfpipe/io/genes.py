"""The genes of single-cell formats."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from mfpipe.arrays import Array
from mfpipe.io.table import Layout

GENE_EXPRESSION = "Gene Expression"


def unique_names(names: Sequence[str]) -> list[str]:
    """As AnnData's `var_names_make_unique`: "x", "x-1", "x-2"."""
    taken, seen, suffixes = set(names), set(), Counter[str]()
    found = []
    for name in names:
        fresh = name
        while name in seen and fresh in taken:
            suffixes[name] += 1
            fresh = f"{name}-{suffixes[name]}"
        seen.add(name)
        taken.add(fresh)
        found.append(fresh)
    return found


def keep_genes(layout: Layout, names: Sequence[str], types: Sequence[str]) -> Array | None:
    """Make the genes among 10x's features the layout's columns. Returns their places, or None if all are kept.

    `types` is empty in files from before Cell Ranger 3, which hold only genes.
    """
    others = Counter(kind for kind in types if kind != GENE_EXPRESSION)
    listed = ", ".join(f"{count:,} {kind}" for kind, count in others.items())
    layout.holds_genes = others.total() < len(names)
    places = None
    if not layout.holds_genes:
        layout.notes = [f"There are no {GENE_EXPRESSION} features, so all are used: {listed}."]
    elif others:
        layout.notes = [f"Only the {GENE_EXPRESSION} features are used. Left out: {listed}."]
        places = np.flatnonzero(np.array(types) == GENE_EXPRESSION)
        names = [names[at] for at in places.tolist()]
    layout.columns, layout.n_columns = unique_names(names), len(names)
    return places
