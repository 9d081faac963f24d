import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

import mfpipe
from tests.helpers import cli, cli_json, command, embed


@pytest.mark.slow
def test_run_writes_what_python_returns_and_status_lists_it(roll, roll_file):
    summary = cli_json("run", roll_file, "-o", "out.npy", "--n-neighbors", 10)
    assert (summary["n_rows"], summary["recall"]) == (3000, 1)
    assert {stage["status"] for stage in summary["stages"]} == {"computed"}
    np.testing.assert_array_equal(np.load("out.npy"), embed(roll[0], n_neighbors=10))
    for _ in range(2):
        assert cli("run", roll_file, "-o", "out.zarr", "--n-neighbors", 10).returncode == 0
    np.testing.assert_array_equal(zarr.open("out.zarr", mode="r")[:], np.load("out.npy"))
    assert "isomap: isomap, 3,000 rows by 2" in cli("status").stdout


@pytest.mark.slow
def test_the_command_line_overrides_a_config_file(roll_file):
    Path("job.toml").write_text('source = "roll.npy"\noutput = "out.npy"\nmethod = "lle"\nn_components = 1\n')
    assert cli_json("run", "--config", "job.toml", "--n-components", 3)["method"] == "lle"
    assert np.load("out.npy").shape == (3000, 3)


@pytest.mark.slow
def test_the_demo_unrolls_and_draws():
    found = cli_json("demo", "--rows", 5000)
    assert found["r_squared"] > 0.99
    assert Path(found["picture"]).read_bytes().startswith(b"\x89PNG")


def test_help_imports_no_numerical_library():
    script = "import sys, mfpipe.cli; assert not {'numpy', 'prefect', 'dask'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
def test_a_terminal_gets_bars_and_a_pipe_gets_lines(roll_file):
    assert "\x1b" not in cli("run", roll_file, "--store", "piped").stderr
    ours, theirs = os.openpty()
    with subprocess.Popen(command("run", roll_file), stderr=theirs, env=os.environ | {"TERM": "xterm"}):
        shown = b""
        while b"result " not in shown:
            shown += os.read(ours, 65536)
    assert "━" in shown.decode(errors="ignore")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.npy", "missing.npy does not exist"),
        ("short.npy", "short.npy is truncated"),
        ("flat.npy", "has shape (3000,)"),
        ("nan.npy", "nan.npy: row 2,048, column 1 is NaN or empty (2 such rows). Fix them, or pass --invalid skip"),
        ("few.npy", "5 usable rows, too few for 12 neighbours"),
        ("roll.npy --n-neighbors 0", "--n-neighbors cannot be '0'"),
        ("roll.npy --n-landmarks some", "--n-landmarks cannot be 'some'"),
        ("roll.npy --n-landmarks 2", "--n-landmarks 3 or more"),
        ("roll.npy --reg 0.1", "--reg has no effect on --method isomap"),
        ("roll.npy --n-neighbours 5", "--n-neighbors"),
        ("roll.npy -o roll.npy", "would change"),
        ("roll.npy -o out.xyz", "End its name with"),
        ("roll.npy -o mine.zarr", "a folder that mfpipe did not write"),
        ("roll.npy --store mine.zarr", "is not an mfpipe store"),
        ("", "Give an INPUT"),
    ],
)
def test_bad_input_exits_with_2_and_harms_nothing(arguments, message, roll, roll_file):
    earlier = mfpipe.embed(roll[0][:300], store="mfpipe.zarr").embedding[:]
    bad = roll[0].copy()
    bad[2048, 1], bad[2999, 0] = np.nan, np.inf
    for name, rows in {"flat": bad[:, 2], "nan": bad, "few": bad[:5]}.items():
        np.save(name, rows)
    Path("short.npy").write_bytes(roll_file.read_bytes()[:-1])
    Path("mine.zarr").mkdir()
    Path("mine.zarr/notes").touch()
    done = cli("run", *arguments.split(), "--replace")
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    np.testing.assert_array_equal(mfpipe.open().embedding[:], earlier)
    assert os.listdir("mine.zarr") == ["notes"]


@pytest.mark.slow
def test_a_fits_config_file_serves_the_commands_that_follow(roll_file):
    Path("job.toml").write_text(
        'source = "roll.npy"\nstore = "s"\noutput = "out.npy"\nmethod = "pca"\ncron = "0 2 * * *"\n'
    )
    mfpipe.embed(roll_file, store="s", method="classical-mds")
    cli_json("run", "--config", "job.toml")
    assert cli_json("evaluate", "--config", "job.toml")["name"] == "pca"
    assert len(cli_json("status", "--config", "job.toml")["results"]) == 2
    assert "with -o" in cli("transform", roll_file, "--config", "job.toml").stderr


def test_labels_are_checked_at_once_kept_and_never_overwritten(roll, roll_file):
    np.save("labels.npy", roll[1][:, 0] > 50)
    with pytest.raises(mfpipe.InputError, match="would change labels"):
        mfpipe.embed(roll_file, labels="labels.npy", output="labels.npy")
    with pytest.raises(mfpipe.InputError, match="is no file"):
        mfpipe.embed(roll_file, labels="lables.npy")
    mfpipe.embed(roll_file, labels="labels.npy")
    os.remove(roll_file), os.remove("labels.npy")
    assert mfpipe.open().evaluate()["knn_accuracy"] > 0.98


@pytest.mark.slow
def test_escape_codes_in_users_text_never_reach_the_terminal(roll):
    codes = "\x1b]0;title\x07\x1b[2J\x9b1m"
    frame = pd.DataFrame(roll[0][:100], columns=[f"a{codes}", "b", "c"]).assign(**{f"text{codes}": "x"})
    frame.to_parquet(f"x{codes}.parquet")
    shown = [
        cli("run", f"x{codes}.parquet", "--method", "pca", "-o", f"out{codes}.npy"),
        cli("run", f"missing{codes}.npy"),
        cli("run", f"--unknown{codes}"),
    ]
    assert [done.returncode for done in shown] == [0, 2, 2]
    assert r"a\x1b]0;title\x07\x1b[2J\x9b1m, b, c" in shown[0].stdout
    assert not set("\x1b\x07\x9b") & set("".join(done.stdout + done.stderr for done in shown))
