"""Each fault that a kernel typically has is caught by `compare`."""

import functools
import re
from unittest import mock

import numpy as np
import pytest

import nnlite
import nnlite.nn.functional as F
from nnlite_kernels import settings
from nnlite_kernels.cuda import launcher
from tests.cuda.emulator.state import LaunchError
from tests.cuda.faults import planted
from tests.cuda.harness import compare
from tests.cuda.kernels.test_elementwise import dropout
from tests.cuda.kernels.test_norms import layer_norm
from tests.cuda.machine import emulated_only
from tests.kernels.harness import lay_out, normal

pytestmark = emulated_only  # On a GPU, a faulty kernel could spoil the tests after it.


def implicitly(x, weight):
    with mock.patch.object(settings, "implicit_convolution", True):
        return F.conv2d(x, weight)


#: For each file, a call that reaches the lines that are broken below.
CALLS = {
    "layout.cu": (nnlite.Tensor.contiguous, lay_out(normal(70, 33), (1, 0))),
    "layer_norm.cu": (layer_norm, normal(9, 1025), normal(1025), normal(1025)),
    "columns.cu": (F.linear, normal(600, 2), normal(33, 2), normal(33)),
    "activations.cu": (F.tanh, normal(1001)),
    "dropout.cu": (dropout, lay_out(normal(2, 3, 5, 5), (0, 2, 3, 1))),
    "convolution.cu": (F.conv2d, normal(1, 3, 12, 12), normal(2, 3, 3, 3)),
    "implicit.cu": (implicitly, normal(1, 3, 12, 12), normal(2, 3, 3, 3)),
    "pooling.cu": (functools.partial(F.max_pool2d, kernel_size=2), np.zeros((1, 1, 2, 2), "f4")),
}
BARRIERS = [
    (user, line.strip())
    for file, user in [
        ("layout.cu", "layout.cu"),
        ("reduce.cuh", "layer_norm.cu"),
        ("implicit.cu", "implicit.cu"),
    ]
    for line in (launcher.FOLDER / file).read_text("utf-8").splitlines()
    if "__syncthreads" in line
]
FAULTS = {
    "a gradient off by 0.1%": ("activations.cu", "g * (1 - tanhf", "1.001f * g * (1 - tanhf", ""),
    "no stride": ("activations.cu", "first += step;", "first = limit;", ""),
    "a write past the end": (
        "activations.cu",
        "grid_x(count)) y[i]",
        "grid_x(count + 1)) y[i]",
        "outside its array",
    ),
    "a mask by memory order": ("dropout.cu", " * u32(pixels)", "", ""),
    "slices that overwrite": ("convolution.cu", "if (pixel < fresh)", "if (false)", ""),
    "memory never written": ("convolution.cu", "if (pixel < fresh)", "if (true)", ""),
    "ties to the last": ("pooling.cu", "value[i] <= best[i]", "value[i] < best[i]", ""),
    "a barrier that some skip": (
        "columns.cu",
        "  store_column_sum(sums + blockIdx.y",
        "  if (thread_x() < columns) store_column_sum(sums + blockIdx.y",
        "reached a barrier",
    ),
    "atomic sums": (
        "columns.cu",
        "  sum = over_column(sum, [](Pack a, Pack b) { return a + b; });",
        "  __shared__ float total[WARP]; total[threadIdx.x] = 0; __syncthreads();"
        "  atomicAdd(&total[threadIdx.x], sum[0]);\n __syncthreads(); sum[0] = total[threadIdx.x];",
        "order of threads",
    ),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_the_calls_pass_without_a_fault(call):
    compare(*call)


@pytest.mark.parametrize(("file", "old", "new", "text"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_caught(file, old, new, text):
    caught = pytest.raises((AssertionError, LaunchError), match=text or None)
    with planted(file, old, new), caught:
        compare(*CALLS[file])


@pytest.mark.parametrize(("file", "line"), BARRIERS, ids=lambda x: re.sub(".*// ", "", x))
def test_a_missing_barrier_is_caught(file, line):
    with planted(file, line, ""), pytest.raises(AssertionError):
        compare(*CALLS[file])
