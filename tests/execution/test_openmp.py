"""The precautions against two copies of OpenMP, which apply only where the platform is said to be macOS."""

import os
import runpy
import sys

import pytest
from threadpoolctl import ThreadpoolController

import mfpipe
from mfpipe.execution import threads


@pytest.mark.parametrize(
    ("platform", "given", "expected"), [("darwin", None, "TRUE"), ("darwin", "FALSE", "FALSE"), ("linux", None, None)]
)
def test_a_second_copy_is_allowed_only_on_macos(platform, given, expected, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", {"KMP_DUPLICATE_LIB_OK": given} if given else {})
        patch.setattr(sys, "platform", platform)
        runpy.run_path(mfpipe.__file__)
        assert os.environ.get("KMP_DUPLICATE_LIB_OK") == expected


def test_on_macos_a_task_holds_every_copy_to_one_thread(monkeypatch):
    openmp = ThreadpoolController().select(user_api="openmp")
    with threads.single_threaded():  # Find the other libraries while the platform is still the true one.
        pass
    monkeypatch.setattr(threads, "_openmp_runtimes", lambda with_torch: openmp.lib_controllers)
    with openmp.limit(limits=2), monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        with threads.single_threaded():
            assert {each.get_num_threads() for each in openmp.lib_controllers} == {1}
        assert {each.get_num_threads() for each in openmp.lib_controllers} == {2}
