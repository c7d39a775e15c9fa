"""Each word of the kernel language does what NumPy does."""

from typing import NamedTuple

import numpy as np
import pytest

from nnlite_kernels.cpu.runtime import (
    LANES,
    Bytes,
    Floats,
    Ints,
    Longs,
    Matrix,
    add_outer,
    any_lane,
    exp,
    kernel,
    lane_bits,
    lane_max,
    lane_numbers,
    lane_sum,
    load,
    load_tile,
    lowest_bit,
    maximum,
    minimum,
    new_tile,
    prefetch,
    scratch,
    sigmoid,
    span,
    splat,
    store,
    store_tile,
    tanh,
    transposed,
    where,
)


@kernel
def elementary(task: int, n_tasks: int, x: Floats, y: Matrix) -> None:
    start, stop = span(task, n_tasks, y.cols, LANES)
    for i in range(start, stop, LANES):
        value = load(x, i, stop - i)
        store(y.data, i, exp(value), stop - i)
        store(y.data + y.row_stride, i, tanh(value), stop - i)
        store(y.data + 2 * y.row_stride, i, sigmoid(value), stop - i)
        clipped = minimum(maximum(value, splat(-1.0)), splat(1.0))
        store(y.data + 3 * y.row_stride, i, clipped, stop - i)


@pytest.mark.parametrize("n_tasks", [1, 3, 16])
def test_elementary_functions_are_accurate_everywhere(n_tasks):
    tiny = np.geomspace(1e-30, 1, 500)
    edges = [0, 88.7, 89, 1e30, -1e30, np.inf, -np.inf, np.nan]
    x = np.concatenate([np.linspace(-100, 100, 4001), tiny, -tiny, edges]).astype(np.float32)
    y = np.full((4, x.size + 1), 7, np.float32)
    elementary.launch(n_tasks, x, y[:, :-1])
    with np.errstate(over="ignore"):
        x = x.astype(np.float64)
        expected = np.float32([np.exp(x), np.tanh(x), 1 / (1 + np.exp(-x)), x.clip(-1, 1)])
    np.testing.assert_allclose(y[:, :-1], expected, rtol=1e-6, atol=1e-37)
    assert (y[:, -1] == 7).all()


@kernel
def lanes(task: int, n_tasks: int, x: Floats, signs: Bytes, numbers: Ints, out: Floats) -> None:
    prefetch(x, 1 << 40)
    value = scratch(Floats, LANES)
    store(value, 0, load(x, 0))
    store(signs, 0, where(~(load(value, 0) <= 0), 1, 0), LANES - 1)
    store(numbers, 0, lane_numbers() << 1)
    out[0], out[1] = lane_sum(load(x, 0)), lane_max(load(x, 0))
    out[2], out[3] = any_lane(load(x, 0) > 100), lane_bits(load(signs, 0) == 1)
    out[4] = lowest_bit(lane_bits(load(x, 0) == 0))


def test_lanes_are_compared_and_reduced():
    x = np.float32([3, -1, 0, 2] * (LANES // 4)) * np.arange(1, LANES + 1, dtype=np.float32)
    signs, numbers, out = np.full(LANES, 9, np.uint8), np.zeros(LANES, np.int32), np.ones(5, "f4")
    lanes.launch(1, x, signs, numbers, out)
    assert signs.tolist() == [*(x[:-1] > 0), 9]
    assert numbers.tolist() == list(range(0, 2 * LANES, 2))
    assert out.tolist() == [x.sum(), x.max(), 0, sum(2 ** np.flatnonzero(x[:-1] > 0)), 2]


@kernel
def tiles(task: int, n_tasks: int, a: Matrix, b: Matrix, c: Matrix, flipped: Matrix) -> None:
    tile = new_tile(3, 2)
    for k in range(a.cols):
        tile = add_outer(tile, a.data + k, a.row_stride, b.data + k * b.row_stride, a.rows)
    store_tile(tile + 1, c.data, c.row_stride, c.rows, c.cols)
    square = load_tile(new_tile(LANES, 1), b.data, b.row_stride, b.rows, LANES)
    store_tile(transposed(square), flipped.data, flipped.row_stride)


def test_tiles_multiply_and_transpose():
    a = np.arange(6, dtype=np.float32).reshape(2, 3)
    b = np.arange(6 * LANES, dtype=np.float32).reshape(3, -1)
    c, flipped = np.zeros((3, 2 * LANES), np.float32), np.ones((LANES, LANES), np.float32)
    tiles.launch(1, a, b, c[:2, :-1], flipped)
    np.testing.assert_array_equal(c, np.pad((a @ b + 1)[:, :-1], (0, 1)))
    np.testing.assert_array_equal(flipped, np.pad(b[:, :LANES].T, [(0, 0), (0, LANES - 3)]))


class Options(NamedTuple):
    scale: float
    negate: bool


@kernel
def heads(task: int, n_tasks: int, rows: list[Matrix], options: Options, out: Longs) -> None:
    if out:
        out[task] = rows[task].data[0] * options.scale * (-1 if options.negate else 1)


ROWS = [np.full((1, 1), value, np.float32) for value in (1, 2)]


def test_lists_tuples_and_none_are_arguments():
    out = np.zeros(2, np.int64)
    heads.launch(2, ROWS, Options(3, True), None)
    heads.launch(2, ROWS, Options(3, True), out)
    assert out.tolist() == [-3, -6]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((ROWS, (1, True)), "4 arguments"),
        ((3, (1, True), None), "a list for rows"),
        (([np.zeros((1, 1))], (1, True), None), "float32 for rows"),
        (([ROWS[0][0]], (1, True), None), "2 dimensions for rows"),
        (([np.zeros((2, 2), "f4,u1")["f0"]], (1, True), None), "whole elements for rows"),
        ((ROWS, (1,), None), "Options for options"),
        ((ROWS, ("1", True), None), "real number"),
        ((ROWS, (1, True), [0]), "int64 for out"),
    ],
)
def test_a_wrong_argument_raises(arguments, message):
    with pytest.raises(TypeError, match=message):
        heads.launch(1, *arguments)
