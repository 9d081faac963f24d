import contextlib
import json
import socket
import subprocess
import sys
from typing import get_args

import numpy as np
import pytest
from scipy.linalg import subspace_angles
from scipy.spatial import procrustes
from scipy.spatial.distance import cdist

import mfpipe
from mfpipe.execution import Monitor
from mfpipe.pipeline.fit import fit
from mfpipe.settings import MethodName, Settings
from mfpipe.store import Store

GRAPH_METHODS = ["isomap", "lle", "modified-lle", "hessian-lle", "ltsa", "laplacian", "diffusion"]
NEURAL = ["autoencoder", "vae", "contrastive", "normalizing-flow"]
OPTIMISED = ["mds", "umap", "tsne", *NEURAL]

SLOW = ["mds", "tsne", *NEURAL]  # These take seconds to fit, so their cases are left to the slow tests.
METHODS = [pytest.param(name, marks=[pytest.mark.slow] if name in SLOW else []) for name in get_args(MethodName)]


def brief(method):
    """The options for a method, with little training."""
    return {"method": method} | ({"max_steps": 60 if method in NEURAL[2:] else 200} if method in NEURAL else {})


def embed(source, **options):
    return mfpipe.embed(source, **options).embedding[:]


def interrupted(rows, blocks, step=None, between=lambda attempt: None, **options):
    """Fit into ./store, cut off each time after some blocks, of any step or of one. Also counts the attempts."""

    class Impatient(Monitor):
        left = blocks

        def progress(self, name, done, total):
            self.left -= bool(done) and (name == step if step else name not in ("check", "pairs", "steps", "turns"))
            if not self.left:
                raise KeyboardInterrupt

    attempts = 0
    while not Store.at("store").names():
        between(attempts := attempts + 1)
        assert attempts < 200, "The attempts make no headway."
        with contextlib.suppress(KeyboardInterrupt):
            fit(rows, Store.at("store"), Settings(workers=1, **options), Impatient())
    return mfpipe.open("store").embedding[:], attempts


def disparity(a, b):
    return procrustes(a, b)[2]


def angle(a, b):
    return subspace_angles(a - a.mean(axis=0), b - b.mean(axis=0)).max()


def statuses(summary):
    return {stage["name"]: stage["status"] for stage in summary["stages"]}


def command(*arguments):
    return [sys.executable, "-m", "mfpipe", *map(str, arguments)]


def cli(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, text=True, timeout=300, **options)


def cli_json(*arguments, **options):
    done = cli(*arguments, "--json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def true_recall(rows, graph, metric="euclidean", n_queries=500):
    """Against float64 brute force, after checking that the graph's own distances are true."""
    queries = np.random.default_rng(1).choice(len(rows), min(n_queries, len(rows)), replace=False)
    distances = cdist(rows[queries].astype(float), rows.astype(float), metric)
    if metric in ("cosine", "correlation"):
        distances = np.sqrt(2 * np.maximum(distances, 0))
    distances[np.arange(len(queries)), queries] = np.inf
    found = graph[queries]
    ids = found.indices.reshape(len(queries), -1)
    theirs = np.take_along_axis(distances, ids, axis=1)
    np.testing.assert_allclose(found.data.reshape(ids.shape), theirs, rtol=1e-4)
    assert all(len(set(row)) == len(row) for row in ids)
    farthest = np.partition(distances, ids.shape[1] - 1)[:, ids.shape[1] - 1]
    return (theirs <= farthest[:, None] * (1 + 1e-6)).mean()
