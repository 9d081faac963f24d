"""A stage gets the upstream stages that it names, and a wrong name fails before anything is computed."""

import dataclasses

import pytest

from mfpipe.execution import Cost, Monitor, stage
from mfpipe.pipeline.runner import running
from mfpipe.settings import Settings
from mfpipe.store import Checkpoint, Store

free = stage(version=1, cost=lambda size: Cost())


@free
def first(job):
    return {"value": 1}


@free
def needs_first(job, first: Checkpoint):
    return {"value": first["value"] + 1}


@free
def can_do_without_first(job, first: Checkpoint | None):
    return {"had_first": first is not None}


@free
def misspelt(job, frist: Checkpoint):
    return {}


@free
def misspelt_and_optional(job, frist: Checkpoint | None):
    return {}


@free
def needs_the_fit(job, fit: Checkpoint):
    return {"value": fit["value"]}


@free
def needs_a_value(job, greeting: str):
    return {"value": greeting}


@pytest.fixture
def runner(tmp_path):
    with running(Store.at(str(tmp_path / "store.zarr")), Settings.parse({"workers": 1}), Monitor()) as runner:
        runner.shape = {"n_rows": 100, "n_columns": 3, "row_width": 3, "dtype": "float32"}
        yield runner


def test_a_stage_gets_the_checkpoint_that_it_names(runner):
    runner.walk([first, needs_first])
    assert runner.checkpoints["needs_first"]["value"] == 2


@pytest.mark.parametrize("wrong", [misspelt, misspelt_and_optional], ids=lambda each: each.name)
def test_a_misspelt_stage_fails_before_any_stage_runs(runner, wrong):
    with pytest.raises(LookupError, match=rf"'{wrong.name}' needs 'frist', which is the name of no stage.*first"):
        runner.walk([first, wrong])
    assert not runner.store.checkpoints()


@pytest.mark.parametrize("stages", [[needs_first], [needs_first, first]], ids=["never", "later"])
def test_a_required_stage_must_run_earlier(runner, stages):
    with pytest.raises(LookupError, match="needs 'first', which has not run before it"):
        runner.walk(stages)


def test_an_optional_stage_is_none_until_it_has_run(runner):
    assert not runner.run(can_do_without_first)["had_first"]
    runner.run(first)
    assert runner.run(can_do_without_first)["had_first"]


def test_fit_names_the_last_stage_of_a_method(runner):
    with pytest.raises(LookupError, match="needs 'fit'"):
        runner.walk([first, needs_the_fit])
    runner.walk([dataclasses.replace(first, fits=True), needs_the_fit])
    assert runner.checkpoints["needs_the_fit"]["value"] == 1


def test_a_value_must_be_in_the_context(runner):
    with pytest.raises(LookupError, match="needs 'greeting'"):
        runner.run(needs_a_value)
    runner.context["greeting"] = "hello"
    assert runner.run(needs_a_value)["value"] == "hello"


def test_more_options_are_passed_and_enter_the_key(runner):
    @stage(version=1, cost=lambda size: Cost(), more_options=("alpha",))
    def shared(job, *, seed, **own_options):
        return own_options

    for alpha in (0.25, 0.75):
        runner.options["alpha"] = alpha
        assert runner.run(shared)["alpha"] == alpha
