"""Keep the escape codes in users' text, such as column names, ids and file names, from acting on the terminal."""

import re
import sys
from typing import Any, TextIO

# Control characters but tab and newline, the overrides of text direction, and the undecodable bytes of a file's name.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def printable(text: str) -> str:
    """`text` with each character that a terminal would obey spelled out, as Python spells it."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def tell(message: str) -> None:
    """Print on stderr."""
    print(printable(message), file=sys.stderr, flush=True)


def guard_stderr() -> None:
    """Libraries print users' text too: in warnings, in Prefect's log, and in tracebacks."""
    sys.stderr = _Guarded(bare_stderr())


def bare_stderr() -> TextIO:
    """For progress bars, which are drawn with escape codes."""
    return sys.stderr.stream if isinstance(sys.stderr, _Guarded) else sys.stderr


class _Guarded:
    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    def isatty(self) -> bool:
        return False

    def write(self, text: str) -> int:
        # With FORCE_COLOR set, libraries use colours even on what is no terminal.
        self.stream.write(printable(_COLOUR.sub("", text)))
        return len(text)
