"""Kernels in a scratch package, each time in a new process."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

FILES = {
    "kernel.py": """
from mfpipe.kernels.jit import compiled
from toy.deep import numbers
from toy.deep.helper import scaled

@compiled
def kernel(x):
    return scaled(x) + numbers.OFFSET

def report():
    print(kernel(1), "loaded" if kernel.stats.cache_hits else "compiled")
""",
    "deep/helper.py": """
from mfpipe.kernels.jit import inlined
from toy.deep.numbers import FACTOR

@inlined
def scaled(x):
    return FACTOR * x
""",
    "deep/numbers.py": "FACTOR = 2\nOFFSET = 100\nUNUSED = 7\n",
}
# Permissions do not stop root, so the calls with which Numba writes are made to fail.
READ_ONLY = """
import os, tempfile
def refuse(*_, **__):
    raise PermissionError(13, "Read-only")
os.makedirs = os.replace = tempfile.TemporaryFile = refuse
"""


@pytest.fixture(autouse=True)
def package(in_scratch_folder):
    Path("toy/deep").mkdir(parents=True)
    for name, text in FILES.items():
        Path("toy", name).write_text(text)


def run(prelude=""):
    env = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    command = [sys.executable, "-B", "-c", f"{prelude}\nfrom toy.kernel import report; report()"]
    return subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def edit(name, old, new):
    path = Path("toy/deep", name)
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.slow
def test_a_kernel_is_compiled_again_only_when_something_that_it_uses_changes():
    assert run() == "102 compiled"
    edit("numbers.py", "UNUSED = 7", "UNUSED = 8")
    assert run() == "102 loaded"
    edit("helper.py", "FACTOR * x", "FACTOR + x")
    assert run() == "103 compiled"
    edit("numbers.py", "FACTOR = 2", "FACTOR = 4")
    assert run() == "105 compiled"
    edit("numbers.py", "OFFSET = 100", "OFFSET = 200")
    assert run() == "205 compiled"


@pytest.mark.slow
def test_where_nothing_is_writable_a_kernel_is_loaded_or_else_compiled():
    run()
    assert run(READ_ONLY) == "102 loaded"
    shutil.rmtree("toy/__pycache__")
    assert run(READ_ONLY) == "102 compiled"


@pytest.mark.slow
def test_a_damaged_cache_is_replaced():
    run()
    (index,) = Path("toy").rglob("*.nbi")
    index.write_bytes(b"")
    assert [run(), run()] == ["102 compiled", "102 loaded"]
