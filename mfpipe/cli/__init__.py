"""The command line. Commands import the numerical libraries only once they run."""

import atexit
import errno
import gc
import os
import sys

from cyclopts import CycloptsError

from mfpipe.addresses import Address
from mfpipe.cli.commands import app
from mfpipe.cli.terminal import guard_stderr, tell
from mfpipe.errors import MfpipeError


def main() -> None:
    # Imports make many objects and no garbage. Looking through them, now and at exit, is a fifth of a short run.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    guard_stderr()
    if sys.platform == "darwin":
        # The copies of OpenMP in FAISS and PyTorch may crash if they start threads, even outside a task.
        os.environ.setdefault("OMP_NUM_THREADS", "1")
    try:
        app(sys.argv[1:], exit_on_error=False, print_error=False)
    except CycloptsError as error:
        _fail(_without_credentials(str(error)), 2)
    except MfpipeError as error:
        _fail(str(error), error.exit_code)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        _fail(f"{error}. {'Free some space, then run' if full else 'Run'} the same command again: it will resume.", 1)
    except KeyboardInterrupt:
        _fail("Interrupted. Run the same command again: it will resume.", 130)


def _without_credentials(message: str) -> str:
    """The parser quotes the arguments that it cannot place."""
    for argument in sys.argv[1:]:
        value = argument.partition("=")[2] if argument.startswith("--") else argument
        message = Address(value).scrub(message)
    return message


def _fail(message: str, code: int) -> None:
    tell(f"mfpipe: {message}")
    if code == 130:
        os._exit(code)  # Do not wait for the tasks in flight. Their blocks count only once they have receipts.
    sys.exit(code)
