"""The pictures in docs/."""

from pathlib import Path
from typing import get_args

import numpy as np
from PIL import Image

import mfpipe
from benchmarks.workloads import fashion_mnist
from mfpipe.datasets import swiss_roll
from mfpipe.report.picture import render, scatter_panels
from mfpipe.settings import MethodName
from tests.helpers import NEURAL

IMAGES = Path(__file__).parents[1] / "docs" / "images"
GARMENTS = ["T-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot"]


def pictures(bench):
    images, labels = fashion_mnist()
    mfpipe.embed(images).report(IMAGES / "fashion.png", np.array(GARMENTS)[labels])
    rows, truth = swiss_roll(12_000)
    kept = (np.abs(truth - [55, 10.5]) > [12, 4]).any(axis=1)
    options = {method: {"max_steps": 1500} if method in NEURAL else {} for method in get_args(MethodName)}
    panels = {method: mfpipe.embed(rows[kept], method=method, **own).embedding[:] for method, own in options.items()}
    (IMAGES / "methods.png").write_bytes(render(scatter_panels(panels, truth[kept, 0], 5), "png", 90))
    for path in IMAGES.glob("*.png"):  # Small enough for the repository.
        with Image.open(path) as image:
            image.thumbnail((1000, 1000))
            image.convert("RGB").quantize(128).save(path, optimize=True)


BENCHMARKS = [pictures]
