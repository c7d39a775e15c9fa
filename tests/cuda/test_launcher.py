"""The launcher, the grids, the way into cuBLAS, and offsets past 32 bits."""

import math

import cupy
import numpy as np
import pytest
from hypothesis import given, strategies as st

import nnlite
import nnlite.nn.functional as F
from nnlite_kernels.cuda import blas, grids, launcher
from tests.cuda import machine
from tests.cuda.emulator import state
from tests.support import examples

MODULE = next(m for m in launcher.MODULES if m.macros == {"WIDTH": 4, "RULE": "LeakyRelu"})


def launch(**changes):
    x, y = cupy.full(8, -1, np.float32), cupy.zeros(8, np.float32)
    arguments = {"rule": {"slope": 2}, "x": x, "y": y, "count": 2} | changes
    MODULE.forward(grids.line(2), *arguments.values())
    return y.tolist()


def test_numbers_are_converted_to_what_the_kernel_declares():
    assert launch(rule={"slope": 2.0}, count=np.int8(2)) == launch() == [-2] * 8


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        (lambda: {"extra": 1}, "got 5 arguments, expected 4"),
        (lambda: {"x": np.zeros(8, np.float32)}, "__restrict__ x`, got ndarray, expected an array"),
        (lambda: {"x": cupy.zeros(8)}, "got dtype float64, expected float32"),
        (lambda: {"x": cupy.zeros(16, np.float32)[::2]}, "expected row-major memory"),
        (lambda: {"x": cupy.zeros(9, np.float32)[1:]}, "aligned to 16 bytes"),
        (lambda: {"count": 2.0}, "`i64 count`.*integer"),
        (lambda: {"count": 2**63}, "`i64 count`"),
        (lambda: {"count": cupy.zeros((), np.int64)}, "got ndarray, expected a number"),
        (lambda: {"rule": {"alpha": 2}}, r"expected a dict of \['slope'\]"),
    ],
)
def test_a_wrong_argument_is_refused(changes, text):
    with pytest.raises(TypeError, match=f"forward: .*{text}"):
        launch(**changes())


def test_a_missing_kernel_is_named():
    with pytest.raises(AttributeError, match=r"activations\.cu has no kernel 'sideways'"):
        MODULE.sideways  # noqa: B018


@examples(300)
@given(st.integers(1, 300) | st.integers(1, 2**40), st.integers(1, 300) | st.integers(1, 2**31))
def test_every_grid_is_one_that_cuda_takes(rows, columns):
    for shape in (grids.tiles, grids.by_row, grids.by_column):
        (across, down), block = shape(rows, columns)
        assert 1 <= across < 2**31 and 1 <= down < 2**16
        assert 1 <= math.prod(block) <= grids.THREADS
        assert shape is grids.tiles or math.prod(block) == grids.THREADS


def test_a_product_is_scaled_and_added_into_part_of_an_array():
    a, out = cupy.arange(6, dtype=np.float32).reshape(2, 3), cupy.ones((2, 4), np.float32)
    blas.product(a, a.T, out[:, 1:3], scale=2, add=True)
    assert out.tolist() == [[1, 11, 29, 1], [1, 29, 101, 1]]
    with pytest.raises(ValueError, match=r"product: got \(2, 3\) @ \(2, 3\)"):
        blas.product(a, a)


@machine.emulated_only
def test_tf32_is_off_unless_asked_for(monkeypatch):
    from tests.cuda.emulator import libraries

    x, cublas = nnlite.ones(2, 2, device="cuda"), cupy.cuda.cublas
    F.linear(x, x)
    assert libraries.last_compute_type == cublas.CUBLAS_COMPUTE_32F
    monkeypatch.setenv("CUPY_TF32", "1")
    monkeypatch.setattr(blas, "_wants_tf32", blas._wants_tf32.__wrapped__)
    F.linear(x, x)
    assert libraries.last_compute_type == cublas.CUBLAS_COMPUTE_32F_FAST_TF32


def test_offsets_reach_past_32_bits(monkeypatch):
    """The table is 16 GiB, of which only the ends are ever touched."""
    monkeypatch.setattr(state, "capacity", 1 << 40)
    rows = 2**32 // 4 + 2
    try:
        table = cupy.empty((rows, 4), np.float32)
    except MemoryError:
        pytest.skip("needs 16 GiB of address space on the device")
    table[:2], table[-2:] = 1, 7
    found = F.embedding(nnlite.tensor([rows - 1, 1], device="cuda"), nnlite.as_tensor(table))
    del table
    nnlite.cuda.empty_cache()
    assert found.tolist() == [[7] * 4, [1] * 4]
