"""The inputs of the benchmarks, written once into a scratch folder."""

import gzip
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from mfpipe.arrays import tiles
from mfpipe.datasets import swiss_roll

FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist


@dataclass(frozen=True)
class Workload:
    name: str
    path: Path
    truth: Path | None = None
    labels: np.ndarray | None = None
    metric: str = "euclidean"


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
    return Workload(f"Fashion {short_count(n)}", path, labels=fashion_mnist()[1][:n])


def patches(scratch, n):
    """Squares of 16 by 16 pixels, cut at random from the images of Fashion-MNIST."""
    path = scratch / f"patches-{n}.npy"
    if not path.exists():
        images, rng = fashion_mnist()[0].reshape(-1, 28, 28), np.random.default_rng(0)
        squares = np.lib.stride_tricks.sliding_window_view(images, (16, 16), axis=(1, 2))
        drawn = np.unravel_index(rng.choice(np.prod(squares.shape[:3]), n, replace=False), squares.shape[:3])
        np.save(path, squares[drawn].reshape(n, 256).astype(np.float32))
    return Workload(f"patches {short_count(n)}", path)


def roll(scratch, n, n_columns=3):
    path, truth_path = scratch / f"roll-{n}x{n_columns}.npy", scratch / f"roll-{n}x{n_columns}-truth.npy"
    if not truth_path.exists():
        noise = 0.0005 if n >= 10**7 and n_columns > 3 else None  # More would swamp the spacing of neighbours.
        rows, truth = np.lib.format.open_memmap(path, "w+", np.float32, (n, n_columns)), np.empty((n, 2))
        for part, tile in enumerate(tiles(n, 10**6)):
            rows[tile], truth[tile] = swiss_roll(tile.stop - tile.start, n_columns, noise, part=part)
        rows.flush()
        np.save(truth_path, truth)
    return Workload(f"roll {short_count(n)}" + f" x {n_columns}" * (n_columns > 3), path, truth_path)


def short_count(n):
    return f"{n // 10**6}M" if n >= 10**6 else f"{n // 1000}k"


def untuned(scratch, name):
    """Data of other kinds than the roll and the images."""
    make, metric = UNTUNED[name]
    path = scratch / f"{name}.{'npz' if name == 'counts' else 'npy'}"
    if not path.exists():
        rows = make(np.random.default_rng(7)).astype(np.float32)
        sp.save_npz(path, rows, compressed=False) if sp.issparse(rows) else np.save(path, rows)
    return Workload(name, path, metric=metric)


def _tokens(rng):
    """The 250,037 token embeddings of a multilingual MiniLM (Reimers and Gurevych, 2020), of 384 columns."""
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    file = hf_hub_download("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "model.safetensors")
    with safe_open(file, "np") as weights:
        return weights.get_tensor("embeddings.word_embeddings.weight")


def windows(scratch, n):
    path = scratch / f"windows-{n}.npy"
    if not path.exists():
        np.save(path, _windows(np.random.default_rng(7), max(n, 400_000))[:n].astype(np.float32))
    return Workload(f"windows {short_count(n)}", path)


def _windows(rng, n_windows=400_000):
    """Windows of 96 readings, from a noisy sensor on three drifting oscillators."""
    n = 2 * n_windows + 94
    phases = np.cumsum([[0.11], [0.173], [0.031]] + 0.01 * rng.standard_normal((3, n)), axis=1)
    series = np.sin(phases[0]) * (1 + 0.5 * np.sin(phases[2])) + 0.6 * np.tanh(2 * np.sin(phases[1]))
    return np.lib.stride_tricks.sliding_window_view(series + 0.05 * rng.standard_normal(n), 96)[::2]


def _counts(rng):
    """50,000 documents of 150 words out of 5,000, each a mixture of a few of 30 topics."""
    topics, mixtures = rng.dirichlet(np.full(5000, 0.02), 30), rng.dirichlet(np.full(30, 0.08), 50_000)
    drawn = rng.multinomial(150, mixtures)
    rows = np.concatenate([np.repeat(np.arange(50_000), column) for column in drawn.T])
    words = np.concatenate(
        [rng.choice(5000, column.sum(), p=topic) for column, topic in zip(drawn.T, topics, strict=True)]
    )
    return sp.csr_matrix((np.ones(len(rows)), (rows, words)), shape=(50_000, 5000))


def _clusters(rng):
    """300,000 rows of 50 columns in 60 heavy-tailed clusters of 8 dimensions each, whose sizes follow Zipf's law."""
    sizes = rng.multinomial(300_000, (shares := 1 / np.arange(1, 61)) / shares.sum())
    parts = [
        4 * rng.standard_normal(50) + rng.standard_t(5, (size, 8)) @ rng.standard_normal((8, 50)) for size in sizes
    ]
    return rng.permutation(np.concatenate(parts)) + 0.3 * rng.standard_normal((300_000, 50))


def _thick(rng):
    """200,000 rows on a curved manifold of 20 dimensions, in 128 columns."""
    return np.tanh(rng.standard_normal((200_000, 20)) @ rng.standard_normal((20, 128)) / 4)


UNTUNED = {
    "tokens": (_tokens, "cosine"),
    "windows": (_windows, "euclidean"),
    "counts": (_counts, "cosine"),
    "clusters": (_clusters, "euclidean"),
    "thick": (_thick, "euclidean"),
}
