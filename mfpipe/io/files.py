"""An input file, on disk or behind a URL, and what it means when reading it fails."""

import contextlib
import errno
import hashlib
import os
import re
from collections.abc import Iterator
from typing import IO, Any

import fsspec

from mfpipe.addresses import Address
from mfpipe.errors import InputError, MfpipeError
from mfpipe.io.web import WebFile, is_web

_NETWORK_LIBRARIES = ("aiohttp", "botocore", "requests", "urllib3")
_OUR_SHORTAGES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EMFILE, errno.ENOMEM)


def public(address: str) -> str:
    """An address without the credentials that a URL may hold."""
    return str(Address(address))


class File:
    """A file or folder as it was when this was made. Only `name` may be shown or stored."""

    def __init__(self, address: str) -> None:
        self._address, is_url = Address(address), "://" in address
        self.name = str(self._address) if is_url else address
        self.url = self._address.escaped_url if is_url else os.path.abspath(os.path.expanduser(address))
        self._web = WebFile(self.url) if is_web(self.url) else None
        self._stamp: Any = None

    def __repr__(self) -> str:
        return f"File({self.name!r})"

    def locate(self) -> tuple[fsspec.AbstractFileSystem, str]:
        if "://" not in self.url:
            return fsspec.filesystem("file"), self.url
        return fsspec.url_to_fs(self.url, use_listings_cache=False)

    @property
    def local_path(self) -> str | None:
        if "://" not in self.url:
            return self.url
        return self.locate()[1] if self.url.startswith(("file://", "local://")) else None

    @property
    def suffixes(self) -> list[str]:
        return self.name.split("::")[0].rstrip("/").rpartition("/")[2].lower().split(".")[1:]

    def beside(self, path: str) -> File:
        """Another path on the same file system, with the same credentials."""
        fs, own = self.locate()
        if "://" not in self.url:
            return File(path if os.path.isabs(self.name) else os.path.relpath(path))
        before, found, after = self.url.rpartition(own.strip("/"))
        return File(before + path.strip("/") + after.lstrip("/") if found else fs.unstrip_protocol(path))

    def info(self) -> dict[str, Any]:
        """What the file system says now. From the first call on, `confirm` notices a change."""
        if self._web:
            with self.reading(confirm=False):
                info = self._web.info()
        else:
            fs, path = self.locate()
            info = dict(fs.info(os.path.realpath(path) if self.local_path else path))
        self._stamp = self._stamp or _stamp(info)
        return info

    def stamp(self) -> str:
        """Differs once the file, or any file in the folder, has been written to. A change time cannot be set back."""
        with self.reading():
            if self._web:
                return self._web_stamp()
            fs, path = self.locate()
            found = fs.find(os.path.realpath(path) if self.local_path else path, detail=True)
            if self.local_path:
                marks = [
                    (name, (seen := os.stat(name)).st_size, seen.st_mtime_ns, seen.st_ctime_ns)
                    for name in sorted(found)
                ]
                return hashlib.sha256(repr(marks).encode()).hexdigest()
            return hashlib.sha256(repr([(name, _stamp(found[name])) for name in sorted(found)]).encode()).hexdigest()

    def confirm(self) -> None:
        """Raise InputError if the file has been seen to change."""
        with contextlib.suppress(FileNotFoundError):
            if self._stamp is None or _stamp(self.info()) == self._stamp:
                return
        raise InputError(f"{self.name} changed while it was read. Run again once it is complete.") from None

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with self.reading():
            if self._web:
                with self._web.open() as file:
                    yield file
                return
            fs, path = self.locate()
            if self.url.startswith("memory://"):
                # The memory file system hands every reader the same object, and so the same position.
                yield fsspec.spec.AbstractBufferedFile(fs, path, size=fs.size(path))
                return
            with open(path, "rb") if self.local_path else fs.open(path, "rb") as file:
                yield file

    @contextlib.contextmanager
    def reading(self, confirm: bool = True) -> Iterator[None]:
        """Blame the input for whatever fails inside, unless trying again may help. With `confirm`, a change to the
        file is looked for first, as the likelier cause."""
        try:
            yield
        except MfpipeError, MemoryError:
            raise
        except Exception as error:  # Each library has its own errors for a corrupt file, down to KeyError.
            detail = self._address.scrub(str(error)).strip().rstrip(".") or type(error).__name__
            if isinstance(error, OSError) and error.errno in _OUR_SHORTAGES:
                raise
            if self.local_path is None and is_transient(error):
                raise ConnectionError(detail if detail.startswith(self.name) else f"{self.name}: {detail}") from None
            if confirm:
                with contextlib.suppress(OSError):
                    self.confirm()
            raise InputError(_explain(self.name, error, detail)) from None

    def sha256(self, start: int, stop: int) -> str:
        hasher = hashlib.sha256()
        with self.open() as file:
            file.seek(start)
            for at in range(start, stop, 2**20):
                hasher.update(file.read(min(2**20, stop - at)))
        return hasher.hexdigest()

    def _web_stamp(self) -> str:
        """Without an ETag only the bytes tell, since Last-Modified counts whole seconds and may be missing."""
        info = self.info()
        if info["type"] == "file" and "ETag" not in info:
            return self.sha256(0, info["size"])
        return hashlib.sha256(repr(_stamp(info)).encode()).hexdigest()


def _stamp(info: dict[str, Any]) -> list[Any]:
    if info["type"] == "directory":
        return ["directory"]
    return [info["size"], next((info[key] for key in ("ETag", "etag", "mtime", "created") if key in info), None)]


def is_transient(error: BaseException | None) -> bool:
    """Whether a remote file system's error may pass by itself."""
    if error is None or isinstance(error, PermissionError | ImportError):
        return False
    if isinstance(error, ConnectionError | TimeoutError):
        return True
    if type(error).__module__.startswith(_NETWORK_LIBRARIES):
        status = getattr(error, "status", None) or 500
        refused = re.search(r"Credentials|Invalid|Validation|NoSuch|AccessDenied|\(40[0-4]\)", repr(error))
        return (status >= 500 or status in (408, 429)) and not refused
    lasting = (None, errno.ENOENT, errno.EINVAL, errno.EISDIR, errno.ENOTDIR)
    return (isinstance(error, OSError) and error.errno not in lasting) or is_transient(error.__cause__)


def _explain(name: str, error: Exception, detail: str) -> str:
    if isinstance(error, ImportError) or "Protocol not known" in detail:
        return f"Cannot open {name}: {detail}. Check the URL, or install the package that fsspec needs for it."
    if type(error) is FileNotFoundError:
        return f"{name} does not exist. Check the path."
    if isinstance(error, PermissionError):
        return f"{name} cannot be read: permission denied. Check its permissions, or your credentials."
    if isinstance(error, UnicodeDecodeError):
        return f"{name} is not UTF-8 text. Save it again as UTF-8, or give it the suffix of its true format."
    return f"{name} cannot be read ({detail}). It may be corrupt or truncated: copy or save it again."
