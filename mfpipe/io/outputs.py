"""Write results where the user asked. An output appears whole or not at all, and never replaces an input."""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from mfpipe.errors import InputError
from mfpipe.io.writers import OUR_MARK


def suffix_of(output: str) -> str:
    return PurePosixPath(output).suffix.lower()


def check_output(output: str, suffixes: Iterable[str], protected: Iterable[str | None]) -> None:
    """Refuse, before any work is done, an output that could not or must not be written."""
    path = Path(output).expanduser().resolve()
    if suffix_of(output) not in suffixes:
        raise InputError(f"Cannot tell the format of {output}. End its name with one of: {', '.join(suffixes)}.")
    for other in (Path(each).resolve() for each in protected if each):
        same = path.exists() and other.exists() and path.samefile(other)
        if same or path.match(str(other)) or path.is_relative_to(other) or other.is_relative_to(path):
            raise InputError(f"Writing {output} would change {other}, which this run uses. Choose another output.")
    if path.is_dir() and not _is_our_zarr(path):
        raise InputError(f"{output} is a folder that mfpipe did not write. Remove it, or choose another output.")
    parent = next(folder for folder in path.parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"Cannot write {output}: {parent} is not a folder that you can write to.")


@contextlib.contextmanager
def staged(output: str) -> Iterator[Path]:
    """A path beside the output, which takes the output's place if the block ends well."""
    target = Path(output).expanduser().resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=f".{target.name}.", dir=target.parent))
    try:
        yield folder / target.name
        if target.is_dir() or (target.exists() and (folder / target.name).is_dir()):
            target.rename(folder / "earlier")
        (folder / target.name).replace(target)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _is_our_zarr(path: Path) -> bool:
    with contextlib.suppress(OSError, ValueError, KeyError):
        ours = json.loads((path / "zarr.json").read_bytes())["attributes"] == OUR_MARK
        return ours and set(os.listdir(path)) <= {"zarr.json", "c"}
    return False
