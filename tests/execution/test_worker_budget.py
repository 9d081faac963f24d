"""What --memory means beside --scheduler."""

import pytest

from mfpipe.execution import cluster


@pytest.mark.parametrize(
    ("limit", "memory", "budget"),
    [(1000, None, 800), (1000, 500, 500), (1000, 900, 800), (0, 900, 900), (None, 900, 900), (None, None, 123)],
)
def test_the_budget_is_the_smaller_of_the_users_and_the_workers(limit, memory, budget, monkeypatch):
    monkeypatch.setattr(cluster, "default_memory", lambda: 123)
    assert cluster.worker_budget(limit, memory) == budget
