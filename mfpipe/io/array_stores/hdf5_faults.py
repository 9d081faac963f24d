"""What can keep a sound HDF5 file from being read: locks, links, filters and the other files that it draws on."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import IO, Any

import h5py

from mfpipe.errors import InputError
from mfpipe.io.extras import install_line
from mfpipe.io.files import File
from mfpipe.io.formats import unsupported


@contextlib.contextmanager
def opened_hdf5(file: File) -> Iterator[h5py.File]:
    # Importing it registers its filters. That is done here, so that it happens on each worker too.
    with contextlib.suppress(ImportError):
        import hdf5plugin  # noqa: F401
    with file.reading(), contextlib.ExitStack() as stack:
        yield stack.enter_context(_open(file.name, file.local_path or stack.enter_context(file.open())))


def _open(name: str, source: str | IO[bytes]) -> h5py.File:
    try:
        return h5py.File(source, "r")
    except OSError as error:
        if isinstance(error, BlockingIOError) or "already open for write" in str(error):
            raise InputError(
                f"{name} is locked: another program has it open for writing. Close it there. "
                "If that program has ended, run `h5clear -s` on the file."
            ) from None
        if "lock" not in str(error).replace("block", ""):
            raise
    # The file system has no locks, or this process holds the file open without one.
    return h5py.File(source, "r", locking=False)


def member(group: h5py.Group, name: str) -> Any:
    """None if there is no such name, or if it is a link that dangles or leads in a circle."""
    encoded = name.encode(errors="surrogateescape")
    if not group.id.links.exists(encoded):
        return None
    try:
        return group[encoded]
    except KeyError, OSError, RuntimeError, ValueError:
        if group.id.links.get_info(encoded).type == h5py.h5l.TYPE_HARD:
            raise
        return None


def refuse_missing_array(name: str, root: h5py.File, key: str | None) -> None:
    """Name the cause, if there is a known one, of a file's lacking the array that was looked for."""
    for each in [key] if key else [each for each in root if isinstance(each, str)]:
        parent, _, last = each.rpartition("/")
        group = root.get(parent or "/")
        if not isinstance(group, h5py.Group):
            continue
        node, link = member(group, last), group.get(last, getlink=True)
        if node is None and link is not None:
            target = f"{link.filename}:{link.path}" if isinstance(link, h5py.ExternalLink) else link.path
            raise InputError(f'{name}: "{each}" is a link to {target}, which is missing. Put that back in its place.')


def require_readable(name: str, dataset: h5py.Dataset) -> None:
    if "MATLAB_class" in dataset.attrs:
        raise unsupported(name, "a MATLAB file")
    if dataset.is_virtual:
        _require_sources(name, dataset)
    properties = dataset.id.get_create_plist()
    filters = [properties.get_filter(at) for at in range(properties.get_nfilters())]
    for number, _, _, label in filters:
        if not h5py.h5z.filter_avail(number) and not _first_value_reads(dataset):
            known_as = f" ({label.decode(errors='replace').split(';')[0]})" if label else ""
            problem = f"{name} is compressed with HDF5 filter {number}{known_as}"
            if sys.modules.get("hdf5plugin"):
                raise InputError(
                    f"{problem}, which hdf5plugin lacks. Set HDF5_PLUGIN_PATH, or save it again with gzip."
                )
            raise InputError(f"{problem}, which needs hdf5plugin. {install_line('hdf5')}")


def _first_value_reads(dataset: h5py.Dataset) -> bool:
    """A writer that lacked an optional filter too has stored its chunks without it."""
    try:
        dataset[(slice(1),) * dataset.ndim]
    except OSError:
        return False
    return True


def _require_sources(name: str, dataset: h5py.Dataset) -> None:
    """HDF5 gives the fill value for each part of a virtual dataset whose file it cannot find."""
    folders = [os.path.dirname(dataset.file.filename), "", *os.environ.get("HDF5_VDS_PREFIX", "").split(os.pathsep)]
    for source in {each.file_name for each in dataset.virtual_sources()}:
        places = [os.path.join(folder, form) for folder in folders for form in (source, os.path.basename(source))]
        if source != "." and "%b" not in source and not any(map(os.path.exists, places)):
            raise InputError(f"{name} takes its values from {source}, which is missing. Put that back in its place.")
