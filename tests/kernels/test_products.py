"""`linear` and `matmul`, on each technique for the product."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, strategies as st

import nnlite
import nnlite.nn.functional as F
from nnlite_kernels.cpu import products
from nnlite_kernels.cpu.products import large, sparse
from tests.kernels.harness import (
    SPOILED,
    TEXTURES,
    arrays,
    compare,
    compare_terms,
    lay_out,
    normal,
    real_cases,
    task_counts,
    textured,
)
from tests.support import examples

sizes = st.integers(1, 40) | st.integers(41, 300)
sides = st.integers(1, 4) | st.integers(5, 70)
zeros = st.sampled_from([0.0, 0.7, 0.97])


@examples(80)
@given(st.data(), sizes, sizes, sizes, zeros, st.booleans(), task_counts)
def test_linear(data, rows, inputs, outputs, zeros, biased, tasks):
    x = data.draw(arrays((rows, inputs), zeros=zeros))
    weight = data.draw(arrays((outputs, inputs)))
    bias = data.draw(arrays((outputs,))) if biased else None
    compare(F.linear, x, weight, bias, tasks=tasks, floor=1)


@examples(40)
@given(st.data(), sizes, sizes, sizes)
def test_linear_on_real_data(data, rows, inputs, outputs):
    shapes = (rows, inputs), (outputs, inputs), (outputs,)
    data.draw(real_cases(st.tuples(st.just(F.linear), *map(arrays, shapes))))()


@pytest.mark.parametrize("texture", [*TEXTURES, *SPOILED])
def test_skipping_zeros_beside_real_data(texture):
    x, weight = textured("mostly zeros", (40, 150)), textured(texture, (256, 150))
    assert "_sparse_product" in compare_terms(F.linear, x, weight, slopes="mostly zeros")


@examples(20)
@given(st.data(), st.lists(st.integers(1, 5), max_size=3), st.booleans())
def test_linear_over_any_leading_axes(data, leading, forced):
    inputs = [data.draw(arrays(shape)) for shape in [(*leading, 7), (5, 7), (5,)]]
    compare(F.linear, *inputs, forced=forced, floor=1)


@examples(40)
@given(st.data(), st.lists(st.integers(1, 4), max_size=3), st.tuples(*[sides] * 3))
def test_matmul_broadcasts(data, batch, shape):
    def operand(*matrix):
        axes = [data.draw(st.sampled_from([size, 1])) for size in batch]
        return data.draw(arrays((*axes[data.draw(st.integers(0, len(axes))) :], *matrix)))

    a, b = operand(*shape[:2]), operand(*shape[1:])
    data.draw(real_cases(st.just((nnlite.matmul, a, b))))()


@pytest.mark.parametrize("tasks", [1, 3, 16])
@pytest.mark.parametrize(
    ("shape", "zeros", "technique"),
    [
        ((601, 1030, 141), 0, "dense_product"),
        ((7, 1530, 141), 0, "by_dots"),
        ((7, 1530, 141), 0, "by_sums"),
        ((601, 230, 333), 0.9, "_sparse_product"),
        ((3, 530, 141), 0, "by_dots"),
        ((3, 530, 141), 0, "by_sums"),
    ],
)
def test_each_technique_over_several_blocks(shape, zeros, technique, tasks):
    rows, inputs, outputs = shape
    operands = normal(rows, inputs, zeros=zeros), normal(outputs, inputs), normal(outputs)
    assert technique in compare(F.linear, *map(lay_out, operands), tasks=tasks)


@examples(25)
@given(st.data(), sizes, st.integers(1, 1200), sizes)
def test_a_large_product_in_several_slabs(data, rows, inputs, outputs):
    shapes = (rows + 8, inputs), (outputs + 1, inputs), (outputs + 1,)
    case = data.draw(real_cases(st.tuples(st.just(F.linear), *map(arrays, shapes))))
    with (
        mock.patch.multiple(large, SLAB=1 << 16, SLAB_WIDTH=128, suits=lambda a, b: True),
        mock.patch.object(sparse, "try_product", return_value=False),
    ):
        assert "large_product" in case()


@examples(25)
@given(st.data(), st.integers(1, 8), st.integers(128, 300), st.integers(64, 150))
def test_a_few_rows_on_real_data(data, rows, inputs, outputs):
    shapes = (rows, inputs), (outputs, inputs), (outputs,)
    data.draw(real_cases(st.tuples(st.just(F.linear), *map(arrays, shapes))))()


@pytest.mark.parametrize(
    ("shape", "technique"),
    [
        ((7, 4, 3), "tiny_products"),
        ((2, 70, 90), "thin_products"),
        ((6, 130, 90), "thin_products"),
        ((9, 70, 30), "batched_product"),
    ],
)
def test_each_technique_for_a_batch(shape, technique):
    a, b = normal(2, 5, *shape[:2]), normal(2, 5, *shape[1:])
    assert technique in compare(nnlite.matmul, lay_out(a), lay_out(b))


@pytest.mark.parametrize("tasks", [1, 3, 16])
def test_skipping_the_zeros_of_the_right_operand(tasks):
    a, b = normal(250, 100), normal(100, 301, zeros=0.95)
    assert "_sparse_product" in compare(nnlite.matmul, a, b, tasks=tasks, frozen=[0, 1])


@pytest.mark.parametrize("tasks", [1, 3, 16])
@pytest.mark.parametrize("shape", [(528, 1), (10_000, 3), (9001, 70)])
def test_the_bias_gradient_of_a_tall_batch(shape, tasks):
    rows, outputs = shape
    compare(F.linear, normal(rows, 2), normal(outputs, 2), normal(outputs), tasks=tasks, floor=10)


def test_skipping_zeros_in_both_gradients():
    def layer(x, weight):
        nnlite.manual_seed(0)
        return F.dropout(F.linear(x, weight), 0.9)

    assert "_sparse_product" in compare(layer, normal(70, 250), normal(110, 250))


@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize("rows", [1, 20])
@pytest.mark.parametrize("operand", [0, 1])
def test_skipped_zeros_hide_no_nan(operand, rows, poison):
    inputs = normal(rows, 150, zeros=0.95), normal(256, 150)
    inputs[0][:, 77] = 0
    inputs[operand][-1, 77] = poison
    assert ("_sparse_product" in compare_terms(F.linear, *inputs)) == (rows > 1)


@pytest.mark.parametrize(("rows", "zeros"), [(1, 0), (8, 0), (9, 0), (9, 0.8)])
def test_a_long_sum_of_like_terms_stays_accurate(rows, zeros):
    x, weight = abs(normal(rows, 40_000, zeros=zeros)), abs(normal(128, 40_000))
    compare(F.linear, x, weight, frozen=(0, 1))


def test_the_platform_blas_takes_the_product_on_apple(monkeypatch):
    monkeypatch.setattr(products, "PLATFORM_BLAS", True)
    launched = compare(F.linear, normal(90, 60), normal(70, 60), normal(70), forced=False)
    launched |= compare(nnlite.matmul, normal(2, 50, 60), normal(2, 60, 9), forced=False)
    assert not any("product" in name for name in launched)


@pytest.mark.parametrize("shape", [(0, 3, 4), (2, 0, 4), (2, 3, 0)])
def test_empty_operands(shape):
    rows, inputs, outputs = shape
    compare(F.linear, normal(rows, inputs), normal(outputs, inputs), normal(outputs), forced=False)


def test_a_single_zero_times_infinity_is_nan():
    y = F.linear(np.zeros((1, 1), np.float32), np.float32([[np.inf], [1]]))
    assert np.isnan(y.numpy()).tolist() == [[True, False]]
