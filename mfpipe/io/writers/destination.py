"""Write results where the user asked. An output appears whole or not at all, and never replaces an input."""

import contextlib
import errno
import glob
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath, PurePosixPath

import fsspec
from fsspec.core import split_protocol
from fsspec.implementations.local import LocalFileSystem

from mfpipe.addresses import Address
from mfpipe.errors import InputError, MfpipeError
from mfpipe.io.files import is_transient
from mfpipe.io.fingerprints import KnownInput, fingerprint, is_our_h5ad, mark_h5ad
from mfpipe.io.web import ZARR_MARKS, is_web
from mfpipe.io.writers.zarr_output import ROOT_METADATA, is_our_zarr

type Protected = str | KnownInput | None  # A path, folder, glob or URL, or a file that may have moved.


def suffix_of(output: str) -> str:
    return PurePosixPath(str(Address(output))).suffix.lower()


def check_output(output: str, suffixes: Iterable[str], protected: Iterable[Protected]) -> None:
    """Refuse, before any work is done, an output that could not or must not be written."""
    address, protected = Address(output), list(protected)
    if suffix_of(output) not in suffixes:
        raise InputError(f"Cannot tell the format of {address}. End its name with one of: {', '.join(suffixes)}.")
    if is_web(output):
        raise InputError(f"Cannot write {address}: HTTP is for inputs only. Give a path, or a URL such as s3://.")
    if PurePosixPath(output).name != PurePosixPath(str(address)).name:
        raise InputError(f"The address of {address} ends in credentials. Put them in the environment instead.")
    fs, target = _locate(address)
    is_local = isinstance(fs, LocalFileSystem)
    for each in (Address(each) for each in protected if each and isinstance(each, str)):
        if _would_change_local(target, each) if is_local else _would_change_remote(fs, address, each):
            raise InputError(f"Writing {address} would change {each}, which this run uses. Choose another output.")
    if is_local:
        path = Path(target).resolve()
        _refuse_moved_input(address, path, [each for each in protected if isinstance(each, KnownInput)])
        parent = next(folder for folder in path.parents if folder.exists())
        if not parent.is_dir() or not os.access(parent, os.W_OK):
            raise InputError(f"Cannot write {address}: {parent} is not a folder that you can write to.")
    with _reaching(address, fs):
        _refuse_users_own(address, fs, target)


@contextlib.contextmanager
def staged(output: str) -> Iterator[Path]:
    """A path beside the output, which takes the output's place if the block ends well."""
    address = Address(output)
    fs, located = _locate(address)
    is_local = isinstance(fs, LocalFileSystem)
    target = Path(located).resolve() if is_local else Path(PurePosixPath(str(address)).name)
    if is_local:
        target.parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=f".{target.name}.", dir=target.parent if is_local else None))
    try:
        yield (path := folder / target.name)
        if suffix_of(output) == ".h5ad":
            mark_h5ad(path)
        with _reaching(address, fs):
            _refuse_users_own(address, fs, located)  # The user may have saved something there during a long run.
            if is_local:
                _move(path, target)
            else:
                _upload(path, fs, located)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _would_change_local(target: str, other: Address) -> bool:
    protocol, rest = split_protocol(str(other).rpartition("::")[2] if "://" in other.url else other.url)
    if protocol not in (None, *LocalFileSystem.protocol):
        return False
    pattern = Path(os.path.abspath(os.path.expanduser(rest)))
    path = Path(target).resolve()
    # A folder on the way to the output may be a link, which the input's glob would follow.
    written = Path(os.path.abspath(target))
    spellings = {path, *(folder.resolve() / written.relative_to(folder) for folder in written.parents), written}
    if any(_overlaps(each, form) for each in spellings for form in {pattern, pattern.resolve()}):
        return True
    matches = [str(pattern)] if pattern.exists() else glob.glob(str(pattern), recursive=True)
    return any(
        path.is_relative_to(place) or place.is_relative_to(path) or _is_same_file(path, place)
        for place in _real_places(matches)
    )


def _would_change_remote(fs: fsspec.AbstractFileSystem, output: Address, other: Address) -> bool:
    protocols = (fs.protocol,) if isinstance(fs.protocol, str) else fs.protocol
    ours, theirs = (str(each).rpartition("::")[2] for each in (output, other))
    if split_protocol(theirs)[0] not in (*protocols, split_protocol(ours)[0]):
        return False
    return _overlaps(*(PurePosixPath("/", split_protocol(each)[1]) for each in (ours, theirs)))


def _overlaps(path: PurePath, pattern: PurePath) -> bool:
    """Whether `path` is, holds or lies in something that `pattern` names, as it stands or as a glob."""
    if path.is_relative_to(pattern) or pattern.is_relative_to(path):
        return True
    return any(each.full_match(pattern) for each in (path, *path.parents))


def _real_places(paths: Iterable[str]) -> set[Path]:
    """Where these paths lead, and where the links lead that their folders hold."""
    places, seen, waiting = set(), set(), list(paths)
    while waiting:
        places.add(place := Path(os.path.realpath(waiting.pop())))
        for folder, folders, files in os.walk(place):
            if folder in seen or any(mark in files for mark in ZARR_MARKS):
                folders.clear()
                continue
            seen.add(folder)
            inside = (os.path.join(folder, name) for name in (*folders, *files) if not name.startswith((".", "_")))
            waiting += filter(os.path.islink, inside)
    return places


def _is_same_file(a: Path, b: Path) -> bool:
    try:
        return a.samefile(b)
    except OSError:
        return False


def _refuse_moved_input(address: Address, path: Path, inputs: list[KnownInput]) -> None:
    found = fingerprint(str(path)) if inputs else None
    for each in inputs:
        if each.is_now_at(path, found):
            raise InputError(
                f"Writing {address} would change an input of this result, which was {each.address} when it was "
                "read. Choose another output."
            )


def _refuse_users_own(address: Address, fs: fsspec.AbstractFileSystem, target: str) -> None:
    """A folder or an AnnData file holds more than coordinates, unless it is just as mfpipe left it."""
    if fs.isdir(target):
        if not is_our_zarr(fs, target):
            raise InputError(f"{address} is a folder that mfpipe did not write. Remove it, or choose another output.")
    elif suffix_of(address.url) == ".h5ad" and fs.exists(target) and fs.size(target):
        with fs.open(target, "rb") as opened:
            if not is_our_h5ad(opened):
                raise InputError(
                    f"{address} holds data that mfpipe did not write, and replacing it would lose that data. "
                    "Choose another output, or remove it."
                )


def _locate(address: Address) -> tuple[fsspec.AbstractFileSystem, str]:
    try:
        return fsspec.url_to_fs(address.escaped_url, use_listings_cache=False)
    except Exception as error:  # Some file systems log in as they are made, and each has its own errors.
        advice = "For s3://, install mfpipe's s3 extra" if isinstance(error, ImportError) else "Check the address"
        raise InputError(f"Cannot write {address}: {address.scrub(str(error))}. {advice}.") from None


@contextlib.contextmanager
def _reaching(address: Address, fs: fsspec.AbstractFileSystem) -> Iterator[None]:
    """Storage libraries have errors of their own, and quote the whole URL in them."""
    try:
        yield
    except MfpipeError:
        raise
    except Exception as error:
        if isinstance(fs, LocalFileSystem):
            raise
        kind = ConnectionError if is_transient(error) else OSError
        raise kind(f"Cannot write {address}: {address.scrub(str(error)) or type(error).__name__}") from None


def _move(path: Path, target: Path) -> None:
    """The bytes reach the disk before the name does, so that a power cut leaves the old output or the new one."""
    for each in (*path.rglob("*"), path):
        _sync(each)
    earlier = path.with_name("earlier")
    if target.is_dir() or (target.exists() and path.is_dir()):
        target.rename(earlier)
    try:
        path.replace(target)
    except BaseException:
        if earlier.exists() and not target.exists():
            earlier.rename(target)
        raise
    with contextlib.suppress(PermissionError):  # A folder may be writable and yet not readable.
        _sync(target.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Not every file system can.
            raise
    finally:
        os.close(descriptor)


def _upload(path: Path, fs: fsspec.AbstractFileSystem, target: str) -> None:
    """An object appears whole by itself. A Zarr array appears with its metadata, so that is uploaded last."""
    if path.is_file():
        fs.put_file(str(path), target)
        return
    if fs.exists(target):
        for mark in filter(fs.exists, (f"{target}/{name}" for name in (*ROOT_METADATA, "zarr.json"))):
            fs.rm(mark)
        fs.rm(target, recursive=True)
    last = [path / name for name in ROOT_METADATA]
    rest = [file for file in sorted(path.rglob("*")) if file.is_file() and file not in last]
    for files in (rest, last):
        fs.put([str(file) for file in files], [f"{target}/{file.relative_to(path).as_posix()}" for file in files])
