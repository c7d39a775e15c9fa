"""Generated loops, activations, dropout and changes of layout."""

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


@examples(20)
@given(st.data(), st.lists(st.integers(1, 5), max_size=5))
def test_a_generated_loop_broadcasts_any_strides(data, shape):
    def smaller():
        sizes = [data.draw(st.sampled_from([1, n])) for n in shape]
        return data.draw(arrays(tuple(sizes[data.draw(st.integers(0, len(shape))) :]), zeros=0.2))

    def formula(a, b, c):
        return nnlite.where(a > b, a * c, b.sin())

    assert "loop" in compare(
        formula, data.draw(arrays(tuple(shape))), smaller(), smaller(), floor=1
    )


def test_a_generated_loop_keeps_images_channels_last():
    x = nnlite.as_tensor(upload(lay_out(normal(3, 8, 5, 5), CHANNELS_LAST))).requires_grad_()
    y = (x.exp() + x.detach().contiguous()) * x.new_ones(8, 1, 1)
    (grad,) = nnlite.autograd.grad(y, x, y.detach())
    assert y.array.strides == grad.array.strides == x.array.strides


@pytest.mark.parametrize("name", ["remainder", "floor_divide", "maximum", "minimum", "pow"])
def test_a_generated_loop_has_numpys_edge_cases(name):
    edges = np.float32([0, -0.0, 0.1, 1, -1, 7, -2.5, np.inf, -np.inf, np.nan])
    on_cpu = nnlite.tensor(edges[:, None]), nnlite.tensor(edges)
    found = getattr(nnlite, name)(*(x.cuda() for x in on_cpu))
    np.testing.assert_allclose(download(found), getattr(nnlite, name)(*on_cpu).numpy(), 1e-6)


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
