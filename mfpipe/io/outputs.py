"""Write results where the user asked. An output appears whole or not at all, and never replaces an input."""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

import fsspec
from fsspec.core import split_protocol
from fsspec.implementations.local import LocalFileSystem

from mfpipe.errors import InputError
from mfpipe.io.writers import OUR_MARK


def suffix_of(output: str) -> str:
    return PurePosixPath(output).suffix.lower()


def check_output(output: str, suffixes: Iterable[str], protected: Iterable[str | None]) -> None:
    """Refuse, before any work is done, an output that could not or must not be written."""
    if suffix_of(output) not in suffixes:
        raise InputError(f"Cannot tell the format of {output}. End its name with one of: {', '.join(suffixes)}.")
    fs, target = _locate(output)
    remote = not isinstance(fs, LocalFileSystem)
    path = Path(target) if remote else Path(target).resolve()
    for each in filter(None, protected):
        if split_protocol(each)[0] not in (fs.protocol if remote else (None, *fs.protocol)):
            continue
        other = Path(fs._strip_protocol(each)) if remote else Path(fs._strip_protocol(each)).resolve()
        same = not remote and path.exists() and other.exists() and path.samefile(other)
        if same or path.match(str(other)) or path.is_relative_to(other) or other.is_relative_to(path):
            raise InputError(f"Writing {output} would change {each}, which this run uses. Choose another output.")
    if fs.isdir(target) and not _is_our_zarr(fs, target):
        raise InputError(f"{output} is a folder that mfpipe did not write. Remove it, or choose another output.")
    if remote:
        return
    parent = next(folder for folder in path.parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"Cannot write {output}: {parent} is not a folder that you can write to.")


@contextlib.contextmanager
def staged(output: str) -> Iterator[Path]:
    """A path beside the output, which takes the output's place if the block ends well."""
    fs, located = _locate(output)
    if not isinstance(fs, LocalFileSystem):
        with tempfile.TemporaryDirectory() as scratch:
            yield Path(scratch, PurePosixPath(located).name)
            _upload(Path(scratch, PurePosixPath(located).name), fs, located)
        return
    target = Path(located).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=f".{target.name}.", dir=target.parent))
    try:
        yield folder / target.name
        if target.is_dir() or (target.exists() and (folder / target.name).is_dir()):
            target.rename(folder / "earlier")
        (folder / target.name).replace(target)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _locate(output: str) -> tuple[fsspec.AbstractFileSystem, str]:
    try:
        return fsspec.url_to_fs(output, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise InputError(f"Cannot write the output: {error}. For s3://, install mfpipe's s3 extra.") from None


def _upload(path: Path, fs: fsspec.AbstractFileSystem, target: str) -> None:
    """An object appears whole by itself. A Zarr array appears with its metadata, so that is uploaded last."""
    if path.is_file():
        fs.put_file(str(path), target)
        return
    if fs.exists(target):
        fs.rm(f"{target}/zarr.json")
        fs.rm(target, recursive=True)
    fs.put(f"{path}/c/", f"{target}/c/", recursive=True)
    fs.put_file(f"{path}/zarr.json", f"{target}/zarr.json")


def _is_our_zarr(fs: fsspec.AbstractFileSystem, path: str) -> bool:
    with contextlib.suppress(OSError, ValueError, KeyError):
        ours = json.loads(fs.cat_file(f"{path}/zarr.json"))["attributes"] == OUR_MARK
        return ours and {PurePosixPath(name).name for name in fs.ls(path, detail=False)} <= {"zarr.json", "c"}
    return False
