"""One module for each method, which defines its `METHOD`. The names are listed in `settings.MethodName`."""

import importlib

from mfpipe.methods.method import Method


def find_method(name: str) -> Method:
    method: Method = importlib.import_module(f"mfpipe.methods.{name.replace('-', '_')}").METHOD
    return method
