"""Delta tables. Their folders keep the files of deleted and replaced rows, and only the log tells them apart."""

from urllib.parse import unquote

from mfpipe.errors import InputError
from mfpipe.io.extras import require
from mfpipe.io.files import File

LOG = "_delta_log"
# Other features change how a file's bytes become rows. The first two are harmless until they are put to use.
_KNOWN_FEATURES = {"deletionVectors", "columnMapping", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"}
_KNOWN_FEATURES |= {"typeWidening", "variantType"}


def current_files(folder: File) -> list[str]:
    """The Parquet files of the latest version, from the oldest to the newest, relative to the folder."""
    import pyarrow as pa

    deltalake = require("deltalake", "delta", folder.name)
    with folder.reading():
        table = deltalake.DeltaTable(folder.local_path or folder.url)
        features = set(table.protocol().reader_features or ())
        if unknown := features - _KNOWN_FEATURES:
            raise _refusal(folder, f"the feature {min(unknown)}")
        if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
            raise _refusal(folder, "column mapping")
        if "deletionVectors" in features and any(batch.num_rows for batch in table.deletion_vectors()):
            raise _refusal(folder, "deletion vectors")
        added = pa.table(table.get_add_actions(flatten=True)).select(["modification_time", "path"])
        paths = [unquote(path) for _, path in sorted(zip(*added.to_pydict().values(), strict=True))]
    if any("://" in path or path.startswith(("/", "file:")) for path in paths):
        raise _refusal(folder, "files outside its folder")
    return paths


def _refusal(folder: File, what: str) -> InputError:
    return InputError(
        f"{folder.name} is a Delta table with {what}, which mfpipe does not read. "
        "Save its current rows as plain Parquet, or as a new table without that."
    )
