"""Activations, dropout and copies."""

import functools
import math

import numpy as np
import pytest
from hypothesis import given, strategies as st

import nnlite
import nnlite.nn.functional as F
from tests.kernels.harness import arrays, compare, kernels_on, lay_out, task_counts
from tests.support import examples

shapes = st.lists(st.integers(1, 19), max_size=4).map(tuple)


def dropout(x):
    nnlite.manual_seed(5)
    return F.dropout(x, 0.3)


FUNCTIONS = {
    "relu": F.relu,
    "leaky_relu": functools.partial(F.leaky_relu, negative_slope=0.2),
    "tanh": nnlite.tanh,
    "sigmoid": nnlite.sigmoid,
    "silu": F.silu,
    "gelu": F.gelu,
    "tanh_gelu": functools.partial(F.gelu, approximate="tanh"),
    "elu": functools.partial(F.elu, alpha=0.7),
    "softplus": functools.partial(F.softplus, beta=-2, threshold=3),
    "dropout": dropout,
}
each_function = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)


@each_function
@examples(15)
@given(data=st.data(), shape=shapes, scale=st.sampled_from([1e-3, 1, 3]), tasks=task_counts)
def test_matches_the_definition(function, data, shape, scale, tasks):
    compare(
        function, data.draw(arrays(shape, zeros=0.1, scale=scale)), tasks=tasks, floor=scale / 10
    )


@each_function
@pytest.mark.parametrize("forced", [True, False])
@pytest.mark.parametrize("extreme", [np.nan, np.inf, -np.inf, 200, -200])
def test_extreme_values(function, forced, extreme):
    compare(function, np.float32([extreme, 0, 1, -1] * 5), forced=forced)


@each_function
def test_channels_stay_last_in_memory(function):
    images = lay_out(np.ones((2, 5, 3, 4), np.float32), (0, 2, 3, 1))
    with kernels_on():
        assert np.asarray(function(nnlite.from_numpy(images))).strides == images.strides


@examples(40)
@given(st.data(), st.lists(st.integers(2, 9), min_size=1, max_size=3), st.integers(2, 150))
def test_a_contiguous_copy(data, shape, length):
    x = data.draw(arrays((*shape, length)))

    def copied(x):
        return F.leaky_relu(x.transpose(0, -1).contiguous())

    compare(copied, x, tasks=data.draw(task_counts))


def test_gelu_keeps_its_digits_far_below_zero():
    x = nnlite.linspace(-12, 6, 1001).requires_grad_()
    with kernels_on():
        (y := F.gelu(x)).sum().backward()
    exact = np.float64(x.tolist())
    share = np.array([math.erfc(-value / math.sqrt(2)) / 2 for value in exact])
    slope = share + exact * np.exp(-(exact**2) / 2) / math.sqrt(2 * math.pi)
    np.testing.assert_allclose(y.detach(), exact * share, rtol=2e-5)
    np.testing.assert_allclose(x.grad.numpy()[exact < -1], slope[exact < -1], rtol=2e-5)
