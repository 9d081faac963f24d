"""What `help`, `dir`, editors and docs/api.md show."""

import doctest
import inspect
import pydoc
import subprocess
import sys

import pytest

import mfpipe
from docs import make_api
from mfpipe import settings

DOCUMENTED = make_api.documented()


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("mfpipe.embed", settings.Settings),
        ("mfpipe.graph", settings.GraphOptions),
        ("mfpipe.dimension", settings.GraphOptions),
        ("mfpipe.compare", settings.CompareOptions),
        ("Result.transform", settings.InputOptions),
        ("Result.evaluate", settings.ScoreOptions),
    ],
)
def test_signatures_list_every_option(name, model):
    assert set(model.model_fields) <= set(inspect.signature(DOCUMENTED[name]).parameters)


@pytest.mark.parametrize("name", [name for name in DOCUMENTED if name != "mfpipe.Result"])
def test_every_parameter_is_described(name):
    _, sections = make_api.sections(inspect.getdoc(DOCUMENTED[name]))
    listed = [text for heading, text in sections.items() if heading.endswith("Parameters")]
    described = {each for text in listed for names, _, _ in make_api.entries(text) for each in names.split(", ")}
    assert described == set(inspect.signature(DOCUMENTED[name]).parameters) - {"self"}


def test_help_shows_the_options_of_methods():
    assert "score_neighbors : int, default 12" in pydoc.render_doc(mfpipe.Result)


def run_example(name, names):
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(DOCUMENTED[name]), names, name, None, 0)
    outcome = doctest.DocTestRunner(verbose=False).run(example, clear_globs=False)
    assert outcome.attempted
    assert not outcome.failed
    return example.globs


@pytest.fixture(scope="module")
def after_results_example():
    return run_example("mfpipe.Result", {"mfpipe": mfpipe})


SLOW_EXAMPLES = ("Result.explore", "Result.log_density", "Result.sample", "Result.report", "mfpipe.compare")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] if name in SLOW_EXAMPLES else []) for name in DOCUMENTED]
)
def test_the_example_runs(name, after_results_example):
    run_example(name, after_results_example if name.startswith("Result.") else {"mfpipe": mfpipe})


def test_the_generated_files_are_current():
    assert make_api.KEYWORDS.read_text(encoding="utf-8") == make_api.keywords(), "Run python docs/make_api.py"
    assert make_api.REFERENCE.read_text(encoding="utf-8") == make_api.reference(), "Run python docs/make_api.py"


def test_dir_lists_the_lazy_names_without_importing_them():
    program = """
import sys, mfpipe.cli
assert {*mfpipe.__all__, "datasets", "flows"} <= set(dir(mfpipe))
assert not {"numpy", "scipy", "sklearn", "numba", "faiss"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
