"""Our kernels under AddressSanitizer and UBSan. On a GPU, bench/gpu_check.sh does the like."""

import math
import os
import subprocess

import pytest

from tests.cuda import machine
from tests.support import DEPTH

pytestmark = machine.emulated_only


@pytest.fixture
def sanitized():
    ask = ["g++", "-print-file-name=libasan.so"]
    library = subprocess.run(ask, capture_output=True, text=True).stdout.strip()
    if not os.path.isabs(library):
        machine.skip_or_fail("GCC's AddressSanitizer")
    environment = {
        # The C++ library must be there from the start, for exceptions to work under it.
        "LD_PRELOAD": f"{library} libstdc++.so.6",
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0:symbolize=0:quarantine_size_mb=32",
        "NNLITE_TEST_SANITIZER": "1",
        "NNLITE_TEST_DEPTH": str(math.ceil(DEPTH / 10)),
        "NNLITE_REQUIRE_ORACLE": "",
    }
    return lambda *arguments: machine.python(
        "-m", "tests.cuda.sanitized", *arguments, **environment
    )


def test_every_kernel_runs_clean(sanitized):
    code, output = sanitized()
    assert code == 0, output


def test_planted_faults_are_caught(sanitized):
    _, output = sanitized("faults")
    reports = dict(part.split("\n", 1) for part in output.split("\n== ")[1:])
    expected = {
        "global read": "heap-buffer-overflow",
        "shared write": "index 31 out of bounds",
        "misaligned": "misaligned address",
    }
    for name, text in expected.items():
        assert text in reports.get(name, ""), output
        assert "exit code 1" in reports[name]
