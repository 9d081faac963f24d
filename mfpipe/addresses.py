"""A path or URL, parsed once, whose printed form holds no credentials."""

import os
import re
from dataclasses import dataclass
from urllib.parse import quote, unquote

# fsspec chains URLs with "::", as in zip://rows.npy::s3://bucket/all.zip.
_CHAIN = re.compile(r"::(?=(?:\w+::)*[\w+.-]+://)")
_HOST = re.compile(r"(\[[\w:.%]+\]|[\w.-]+)(:\d{1,5})?(?=[/?#]|$)")
_SURE_HOST = re.compile(r"(\[[\w:.%]+\]|localhost|\d+(\.\d+){3}|([\w-]+\.)+[A-Za-z][\w-]*)(:\d{1,5})?(?=[/?#]|$)")
_AZURE_CONTAINER = re.compile(r"[a-z0-9$-]+@[\w.-]+\.(core\.windows\.net|fabric\.microsoft\.com)(?=[/?]|$)")
_SCHEDULER_WITHOUT_SCHEME = re.compile(r"[^/:]+:.+@[\w.-]+:\d{1,5}|[^/]+@[\w.-]+:\d{1,5}|[\w.-]+:\d{1,5}/?\?.+")
# Outside HTTP, a "?" may also be the wildcard of a glob.
_QUERY = re.compile(r"\?[^?\s]*=.*|(?<=[^/])\?[^/.?\s]{8,}$", re.DOTALL)
_WEB_QUERY = re.compile(r"[?#].*", re.DOTALL)
_WEB_SCHEMES = ("http", "https")
_SERVER_SCHEMES = (*_WEB_SCHEMES, "ftp", "sftp", "ssh", "smb", "webdav", "tcp", "tls", "ws", "wss")
_SHORTEST_SECRET = 3  # Blanking anything shorter would garble a message, and hide nothing.


class Address:
    """Where something lives. `str` and `repr` leave out any user name, password and query, so they may be shown.

    Parameters
    ----------
    text : str, path or Address
        A path, a URL, a chain of fsspec URLs, or the `host:port` of a scheduler.

    Attributes
    ----------
    url : str
        The full text. It is for opening the address, and must not be shown or stored.

    Examples
    --------
    >>> str(Address("https://me:pass/word@example.org/rows.npy?signature=abc"))
    'https://example.org/rows.npy'
    """

    def __init__(self, text: str | os.PathLike[str] | Address) -> None:
        self.url: str = text.url if isinstance(text, Address) else os.fspath(text)
        self._links = [_parse(link) for link in _CHAIN.split(self.url)]

    def __str__(self) -> str:
        return "::".join(link.scheme + link.place for link in self._links)

    def __repr__(self) -> str:
        return f"Address({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Address) and self.url == other.url

    def __hash__(self) -> int:
        return hash(self.url)

    @property
    def has_credentials(self) -> bool:
        return str(self) != self.url

    @property
    def escaped_url(self) -> str:
        """`url`, with the characters of a password escaped that a library would take for the end of the host."""
        return "::".join(link.escaped() for link in self._links)

    def scrub(self, text: str) -> str:
        """`text`, such as a library's error, without this address's credentials, whole or in part."""
        if not self.has_credentials:
            return text
        safe = str(self)
        text = text.replace(self.url, safe).replace(self.escaped_url, safe)
        secrets = sorted({secret for link in self._links for secret in link.secrets()}, key=len, reverse=True)
        if not secrets:
            return text
        pattern = re.compile("|".join(map(re.escape, secrets)), re.IGNORECASE)
        return safe.join(pattern.sub("...", part) for part in text.split(safe))


@dataclass(frozen=True, repr=False)
class _Link:
    """One URL of a chain. The four parts, joined, give its text."""

    scheme: str  # With its "://".
    userinfo: str  # With its "@".
    place: str
    query: str  # With its "?".

    def escaped(self) -> str:
        is_web = self.scheme.lower().removesuffix("://") in _WEB_SCHEMES
        if not self.userinfo or not is_web:
            return self.scheme + self.userinfo + self.place + self.query
        return f"{self.scheme}{quote(self.userinfo[:-1], safe=':%')}@{self.place}{self.query}"

    def secrets(self) -> set[str]:
        """Libraries cut a URL at its punctuation, and escape or unescape it, before they quote it in an error."""
        userinfo, query = self.userinfo[:-1], self.query[1:]
        values = [pair.partition("=")[2] for pair in query.split("&")]
        parts = {userinfo, *userinfo.split(":", 1), *re.split(r"[:/@?#]", userinfo), query, *values}
        plain = parts | {unquote(part) for part in parts}
        forms = plain | {quote(part, safe=safe) for part in plain for safe in ("", "/")}
        return {form for form in forms if len(form) >= _SHORTEST_SECRET}


def _parse(link: str) -> _Link:
    scheme, separator, rest = link.partition("://")
    if not separator:
        if not _SCHEDULER_WITHOUT_SCHEME.fullmatch(link):
            return _Link("", "", link, "")
        scheme, rest = "", link
    kind = scheme.lower() or "tcp"
    start = _start_of_host(kind, rest)
    query = (_WEB_QUERY if kind in _WEB_SCHEMES else _QUERY).search(rest, start)
    end = query.start() if query else len(rest)
    return _Link(scheme + separator, rest[:start], rest[start:end], rest[end:])


def _start_of_host(scheme: str, rest: str) -> int:
    """Where the host begins in what follows "://". A password may hold "/" or "@" unescaped, and a path may hold "@".

    The host is the first thing that can only be a host. Failing that it follows the last "@", which hides the most.
    """
    authority = rest.partition("/")[0]
    if "@" not in rest or not authority or _SURE_HOST.match(rest) or _AZURE_CONTAINER.match(rest):
        return 0
    # A bucket's name is followed by a key, which may hold anything. On a server, "name/part:word@" is a login.
    before = rest.rpartition("@")[0] if scheme in _SERVER_SCHEMES else authority
    if "@" not in authority and ":" not in before:
        return 0
    starts = [found.end() for found in re.finditer("@", rest)]
    hosts = [start for start in starts if _HOST.match(rest, start)] or starts
    if _HOST.match(rest) and not any(_SURE_HOST.match(rest, start) and "/" in rest[start:] for start in starts):
        return 0  # As in http://server:8000/data@v2/rows.npy.
    outside_query = [start for start in hosts if not re.search(r"\?[^?]*=", rest[hosts[0] : start])]
    return next((start for start in outside_query if _SURE_HOST.match(rest, start)), outside_query[-1])
