"""Asking for a GPU that cannot be had. Each case is a fresh process, with no emulator."""

import importlib.util

import pytest

from tests.cuda import machine

SCRIPT = """
import sys
import nnlite
from nnlite import cli
assert "cupy" not in sys.modules and "nnlite_kernels.cuda" not in sys.modules
{}
assert (nnlite.cuda.is_available(), nnlite.cuda.device_count()) == (False, 0)
assert nnlite.cuda.memory_allocated() == 0
nnlite.cuda.empty_cache()
print(nnlite.cuda.describe())
for use in nnlite.ones(1).cuda, nnlite.nn.Linear(1, 1).cuda, nnlite.cuda.synchronize:
    try:
        use()
    except RuntimeError as error:
        print(error)
assert cli.main(["train", "--device", "cuda"])
"""
NO_LIBRARY = """
import cupy
def missing():
    raise RuntimeError("libnvrtc.so.12: cannot open shared object file")
cupy.cuda.runtime.getDeviceCount, cupy.cuda.nvrtc.getVersion = lambda: 1, missing
"""
NO_HEADERS = """
import cupy
def missing(*arguments):
    raise Exception('cannot open source file "cuda_fp16.h"')
cupy.cuda.runtime.getDeviceCount, cupy.ones, cupy.cuda.cublas = lambda: 1, missing, None
"""
CASES = {
    "no CuPy": (
        "sys.modules['cupy'] = None",
        'CuPy is not installed. Run pip install "cupy-cuda12x',
    ),
    "no driver": ("", "Check that nvidia-smi lists one"),
    "no libraries": (NO_LIBRARY, "Install the CUDA Toolkit, or pip install"),
    "no headers": (NO_HEADERS, 'cuda_fp16.h"). Install the CUDA Toolkit'),
}


@pytest.mark.parametrize("case", CASES)
def test_every_way_to_ask_says_what_to_do(case):
    if case != "no CuPy" and importlib.util.find_spec("cupy") is None:
        machine.skip_or_fail("CuPy")
    setup, advice = CASES[case]
    code, output = machine.python("-c", SCRIPT.format(setup), CUDA_VISIBLE_DEVICES="-1")
    assert (code, output.count(advice)) == (0, 5), output
