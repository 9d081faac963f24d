"""Which labels a stored result is judged by."""

from typing import Any

import numpy as np

from mfpipe.errors import InputError
from mfpipe.io.files import File
from mfpipe.io.fingerprints import fingerprint
from mfpipe.io.labels import Labels, labels_in, load_labels
from mfpipe.pipeline.fitted import Fitted
from mfpipe.settings import InputOptions
from mfpipe.stages.input.labels import stored_labels

READING_OPTIONS = ("key", "columns", "categorical", "transpose", "delimiter", "header")


def labels_of(fitted: Fitted, given: Any, source: Any = None) -> Labels | None:
    """Those given; or else what the fit's file of labels holds now; or else the copy that the fit kept.

    `source` is the input, if that is in memory.
    """
    if given is not None:
        reading = InputOptions.parse({name: fitted.pointer["settings"].get(name) for name in READING_OPTIONS})
        source = fitted.pointer["source"]["address"] if source is None else source
        return load_labels(source, given, reading, fitted.summary["n_rows"])
    if "labels" not in fitted.model.checkpoints:
        return None
    return _from_the_file(fitted) or stored_labels(fitted.model["labels"])


def _from_the_file(fitted: Fitted) -> Labels | None:
    """None if the file is out of reach, or has gone on to describe other rows than those that were fitted."""
    if not fitted.labels_address or _input_has_changed(fitted):
        return None
    file = File(fitted.moved_along(fitted.labels_address))
    try:
        with file.reading():
            file.info()
    except InputError, ConnectionError:
        return None
    labels, shards = labels_in(file), fitted.pointer["shards"]
    count, n_rows = len(labels.values), fitted.summary["n_rows"]
    if fitted.has_grown and count == sum(shard["n_rows"] for shard in shards):
        return _of_fitted_rows(fitted, labels)
    if count == n_rows:
        return labels
    if any(shard["address"] != fitted.pointer["source"]["address"] for shard in shards):
        return None  # The file has kept up with a folder whose new shards are not placed yet.
    raise InputError(
        f"{file.name} has changed since the fit, and now gives {count:,} labels for {n_rows:,} rows. "
        "Give one for each row, or pass other --labels."
    )


def _input_has_changed(fitted: Fitted) -> bool:
    then = fitted.pointer.get("fingerprints", {})
    addresses = [shard["address"] for shard in fitted.pointer["shards"] if shard["address"] in then]
    return any(fingerprint(fitted.moved_along(each)) not in (None, then[each]) for each in addresses)


def _of_fitted_rows(fitted: Fitted, labels: Labels) -> Labels:
    """From the labels of all shards, placed ones included. The rows of a shard that has been removed have none."""
    values = np.full(fitted.summary["n_rows"], -1 if labels.names else np.nan, labels.values.dtype)
    first = 0
    for shard in fitted.pointer["shards"]:
        start, count = shard["start"], shard["n_rows"]
        if shard["rows"] == fitted.pointer["checkpoints"]["result"]:
            values[start : start + count] = labels.values[first : first + count]
        first += count
    return Labels(values, labels.names)
