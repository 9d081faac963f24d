"""One module for each method, which defines its `METHOD`. The names are listed in `settings.MethodName`."""

import importlib

from mfpipe.errors import InputError
from mfpipe.methods.method import Method

NEURAL_LIBRARIES = ("torch", "zuko")


def find_method(name: str) -> Method:
    try:
        method: Method = importlib.import_module(f"mfpipe.methods.{name.replace('-', '_')}").METHOD
    except ModuleNotFoundError as error:
        if error.name not in NEURAL_LIBRARIES:
            raise
        raise InputError(f'--method {name} needs {error.name}. Install it with: pip install "mfpipe[neural]"') from None
    return method


def can_run(name: str) -> bool:
    """For asking a worker."""
    return bool(find_method(name))
