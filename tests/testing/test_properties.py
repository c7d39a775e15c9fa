"""`check_function` finds the inputs that show a bug, and the strategies draw what they promise."""

import numpy as np
import pytest
from hypothesis import find, given, strategies as st

import nnlite
import nnlite.nn.functional as F
from nnlite.autograd import Function
from nnlite.testing import check_function, strategies
from tests.support import examples


def product_with(fix_gradient):
    class Product(Function):
        @staticmethod
        def forward(ctx, a, b):
            ctx.save_for_backward(a, b)
            return a * b

        @staticmethod
        def backward(ctx, g):
            a, b = ctx.saved_tensors
            return g * b, fix_gradient(g * a, b)

    return Product


def failure(*args, **options):
    with pytest.raises(AssertionError) as caught:
        check_function(*args, **options)
    return str(caught.value)


def test_right_ops_pass():
    assert check_function(product_with(lambda g, b: g), reference=nnlite.mul, max_examples=15)
    assert check_function(F.relu, order=2, max_examples=10)
    assert check_function(nnlite.log, strategies.tensors(low=0.1), max_examples=10)


def test_a_failure_shrinks_to_the_smallest_shapes():
    def first_slice(g, b):
        return g[tuple(map(slice, (1,) * (g.ndim - b.ndim) + b.shape))]

    text = failure(product_with(first_slice))
    assert (
        "Product fails. The smallest shapes found: (2,) and ()" in text or "(2,) and (1,)" in text
    )
    assert "missed sum" in text


def test_a_bug_that_needs_a_size_is_shown_at_that_size():
    wrong = product_with(lambda g, b: -g if b.numel() >= 3 else g)
    inputs = strategies.shapes(min_dims=1, max_dims=1, max_side=9).flatmap(
        lambda shape: st.tuples(strategies.tensors(shape), strategies.tensors(shape))
    )
    assert "found: (3,) and (3,)" in failure(wrong, inputs)


def test_values_are_checked_against_a_reference_and_across_strides():
    assert "the reference gives" in failure(nnlite.sin, reference=nnlite.cos)
    assert "contiguous copies" in failure(lambda x: x * (1 + x.is_contiguous()))


def test_an_exception_is_shrunk_too():
    text = failure(lambda x: x.t())
    assert "found: (1, 1, 1)" in text and "ValueError: t: got shape" in text
    with pytest.raises(TypeError, match="Pass a strategy"):
        check_function(lambda *xs: xs[0])


@examples(30)
@given(st.data(), st.sampled_from([nnlite.float32, nnlite.int64, nnlite.uint8, nnlite.bool]))
def test_tensors_keep_to_their_limits_and_strides_keep_the_values(data, dtype):
    x = data.draw(strategies.tensors(strategies.shapes(min_side=0), dtype=dtype, high=3, ties=True))
    assert x.dtype == dtype and (x.array >= -2).all() and (x.array <= 3).all()
    y = data.draw(strategies.odd_strides(x))
    assert y.equal(x) and not np.shares_memory(x.array, y.array)


@examples(30)
@given(strategies.broadcastable_shapes(3, (2, 3, 4)))
def test_broadcastable_shapes_stretch_to_the_shape(shapes):
    assert np.broadcast_shapes(*shapes, (2, 3, 4)) == (2, 3, 4)


def test_the_strategies_reach_the_hard_cases():
    matrices = strategies.tensors((2, 3), ties=True)
    assert find(matrices, lambda x: x.T.is_contiguous()).shape == (2, 3)
    assert find(matrices, lambda x: min(x.array.strides) < 0).shape == (2, 3)
    assert find(matrices, lambda x: bool((x == 0).any())).shape == (2, 3)
    crossed = ((2, 1), (3,))
    assert find(strategies.broadcastable_shapes(2, (2, 3)), crossed.__eq__) == crossed


@examples(30)
@given(strategies.conv2d_geometries(), strategies.pool2d_geometries(dilated=True))
def test_geometries_are_valid(conv, pool):
    assert F.conv2d(nnlite.ones(conv.input), nnlite.ones(conv.weight), **conv.options).numel()
    assert (F.max_pool2d(nnlite.ones(pool.input), **pool.options) == 1).all()


def test_what_a_newcomer_passes():
    class Twice(nnlite.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(lambda ctx, g: 2 * g)

    assert check_function(Twice.apply, reference=lambda x: 2 * x.numpy(), max_examples=3)
    with pytest.raises(TypeError, match="expected one strategy"):
        check_function(Twice, nnlite.ones(2))
    with pytest.raises(AssertionError, match="pass a strategy"):
        check_function(nnlite.log)
