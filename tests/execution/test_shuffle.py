from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mfpipe.execution import shuffle
from tests.jobs import scratch_job


@given(st.integers(1, 14), st.integers(1, 30), st.sampled_from([2, 3, 256]))
def test_every_row_reaches_its_target_in_order_with_or_without_relays(n_sources, n_targets, fan_in):
    targets = np.random.default_rng(0).integers(n_targets, size=(n_sources, 20))

    def send(source):
        return targets[source], {"number": np.arange(20) + 20 * source}

    with scratch_job() as job, mock.patch.object(shuffle, "FAN_IN", fan_in):
        shuffled = shuffle.shuffle(job, "route", n_sources, n_targets, send)
        for target in range(n_targets):
            np.testing.assert_array_equal(shuffled.receive(target)["number"], np.flatnonzero(targets == target))
