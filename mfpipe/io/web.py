"""A file behind an HTTP or HTTPS URL: read by ranges if its server allows, and otherwise from a temporary copy.

fsspec's own reader cannot seek without ranges, reports a refusal as a missing file, and rewrites signed URLs.
"""

import base64
import collections
import contextlib
import gzip
import http.client
import io
import os
import re
import shutil
import ssl
import tempfile
import threading
import time
import urllib.error
import urllib.request
import uuid
import weakref
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import IO, Any
from urllib.parse import quote, unquote, urlsplit

from mfpipe import __version__
from mfpipe.addresses import Address
from mfpipe.errors import InputError

TIMEOUT_SECONDS = 60
PAUSES = (0.5, 2.0)  # Seconds before each further attempt at a request.
BUFFER_BYTES = 2**20
ZARR_MARKS = ("zarr.json", ".zarray", ".zgroup")


def is_web(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


class WebFile:
    """What one URL holds. A new `WebFile` sees the server afresh, and one sent to a worker shares its copy there."""

    def __init__(self, url: str, token: str | None = None) -> None:
        self._address, self._token = Address(url), token or uuid.uuid4().hex
        self._is_visitor = token is not None
        self._found: dict[str, Any] | None = None
        self._copy: _Copy | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return WebFile, (self._address.url, self._token)

    def info(self) -> dict[str, Any]:
        """`type`, `size`, `ranges`, and `ETag` and `mtime` if the server gives them."""
        try:
            found = _patiently(self._describe)
        except FileNotFoundError, PermissionError:
            # Object storage has no folders, only the files in them.
            if not self._holds_zarr():
                raise
            found = {"type": "directory", "size": 0, "ranges": False}
        if found["size"] is None:
            found["size"] = os.path.getsize(self._copy_path())
        self._found = found
        return found

    def open(self) -> IO[bytes]:
        found = self._found or self.info()
        if not found["ranges"]:
            return open(self._copy_path(), "rb")
        return io.BufferedReader(_Ranges(self, found["size"]), BUFFER_BYTES)

    def read(self, start: int, stop: int) -> bytes:
        def attempt() -> bytes:
            with self._get(f"bytes={start}-{stop - 1}") as response:
                if response.status != 206 or not response.headers["Content-Range"].startswith(f"bytes {start}-"):
                    raise InputError(f"{self._address} changed while it was read. Run again once it is complete.")
                return bytes(response.read())[: stop - start]

        return _patiently(attempt)

    def _describe(self) -> dict[str, Any]:
        # A URL that is signed for GET is refused for HEAD, and only an answer shows whether ranges work.
        with self._get("bytes=0-0") as response:
            headers = response.headers
            if headers.get_content_type() == "text/html" and urlsplit(response.url).path.endswith("/"):
                return {"type": "directory", "size": 0, "ranges": False}
            whole = re.search(r"/(\d+)$", headers.get("Content-Range", "")) if response.status == 206 else None
            size = int(whole[1]) if whole else response.length if response.status == 200 else None
            is_packed = self._is_packed(response)
        marks = {"ETag": headers["ETag"], "mtime": headers["Last-Modified"]}
        found = {"type": "file", "size": None if is_packed else size, "ranges": bool(whole) and not is_packed}
        return found | {name: value for name, value in marks.items() if value}

    def _holds_zarr(self) -> bool:
        if "?" in self._address.url:
            return False
        for mark in ZARR_MARKS:
            with contextlib.suppress(FileNotFoundError, PermissionError):
                WebFile(f"{self._address.url.rstrip('/')}/{mark}")._describe()
                return True
        return False

    def _is_packed(self, response: Any) -> bool:
        """Some servers compress what they send although they were asked not to."""
        return response.headers["Content-Encoding"] == "gzip" and not str(self._address).lower().endswith(".gz")

    def _copy_path(self) -> str:
        with _COPIES_LOCK:
            self._copy = self._copy or _COPIES.setdefault(self._token, _Copy())
            if self._is_visitor and self._copy not in _RECENT_COPIES:
                _RECENT_COPIES.append(self._copy)
        with self._copy.lock:
            if not self._copy.path:
                self._copy.path = _patiently(self._download)
                weakref.finalize(self._copy, os.remove, self._copy.path)
            return self._copy.path

    def _download(self) -> str:
        descriptor, path = tempfile.mkstemp(prefix="mfpipe-")
        try:
            with open(descriptor, "wb") as file, self._get(None) as response:
                body = gzip.GzipFile(fileobj=response) if self._is_packed(response) else response
                shutil.copyfileobj(body, file, BUFFER_BYTES)
                if response.length:  # Reading in pieces does not notice that the body stopped short.
                    raise ConnectionError(f"the connection closed with {response.length:,} bytes to come")
        except BaseException:
            os.remove(path)
            raise
        return path

    @cached_property
    def _opener(self) -> urllib.request.OpenerDirector:
        return urllib.request.build_opener(_Login(self._address.escaped_url))

    @contextlib.contextmanager
    def _get(self, span: str | None) -> Iterator[Any]:
        parts = urlsplit(self._address.escaped_url)
        # What is already escaped stays as it is, since a signature covers the very characters.
        path, query = (quote(part, safe="%/:=&?~+!$,;'@()*[]") for part in (parts.path, parts.query))
        url = parts._replace(netloc=parts.netloc.rpartition("@")[2], path=path, query=query, fragment="").geturl()
        headers = {"User-Agent": f"mfpipe/{__version__}"} | ({"Range": span} if span else {})
        try:
            with self._answer(urllib.request.Request(url, headers=headers)) as response:
                yield response
        except http.client.InvalidURL:
            raise InputError(f"{self._address} is not a valid URL. Check its host and port.") from None
        except http.client.HTTPException as error:
            raise ConnectionError(f"the answer was cut short or garbled ({type(error).__name__})") from None

    def _answer(self, request: urllib.request.Request) -> Any:
        try:
            return self._opener.open(request, timeout=TIMEOUT_SECONDS)
        except urllib.error.HTTPError as error:
            if error.code == 416:  # The range starts past the end, as any range of an empty file does.
                return error
            error.close()
            raise self._refusal(error.code) from None
        except urllib.error.URLError as error:
            if isinstance(error.reason, ssl.SSLCertVerificationError):
                raise InputError(
                    f"The certificate of {self._address} is not trusted ({error.reason.verify_message}). "
                    "If your own authority signed it, name that authority's file in SSL_CERT_FILE."
                ) from None
            raise ConnectionError(str(error.reason)) from None

    def _refusal(self, status: int) -> Exception:
        if status in (401, 403):
            return PermissionError(f"HTTP {status}")
        if status in (404, 410):
            return FileNotFoundError(f"HTTP {status}")
        if status >= 500 or status in (408, 429):
            return ConnectionError(f"the server answered with HTTP {status}")
        return InputError(f"{self._address} cannot be read: the server answered with HTTP {status}. Check the URL.")


class _Login(urllib.request.BaseHandler):
    """Send a URL's user name and password to its own server, and to no other that a redirect names."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self._userinfo, _, host = parts.netloc.rpartition("@")
        self._origin = parts.scheme, host

    def http_request(self, request: urllib.request.Request) -> urllib.request.Request:
        if self._userinfo and urlsplit(request.full_url)[:2] == self._origin:
            user, _, password = self._userinfo.partition(":")
            login = base64.b64encode(f"{unquote(user)}:{unquote(password)}".encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {login}")
        return request

    https_request = http_request


class _Ranges(io.RawIOBase):
    def __init__(self, file: WebFile, size: int) -> None:
        self._file, self._size, self._position = file, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        self._position = max(position, 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        content = self._next(len(target))
        target[: len(content)] = content
        return len(content)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._next(self._size), b""))

    def _next(self, count: int) -> bytes:
        stop = min(self._position + count, self._size)
        content = self._file.read(self._position, stop) if stop > self._position else b""
        self._position += len(content)
        return content


class _Copy:
    """A download, which is removed when nothing holds it any more."""

    def __init__(self) -> None:
        self.lock, self.path = threading.Lock(), ""


_COPIES: weakref.WeakValueDictionary[str, _Copy] = weakref.WeakValueDictionary()
_COPIES_LOCK = threading.Lock()
# On a worker, a `WebFile` lives for one task only, and the next task is likely to want the same file.
_RECENT_COPIES: collections.deque[_Copy] = collections.deque(maxlen=8)


def _patiently[T](attempt: Callable[[], T]) -> T:
    for pause in PAUSES:
        with contextlib.suppress(ConnectionError, TimeoutError):
            return attempt()
        time.sleep(pause)
    return attempt()
