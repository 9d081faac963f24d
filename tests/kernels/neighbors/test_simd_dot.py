"""Every variant of the SIMD inner product passes the tests against brute force of the kernels that use it.

The variant is fixed when `simd_dot` is imported, so each one is compiled and run in a process of its own.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from llvmlite.binding import get_host_cpu_features

AVX2 = ["avx2", "fma"]
AVX512 = [*AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl"]

# The processor's features, and the instruction and the registers with which that variant multiplies bytes.
VARIANTS = {
    "avx512-vnni": ([*AVX512, "avx512vnni"], {("vpdpbusd", "zmm")}),
    "avx512": (AVX512, {("vpmaddubsw", "zmm")}),
    "avx2-vnni": ([*AVX2, "avxvnni"], {("vpdpbusd", "ymm")}),
    "avx2": (AVX2, {("vpmaddubsw", "ymm")}),
    "float": ([], set()),
}

RUN_TESTS_AND_WRITE_ASSEMBLY = """
import sys
from pathlib import Path

import pytest

status = pytest.main([*sys.argv[1:], "-q", "-p", "no:cacheprovider", "--basetemp", "scratch"])

from mfpipe.kernels.neighbors.candidate_filter import _close

Path("kernel.s").write_text("".join(_close.inspect_asm().values()))
sys.exit(status)
"""


@pytest.mark.slow
@pytest.mark.parametrize("variant", VARIANTS)
def test_each_variant_filters_as_brute_force_does(variant, tmp_path):
    features, byte_products = VARIANTS[variant]
    host = get_host_cpu_features()
    if missing := [feature for feature in features if not host.get(feature)]:
        pytest.skip(f"The processor lacks {', '.join(missing)}.")
    environment = os.environ | {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": ",".join(f"+{feature}" for feature in features),
        "NUMBA_CACHE_DIR": str(tmp_path / "numba"),  # Empty, since a kernel loaded from a cache shows no assembly.
    }
    tests = [str(Path(__file__).with_name(name)) for name in ("test_candidate_filter.py", "test_graph_kernels.py")]
    command = [sys.executable, "-c", RUN_TESTS_AND_WRITE_ASSEMBLY, *tests]
    done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr

    assembly = (tmp_path / "kernel.s").read_text()
    assert "_close" in assembly
    assert set(re.findall(r"\b(vpdpbusd|vpmaddubsw)\b.*%([xyz]mm)", assembly)) == byte_products
