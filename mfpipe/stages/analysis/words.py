"""The words that set each cluster's kept text apart. The columns of a text embedding say nothing themselves."""

import numpy as np

from mfpipe.arrays import Array, groups
from mfpipe.execution import Job
from mfpipe.kernels.linalg.markers import against_the_rest, leading
from mfpipe.kernels.linalg.moments import Moments
from mfpipe.store import Checkpoint, Outputs, Step

SAMPLE = 40_000  # Rows, shared equally among the clusters.
FEWEST_SAMPLED = 20  # Of a cluster.
MOST_CHARACTERS = 600  # Of each row's text.


def find_words(job: Job, ingest: Checkpoint, column: Step, sizes: list[int], top: int) -> list[list[str]]:
    """For each cluster, in a sample of its rows. There are none unless a kept column has words between spaces."""
    blocks, n_kept = ingest.step("blocks"), len(ingest.manifest["facts"].get("kept", ()))
    names = [name for name in (f"kept{at}" for at in range(n_kept)) if _is_prose(blocks.read(0, name))]
    if not names or len(sizes) < 2:
        return [[] for _ in sizes]
    chances = max(FEWEST_SAMPLED, SAMPLE / len(sizes)) / np.maximum(sizes, 1)
    sample = job.map("texts", ingest["n_blocks"], _sample, blocks, names, column, np.append(chances, 0), keep=False)
    return list(job.once("words", _rank, sample, ingest["n_blocks"], len(sizes), top, keep=False).read(0, "words"))


def _is_prose(cells: Array) -> bool:
    filled = cells[cells != ""][:1000] if cells.dtype.kind == "T" else ()
    return bool(len(filled) and np.mean(np.strings.count(filled, " ")) >= 1)


def _sample(blocks: Step, names: list[str], column: Step, chances: Array, block: int) -> Outputs:
    cluster = column.read_once(block, "cluster")
    drawn = np.random.default_rng(block).random(len(cluster)) < chances[cluster]
    columns = [blocks.read_once(block, name)[drawn].tolist() for name in names]
    texts = [" ".join(cells)[:MOST_CHARACTERS] for cells in zip(*columns, strict=True)]
    return {"texts": np.array(texts, "T"), "cluster": cluster[drawn]}


def _rank(sample: Step, n_blocks: int, n_clusters: int, top: int) -> Outputs:
    from sklearn.feature_extraction.text import CountVectorizer

    texts, cluster = (
        np.concatenate([sample.read_once(at, name) for at in range(n_blocks)]) for name in ("texts", "cluster")
    )
    counter = CountVectorizer(binary=True, stop_words="english", token_pattern=r"\b[^\W\d_]{2,}\b", dtype=np.float32)
    found: list[list[str]] = [[] for _ in range(n_clusters)]
    try:
        counts = counter.fit_transform(texts.tolist())
    except ValueError:  # There is no word but the commonest.
        return {"words": found}
    words, everyone = counter.get_feature_names_out(), Moments.of(counts, diagonal=True)
    for number, members in groups(cluster):
        scores, _ = against_the_rest(Moments.of(counts[members], diagonal=True), everyone)
        found[number] = words[leading(scores, top)].tolist()
    return {"words": found}
