"""Run benchmarks by name, and print rows of Markdown tables. Run nothing else meanwhile."""

import argparse
import compileall
import importlib
import tempfile
from pathlib import Path

import mfpipe
from benchmarks.harness import Bench

MODULES = """analysis cells faiss_steps fits floors interfaces judging layouts learned parts pictures placing readers
scale search truth wide"""
BENCHMARKS = {
    benchmark.__name__: benchmark
    for module in MODULES.split()
    for benchmark in importlib.import_module(f"benchmarks.{module}").BENCHMARKS
}

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="+", choices=BENCHMARKS)
parser.add_argument("--scratch", type=Path, help="Keep the inputs in this folder. Default: a temporary one.")
arguments = parser.parse_args()

compileall.compile_dir(Path(mfpipe.__file__).parent, quiet=1)
with tempfile.TemporaryDirectory() as temporary:
    scratch = arguments.scratch or Path(temporary)
    scratch.mkdir(parents=True, exist_ok=True)
    for name in arguments.names:
        BENCHMARKS[name](Bench(scratch))
