"""Which faults of a network or a server pass by themselves, and how long to wait for that."""

import time
from collections.abc import Callable

from mfpipe.errors import MfpipeError

PATIENCE_SECONDS = 60.0
FIRST_CONTACT_SECONDS = 25.0  # Less, since silence may then also mean a wrong address.
LONGEST_PAUSE = 5.0

# By name, since the libraries are optional. Few of these are an OSError, and botocore has a ConnectionError of its own.
_LOST_CONNECTION = {
    "ConnectionError",
    "TimeoutError",
    "HTTPClientError",
    "IncompleteReadError",
    "ResponseParserError",
    "ClientConnectionError",
    "ClientPayloadError",
}
_BUSY_STATUSES = (408, 409, 429, 500, 502, 503, 504)  # S3 answers 409 to a conditional write that raced with another.


class OutageError(MfpipeError, ConnectionError):
    """A fault that should have passed outlasted our patience."""


class Patience:
    """Pauses of growing length during one outage, which begins with the first of them."""

    def __init__(self, seconds: float | None = None, least_tries: int = 0) -> None:
        self._seconds = PATIENCE_SECONDS if seconds is None else seconds
        self._least_tries = least_tries
        self._tries, self._deadline = 0, 0.0

    def wait(self) -> bool:
        """Pause before another try, or return False if it is time to give up."""
        if not self._tries:
            self._deadline = time.monotonic() + self._seconds
        if time.monotonic() >= self._deadline and self._tries >= self._least_tries:
            return False
        time.sleep(min(0.25 * 2**self._tries, LONGEST_PAUSE))
        self._tries += 1
        return True


def patiently[T](request: Callable[[], T], seconds: float | None = None) -> T:
    """Repeat a request for as long as its faults may pass. It must be safe to repeat."""
    patience = Patience(seconds)
    while True:
        try:
            return request()
        except Exception as error:
            if not is_passing(error) or not patience.wait():
                raise


def is_passing(error: BaseException) -> bool:
    """Whether the connection was lost or the server was busy, as opposed to a refusal or a fault of ours."""
    if isinstance(error, MfpipeError | PermissionError | FileNotFoundError | FileExistsError | BrokenPipeError):
        return False
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return False
    if any(kind.__name__ in _LOST_CONNECTION for kind in type(error).__mro__):
        return True
    if status := http_status(error):
        return status in _BUSY_STATUSES or "(IncompleteBody)" in str(error.__cause__)
    return False


def http_status(error: BaseException) -> int | None:
    """The server's answer behind an error. s3fs turns botocore's errors into OSErrors that do not all tell it."""
    for each in (error, error.__cause__):
        if isinstance(response := getattr(each, "response", None), dict):
            return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        if isinstance(status := getattr(each, "status", None), int):
            return status
    return None
