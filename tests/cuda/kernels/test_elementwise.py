"""Activations, dropout and changes of layout."""

import functools

import numpy as np
import pytest
from hypothesis import given, strategies as st

import nnlite
import nnlite.nn.functional as F
from tests.cuda.harness import compare, download, upload
from tests.kernels.harness import arrays, kernels_off, lay_out, normal
from tests.support import examples

ACTIVATIONS = {
    "relu": F.relu,
    "leaky_relu": functools.partial(F.leaky_relu, negative_slope=0.2),
    "elu": functools.partial(F.elu, alpha=0.7),
    "tanh": F.tanh,
    "sigmoid": F.sigmoid,
    "silu": F.silu,
    "softplus": functools.partial(F.softplus, beta=2, threshold=3),
    "gelu": F.gelu,
    "tanh_gelu": functools.partial(F.gelu, approximate="tanh"),
}
each_activation = pytest.mark.parametrize("function", ACTIVATIONS.values(), ids=ACTIVATIONS)
shapes = st.lists(st.integers(1, 8), max_size=4).map(tuple)
CHANNELS_LAST = 0, 2, 3, 1


def dropout(x):
    nnlite.manual_seed(7)
    return F.dropout(x, 0.3)


@each_activation
@examples(4)
@given(x=shapes.flatmap(lambda shape: arrays(shape, zeros=0.1, scale=3)))
def test_activation(function, x):
    compare(function, x, floor=1)


@each_activation
def test_activation_keeps_images_channels_last(function):
    x = lay_out(normal(3, 8, 11, 11), CHANNELS_LAST)
    compare(function, x)
    assert function(nnlite.as_tensor(upload(x))).array.strides == x.strides


@each_activation
def test_activation_of_extremes(function):
    compare(function, np.float32([np.nan, np.inf, -np.inf]))
    compare(function, np.float32([-1e4, -100, -20, 0, 20, 100, 1e4]))


@examples(15)
@given(shapes.flatmap(arrays))
def test_dropout(x):
    compare(dropout, x)


@pytest.mark.parametrize("order", [None, CHANNELS_LAST, (3, 1, 0, 2)])
@pytest.mark.parametrize("shape", [(3, 8, 9, 11), (3, 5, 9, 11)])
def test_dropout_gives_the_bits_of_the_cpu(shape, order):
    x = lay_out(normal(*shape), order)
    x[0, :, 0, :2] = np.nan, np.inf
    with kernels_off():
        expected = dropout(nnlite.from_numpy(x)).numpy()
    np.testing.assert_array_equal(download(dropout(nnlite.as_tensor(upload(x)))), expected)


@pytest.mark.parametrize(
    ("shape", "order"),
    [((70, 33), (1, 0)), ((3, 37, 5, 9), CHANNELS_LAST), ((2, 5, 40, 3), (0, 3, 1, 2))],
)
def test_contiguous_transposes_through_tiles(shape, order):
    x = lay_out(normal(*shape), order)
    compare(nnlite.Tensor.contiguous, x, tolerance=0)
    assert nnlite.as_tensor(upload(x)).contiguous().is_contiguous()


def test_a_view_that_starts_off_a_pack():
    compare(lambda x: F.relu(x[1:]), normal(9))
