import os

import numpy as np
import pytest
from hypothesis import settings

from mfpipe.datasets import swiss_roll

pytest_plugins = ["tests.servers"]

os.environ["DO_NOT_TRACK"] = "1"
os.environ["PREFECT_SERVER_ANALYTICS_ENABLED"] = "false"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def roll():
    """3,000 rows and their true coordinates. Read-only, so that any write to an input fails."""
    rows, truth = swiss_roll(3000)
    rows.flags.writeable = False
    return rows, truth


@pytest.fixture
def roll_file(roll, tmp_path):
    np.save(tmp_path / "roll.npy", roll[0])
    return tmp_path / "roll.npy"
