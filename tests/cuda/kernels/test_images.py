"""Convolution and pooling."""

import functools
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, strategies as st

import nnlite
import nnlite.nn.functional as F
from nnlite_kernels import settings
from nnlite_kernels.cuda import convolution
from tests.cuda.harness import compare, compare_on_real_data
from tests.kernels.harness import arrays, normal
from tests.kernels.images.layers import convolutions, pairs
from tests.support import examples

channels = st.sampled_from([1, 3, 4, 8])
each_method = pytest.mark.usefixtures("method")


@pytest.fixture(params=["cuBLAS", "implicit"], scope="module")
def method(request):
    with mock.patch.object(settings, "implicit_convolution", request.param == "implicit"):
        yield


@each_method
@examples(30)
@given(convolutions(inputs=channels, outputs=channels, windows=pairs(1, 6)), st.data())
def test_conv2d(layer, data):
    assert compare_on_real_data(data, *layer) == {"conv2d"}


@pytest.mark.parametrize("groups", [1, 2])
def test_a_pointwise_convolution(groups):
    layer = functools.partial(F.conv2d, groups=groups)
    compare(layer, normal(2, 6, 5, 4), normal(4, 6 // groups, 1, 1), normal(4))


@each_method
def test_more_channels_and_windows_than_a_tile_has():
    compare(F.conv2d, normal(1, 70, 10, 9), normal(67, 70, 2, 1), None)


def test_windows_wider_than_a_block_and_than_the_workspace():
    compare(F.conv2d, normal(2, 35, 7, 6), normal(3, 35, 6, 5), None)


def test_the_workspace_is_bounded_even_within_one_image():
    x = nnlite.ones(1, 4, 40, 40, device="cuda", requires_grad=True)
    weight = nnlite.ones(1, 4, 5, 5, device="cuda", requires_grad=True)
    with (
        mock.patch.object(settings, "implicit_convolution", False),
        mock.patch.object(convolution, "WORKSPACE", x.numel()),
        mock.patch.object(convolution, "empty", wraps=convolution.empty) as empty,
    ):
        F.conv2d(x, weight).sum().backward()
    assert max(np.prod(call.args) for call in empty.call_args_list) <= x.numel()
    assert weight.grad.tolist() == np.full(weight.shape, 36 * 36).tolist()


@each_method
@examples(15)
@given(st.data(), channels, channels, st.integers(1, 2), pairs(1, 3), pairs(1, 3), pairs(1, 3))
def test_conv_transpose2d(data, inputs, outputs, groups, taps, stride, dilation):
    extra = [
        data.draw(st.integers(0, max(pair) - 1)) for pair in zip(stride, dilation, strict=True)
    ]
    options = {"stride": stride, "padding": data.draw(pairs(0, 1)), "output_padding": extra}
    layer = functools.partial(F.conv_transpose2d, groups=groups, dilation=dilation, **options)
    x = data.draw(arrays((2, inputs * groups, *data.draw(pairs(3, 5)))))
    weight = data.draw(arrays((inputs * groups, outputs, *taps)))
    bias = data.draw(arrays((outputs * groups,)) | st.none())
    assert compare_on_real_data(data, layer, x, weight, bias) == {"conv_transpose2d"}


@st.composite
def pools(draw):
    kernel = draw(pairs(1, 4))
    padding = [draw(st.integers(0, size // 2)) for size in kernel]
    options = {"stride": draw(pairs(1, 4)), "padding": padding, "ceil_mode": draw(st.booleans())}
    x = draw(arrays((2, draw(channels), *draw(pairs(7, 10))), zeros=0.5))
    return x, {"kernel_size": kernel, **options}


@examples(25)
@given(pools(), pairs(1, 2))
def test_max_pool2d(pool, dilation):
    x, options = pool
    compare(functools.partial(F.max_pool2d, dilation=dilation, **options), x)


@examples(12)
@given(pools(), st.booleans())
def test_avg_pool2d(pool, count_padding):
    x, options = pool
    compare(functools.partial(F.avg_pool2d, count_include_pad=count_padding, **options), x)


@pytest.mark.parametrize("window", [[0, 0, 0, 0], [2, np.nan, 9, np.nan], [-np.inf] * 4])
@pytest.mark.parametrize("padding", [0, 1])
def test_the_gradient_of_a_maximum_goes_to_the_first_real_winner(window, padding):
    x = np.float32(window).reshape(1, 1, 2, 2)
    compare(functools.partial(F.max_pool2d, kernel_size=2, padding=padding), x)


@each_method
@pytest.mark.parametrize("poisoned", range(3))
def test_a_nan_shows_in_a_convolution(poisoned):
    inputs = [normal(2, 3, 5, 5), normal(4, 3, 3, 3), normal(4)]
    inputs[poisoned].flat[2] = np.nan
    compare(functools.partial(F.conv2d, padding=1), *inputs)


def test_a_long_sum_in_one_thread():
    pool = functools.partial(F.avg_pool2d, kernel_size=(100, 150))
    compare(pool, np.full((1, 1, 100, 150), 0.7, "f4"), tolerance=1e-6)
