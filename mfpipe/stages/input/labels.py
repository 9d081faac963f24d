"""Keep a fit's labels with its result, so that scores and pictures do not need the input."""

import hashlib

import numpy as np

from mfpipe.execution import Cost, Facts, Job, stage
from mfpipe.io.labels import Labels
from mfpipe.store import Checkpoint


@stage(version=1, cost=lambda size: Cost(shared=12 * size.n_rows, disk=4 * size.n_rows))
def labels(job: Job, given_labels: Labels, *, labels_hash: str) -> Facts:
    """Reads the labels that the user gave. Writes their `values`, and the `names` of any classes."""
    job.put("labels", {"values": given_labels.values, "names": np.array(given_labels.names, "T")})
    return {}


def hash_labels(given: Labels) -> str:
    return hashlib.sha256(given.values.tobytes() + repr(given.names).encode()).hexdigest()


def stored_labels(checkpoint: Checkpoint) -> Labels:
    step = checkpoint.step("labels")
    return Labels(step.read_once(0, "values"), step.read_once(0, "names").tolist())
