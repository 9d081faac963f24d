"""The main job on a manifold whose answer is known."""

from typing import Any

import numpy as np

from mfpipe.addresses import Address
from mfpipe.datasets import r_squared, swiss_roll
from mfpipe.execution import Monitor
from mfpipe.io.writers.destination import check_output, staged, suffix_of
from mfpipe.pipeline.fit import fit
from mfpipe.report.picture import render, scatter_panels
from mfpipe.settings import DemoOptions, Settings
from mfpipe.store import Store

FOLDER = "mfpipe-demo"


def run_demo(demo: DemoOptions, store: str, picture: str, monitor: Monitor) -> dict[str, Any]:
    check_output(picture, [".png", ".svg", ".pdf"], [store])
    rows, truth = swiss_roll(demo.rows)
    settings = Settings.parse({"method": demo.method, "name": "demo", "replace": True})
    fitted = fit(rows, Store.at(store), settings, monitor)
    embedding = np.concatenate(fitted.blocks.collect("embedding", fitted.model["ingest"]["n_blocks"]))
    score = r_squared(embedding, truth)
    tilted = rows[:, [0, 2]] + np.outer(rows[:, 1], [0.12, 0.2])
    near_last = np.argsort(-rows[:, 1])
    panels = {f"A Swiss roll of {demo.rows:,} rows": tilted, f"{demo.method}: R² {score:.4f}": embedding}
    figure = scatter_panels({title: points[near_last] for title, points in panels.items()}, truth[near_last, 0], 2)
    with staged(picture) as path:
        path.write_bytes(render(figure, suffix_of(picture)[1:], 170))
    return fitted.summary | {"r_squared": score, "picture": str(Address(picture))}
