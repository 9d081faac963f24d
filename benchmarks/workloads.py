"""The inputs of the benchmarks, written once into a scratch folder."""

import gzip
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mfpipe.arrays import tiles
from mfpipe.datasets import swiss_roll

FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist


@dataclass(frozen=True)
class Workload:
    name: str
    path: Path
    truth: Path | None = None


def fashion_mnist():
    """All 70,000 images of Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017) as (n, 784) uint8, and their labels."""

    def read(kind, header):
        parts = (gzip.decompress((FASHION / f"{part}-{kind}-ubyte.gz").read_bytes()) for part in ("train", "t10k"))
        return np.concatenate([np.frombuffer(part, np.uint8, offset=header) for part in parts])

    return read("images-idx3", 16).reshape(-1, 784), read("labels-idx1", 8)


def fashion(scratch, n):
    path = scratch / f"fashion-{n}.npy"
    if not path.exists():
        np.save(path, fashion_mnist()[0][:n].astype(np.float32))
    return Workload(f"Fashion {_count(n)}", path)


def roll(scratch, n, n_columns=3):
    path, truth_path = scratch / f"roll-{n}x{n_columns}.npy", scratch / f"roll-{n}x{n_columns}-truth.npy"
    if not truth_path.exists():
        noise = 0.0005 if n >= 10**7 and n_columns > 3 else None  # More would swamp the spacing of neighbours.
        rows, truth = np.lib.format.open_memmap(path, "w+", np.float32, (n, n_columns)), np.empty((n, 2))
        for part, tile in enumerate(tiles(n, 10**6)):
            rows[tile], truth[tile] = swiss_roll(tile.stop - tile.start, n_columns, noise, part=part)
        rows.flush()
        np.save(truth_path, truth)
    return Workload(f"roll {_count(n)}" + f" x {n_columns}" * (n_columns > 3), path, truth_path)


def _count(n):
    return f"{n // 10**6}M" if n >= 10**6 else f"{n // 1000}k"
