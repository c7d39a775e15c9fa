"""bfloat16: conversions, and products of pairs, which any processor can run in plain steps."""

import os
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, strategies as st

import nnlite
import nnlite.nn.functional as F
from nnlite_kernels import settings
from nnlite_kernels.cpu.runtime import host
from tests.kernels.harness import (
    any_textures,
    arrays,
    compare_terms,
    kernels_off,
    kernels_on,
    lay_out,
    like_real_data,
    normal,
    task_counts,
    textured,
)
from tests.support import examples


def rounded(x):
    with np.errstate(all="ignore"):
        return x.astype(nnlite.bfloat16).astype("f4")


def test_conversions_keep_every_value_and_round_to_the_nearest():
    every = np.arange(1 << 16, dtype=np.uint32) << 16
    bits = every[:, None] + np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF, 0x1234])
    x = lay_out(bits.view("f4")[1:], [1, 0])
    with kernels_on() as launched:
        back = nnlite.from_numpy(x).bfloat16().float().numpy()
    assert {*launched} == {"_narrow", "_widen"} and back.strides == x.strides
    np.testing.assert_array_equal(back, rounded(x))


def compare_pairs(data, function, *shapes):
    """Hold a function to its terms as the seam calls it: on float32 with bfloat16's digits."""
    inputs = data.draw(like_real_data(*[data.draw(arrays(shape)) for shape in shapes]))
    for x in inputs:
        x[...] = rounded(x)
    with (
        mock.patch.object(settings.factors, "dtype", "bfloat16"),
        mock.patch("tests.kernels.harness.textured", lambda *what: rounded(textured(*what))),
    ):
        options = {"tasks": data.draw(task_counts), "slopes": data.draw(any_textures)}
        assert "_pair" in compare_terms(function, *inputs, **options)


def test_float16_converts_as_numpy_does():
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        wide = every.astype(np.float32)
        ties = np.append((wide[1:] + wide[:-1]) / 2, np.float32([65520, 1e9, 1e-40]))
        near = np.concatenate([wide, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
        pairs = [(every, wide), (near, near.astype(np.float16))]
    for given_values, expected in pairs:
        with kernels_on() as launched:
            found = nnlite.from_numpy(given_values).to(expected.dtype).numpy()
        assert launched and (np.isnan(found) == np.isnan(expected)).all()
        assert found[found == found].tobytes() == expected[found == found].tobytes()


@examples(15)
@given(st.data(), st.integers(64, 200), st.integers(64, 700), st.integers(64, 150))
def test_linear_in_pairs(data, rows, inputs, outputs):
    compare_pairs(data, F.linear, (rows, inputs), (outputs, inputs), (outputs,))


@examples(15)
@given(st.data(), st.integers(1, 3), st.integers(29, 32), st.sampled_from([(1, 1), (3, 2), (2, 2)]))
def test_convolution_in_pairs(data, batch, channels, window):
    size, stride = window

    def convolve(x, weight, bias):
        return F.conv2d(x, weight, bias, stride, size // 2)

    compare_pairs(data, convolve, (batch, channels, 5, 6), (31, channels, size, size), (31,))


@pytest.mark.parametrize("dtype", [nnlite.bfloat16, nnlite.float16, nnlite.float32], ids=str)
def test_only_bfloat16_tensors_are_paired(dtype):
    def outcome():
        x, weight = (
            nnlite.tensor(normal(n, 65), dtype=dtype, requires_grad=True) for n in (70, 80)
        )
        (y := F.linear(x, weight)).backward(y.detach())
        return [each.detach().float() for each in (y, x.grad, weight.grad)]

    with kernels_on() as launched:
        actual = outcome()
    assert ("_pair" in launched) == (dtype == nnlite.bfloat16)
    with kernels_off():
        for own, right in zip(actual, outcome(), strict=True):
            assert (own - right).norm() < 1e-3 * right.norm()


FOR_ANOTHER_PROCESSOR = """
import llvmlite.binding as llvm
from nnlite_kernels.cpu.runtime import host
host.has_bfloat16 = lambda: True
from nnlite_kernels.cpu.images import contraction
from nnlite_kernels.cpu.runtime.compiler import machine_code

llvm.initialize_native_target(), llvm.initialize_native_asmprinter()
machine = llvm.Target.from_default_triple().create_target_machine("cooperlake", opt=3, jit=True)
machine.emit_object = lambda module: machine.emit_assembly(module).encode()
code = machine_code(contraction._make_kernel(4, True).function, machine, from_python=True)
print(code.count(b"vdpbf16ps"))
"""


@pytest.mark.skipif(not host.IS_X86, reason="LLVM is set up for this machine's family only")
def test_each_step_is_one_instruction_where_there_is_one():
    command, wide = [sys.executable, "-c", FOR_ANOTHER_PROCESSOR], {"NNLITE_LANES": "16"}
    assert int(subprocess.check_output(command, env=os.environ | wide)) == 6 * 4
