import errno
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mfpipe import MfpipeError
from mfpipe.store import Store
from mfpipe.store.lease import Lease


@pytest.fixture
def files():
    return Store.at("store").files


def test_one_of_many_contenders_wins_until_it_releases(files):
    leases = [Lease(files) for _ in range(8)]
    won = list(ThreadPoolExecutor(8).map(Lease.try_acquire, leases))
    assert sum(won) == 1
    leases[won.index(True)].release()
    assert Lease(files).holder() is None


def test_a_dead_local_holder_is_replaced_at_once(files):
    holder = "from mfpipe.store import Store, lease; assert lease.Lease(Store.at('store').files).try_acquire()"
    subprocess.run([sys.executable, "-c", holder], check=True)
    lease = Lease(files)
    assert lease.try_acquire()
    lease.release()


def test_a_remote_holder_counts_until_its_term_ends(files):
    stalled = Lease(files)
    assert stalled.try_acquire()
    for seconds_left, free in ((60, False), (-1, True)):
        files.save("leases/1.json", {"expires": time.time() + seconds_left, "machine": ["far", None], "pid": 1})
        assert Lease(files).try_acquire() == free
    with pytest.raises(MfpipeError, match="took over"):
        stalled.confirm()


@pytest.mark.parametrize("code", [errno.EPERM, errno.ENOTSUP, errno.ENOSYS])
def test_one_contender_wins_on_a_file_system_without_hard_links(files, monkeypatch, code):
    def link(*_):
        raise OSError(code, os.strerror(code))

    def slow_replace(source, target, replace=os.replace):
        time.sleep(0.05)
        replace(source, target)

    def contend(number):
        time.sleep(0.01 * number)
        return leases[number].try_acquire()

    monkeypatch.setattr(os, "link", link)
    monkeypatch.setattr(os, "replace", slow_replace)
    leases = [Lease(files) for _ in range(8)]
    won = list(ThreadPoolExecutor(8).map(contend, range(8)))
    assert sum(won) == 1
    leases[won.index(True)].confirm()
    leases[won.index(True)].release()
    assert Lease(files).holder() is None


def test_a_lease_that_stays_empty_is_passed_over(files, monkeypatch):
    monkeypatch.setattr("mfpipe.store.lease.CLAIM_SECONDS", 0.1)
    Path("store/leases").mkdir(parents=True)
    Path("store/leases/1.json").touch()
    lease = Lease(files)
    assert lease.try_acquire()
    lease.release()
