"""Time whole processes, file to file, and watch their memory."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil
import scipy.sparse as sp
from scipy.spatial import KDTree

from benchmarks.workloads import Workload
from mfpipe.datasets import r_squared

MOST_BYTES = 0.6 * psutil.virtual_memory().total  # A process that passes this is stopped, to spare the machine.
WARM_UP_ROWS = {"recipe": 12_000, "umap_learn": 50_000, "opentsne": 10_000}  # These take other paths on few rows.


@dataclass
class Measured:
    seconds: float
    peak_bytes: int  # Resident memory, summed over the process and its children.
    stdout: str
    facts: dict = field(default_factory=dict)
    failure: str = ""

    def __str__(self):
        facts = "".join(f", {name} {value:.4f}" for name, value in self.facts.items())
        return (
            f"{self.seconds:.1f} s, {self.peak_bytes / 2**20:,.0f} MiB{facts}"
            + f", then fails: {self.failure}" * bool(self.failure)
        )


def measure(command, env=None, may_fail=False, most_seconds=None, stop_when=None):
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen([str(part) for part in command], stdout=out, stderr=err, env=env)
        family, samples = [process], 0
        while process.poll() is None:
            with contextlib.suppress(psutil.Error, subprocess.TimeoutExpired):
                if (samples := samples + 1) % 10 == 0:
                    family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
                is_late = most_seconds and time.perf_counter() - started > most_seconds
                is_late = is_late or (stop_when and stop_when())
                if is_late or process.memory_info().rss > MOST_BYTES:
                    print("It was stopped." if is_late else "It ran out of memory.", file=err, flush=True)
                    for member in family:
                        member.kill()
            time.sleep(0.02)
        seconds = time.perf_counter() - started
        out.seek(0), err.seek(0)
        if process.returncode and may_fail:
            return Measured(seconds, peak, "", failure=err.read().strip().splitlines()[-1][:90])
        if process.returncode:
            raise RuntimeError(f"{command} failed:\n{err.read()}")
        return Measured(seconds, peak, out.read())


class Bench:
    def __init__(self, scratch):
        self.scratch, self.store, self.output = scratch, scratch / "store.zarr", scratch / "out.npy"
        self.warmed_up = set()
        self.axes = slice(None)  # The true coordinates that R² is judged on.

    def cli(self, *arguments, **how):
        return measure([sys.executable, "-m", "mfpipe", *arguments, "--store", self.store, "--json"], **how)

    def ours(self, workload, *options, fresh=True):
        if fresh:
            shutil.rmtree(self.store, ignore_errors=True)
        measured = self._scored(
            self.cli("run", workload.path, "-o", self.output, "--metric", workload.metric, *options), workload
        )
        if recall := json.loads(measured.stdout).get("recall"):
            measured.facts["recall"] = recall
        return measured

    def peer(self, name, workload, *settings, k=12, most_seconds=None):
        command = [sys.executable, Path(__file__).with_name("peers.py"), name, workload.path, self.output, *settings]
        environment = os.environ | {"METRIC": workload.metric, "K": str(k)}
        return self._scored(measure(command, environment, may_fail=True, most_seconds=most_seconds), workload)

    def versus(self, peers, workload, *options, axes=slice(None), settings=()):
        """Print a row for each peer. All first run on a small input, so that none pays for compiling."""
        self.axes, peers = axes, [peers] if isinstance(peers, str) else peers
        warm_up = Workload("warm-up", self.scratch / f"warm-up{workload.path.suffix}", metric=workload.metric)
        if workload.path.suffix == ".npz":
            sp.save_npz(warm_up.path, sp.load_npz(workload.path)[:5000])
        else:
            np.save(warm_up.path, np.load(workload.path, mmap_mode="r")[: WARM_UP_ROWS.get(peers[0], 2000)])
        if (kind := (peers[0], options, workload.metric, workload.path.suffix)) not in self.warmed_up:
            self.ours(warm_up, *options), self.peer(peers[0], warm_up)
            self.warmed_up.add(kind)
        ours = self.ours(workload, *options)
        for peer in peers:
            theirs = self.peer(peer, workload, *settings)
            ratio = f"{theirs.seconds / ours.seconds:.1f}x"
            report(" ".join([workload.name, *options]), ours, f"{peer}: {theirs}", ratio)
        return theirs.seconds / ours.seconds

    def _scored(self, measured, workload):
        if workload.truth and not measured.failure:
            measured.facts["R²"] = r_squared(np.load(self.output), np.load(workload.truth)[:, self.axes])
        if workload.labels is not None and not measured.failure:
            measured.facts["10-NN accuracy"] = knn_accuracy(np.load(self.output), workload.labels)
        return measured


def knn_accuracy(embedding, labels):
    theirs = labels[KDTree(embedding).query(embedding, 11)[1][:, 1:]]
    return np.mean(np.eye(labels.max() + 1)[theirs].sum(axis=1).argmax(axis=1) == labels)


def report(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
