import os
import re
from pathlib import Path

import numpy as np
import pytest

import mfpipe
from benchmarks.harness import measure
from mfpipe.datasets import r_squared, swiss_roll
from mfpipe.execution import machine
from tests.helpers import cli, cli_json, command, embed, statuses

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("method", ["isomap", "lle"])
def test_the_memory_that_a_refusal_names_is_enough_and_is_kept_to(method):
    rows = swiss_roll(120_000, 48)[0]
    np.save("roll.npy", rows)
    expected = embed(rows, method=method)
    arguments = ("roll.npy", "--method", method, "--workers", 8)
    refused = cli("run", *arguments, "--memory", "200MiB")
    assert refused.returncode == 2
    assert "computed" not in refused.stderr
    enough = int(re.search(r"--memory (\d+)MiB", refused.stderr)[1])
    planned = cli_json("plan", *arguments, "--memory", f"{enough}MiB")["peak_memory_bytes"]
    first_run = {"NUMBA_CACHE_DIR": "nothing-compiled"} if method == "lle" else {}  # It compiles the most.
    run = command("run", *arguments, "--memory", f"{enough}MiB", "-o", "out.npy")
    peak = measure(run, os.environ | first_run).peak_bytes
    assert peak <= planned <= enough * 2**20
    # So little memory splits the eigensolve, which changes its rounding.
    np.testing.assert_allclose(np.load("out.npy"), expected, rtol=0, atol=1e-3 * expected.std() * (method == "lle"))


def test_a_job_far_too_large_is_refused_unread_with_a_sample_that_fits():
    np.lib.format.open_memmap("huge.npy", "w+", np.float32, (50_000_000, 8))  # A sparse file, of no real size.
    options = "huge.npy", "--memory", "1GiB", "--method", "umap"
    refused = cli("run", *options)
    assert refused.returncode == 2
    fit_rows = re.search(r"--fit-rows (\d+)", refused.stderr)[1]
    assert cli_json("plan", *options, "--fit-rows", fit_rows, "--store", "new")["fits"]
    os.remove("huge.npy")


@pytest.mark.parametrize(("method", "stage", "rows"), [("isomap", "geodesics", 10**7), ("lle", "eigensolve", 400_000)])
def test_plan_chooses_the_path_by_the_budget(method, stage, rows):
    np.lib.format.open_memmap("large.npy", "w+", np.float32, (rows, 3))
    for memory, in_parts in (("1GiB", True), ("16GiB", False)):
        planned = cli_json("plan", "large.npy", "--method", method, "--memory", memory, "--n-neighbors", 15)
        assert planned["fits"]
        assert ["parts" in each["path"] for each in planned["stages"] if each["name"] == stage] == [in_parts]


def test_plan_writes_nothing_and_foretells_the_run(roll_file):
    def listing():
        return {path: path.stat().st_mtime_ns for path in Path().rglob("*")}

    for options in ((), ("--n-components", 3), ("--n-components", 3)):
        before, planned = listing(), cli_json("plan", roll_file, *options)
        assert listing() == before
        assert statuses(planned) == statuses(cli_json("run", roll_file, *options))
    assert "--n-neighbors was 12" in cli("plan", roll_file, "--n-neighbors", 9).stdout


@pytest.mark.parametrize("method", ["isomap", "lle"])
def test_rows_outside_the_sample_are_placed_as_well_as_those_in_it(method):
    rows, truth = swiss_roll(40_000, 20)
    rows[[3, 39_000]], rows[20_000:20_100] = np.nan, rows[100:200]
    result = mfpipe.embed(rows, method=method, fit_rows=10_000, invalid="skip")
    found, valid = result.embedding[:], np.isfinite(rows[:, 0])
    assert result.summary["n_fitted"] == 10_000
    np.testing.assert_array_equal(np.isfinite(found[:, 0]), valid)
    np.testing.assert_allclose(found[20_000:20_100], found[100:200], atol=1e-9)
    assert r_squared(found[valid], truth[valid]) > 0.98


def test_the_default_budget_respects_slurm_and_control_groups(monkeypatch, tmp_path):
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "100")
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    assert machine.default_memory() == 320 * 2**20
    Path("job/step").mkdir(parents=True)
    for name, content in {"cgroup": "0::/job/step", "job/memory.max": "12345", "job/step/memory.max": "max"}.items():
        Path(name).write_text(content)
    assert list(machine._container_limits(Path("cgroup"), tmp_path)) == [12345]
