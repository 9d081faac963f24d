"""The command line. Commands import the numerical libraries only once they run."""

import atexit
import errno
import gc
import os
import sys

from cyclopts import CycloptsError

from mfpipe.cli.commands import app
from mfpipe.errors import MfpipeError


def main() -> None:
    # Imports make many objects and no garbage. Looking through them, now and at exit, is a fifth of a short run.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        app(exit_on_error=False)
    except CycloptsError:
        sys.exit(2)
    except MfpipeError as error:
        _fail(str(error), error.exit_code)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        _fail(f"{error}. {'Free some space, then run' if full else 'Run'} the same command again: it will resume.", 1)
    except KeyboardInterrupt:
        _fail("Interrupted. Run the same command again: it will resume.", 130)


def _fail(message: str, code: int) -> None:
    print(f"mfpipe: {message}", file=sys.stderr, flush=True)
    if code == 130:
        os._exit(code)  # Do not wait for the tasks in flight. Their blocks count only once they have receipts.
    sys.exit(code)
