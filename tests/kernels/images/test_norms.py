import numpy as np
import pytest
from hypothesis import given, strategies as st

import nnlite
import nnlite.nn.functional as F
from tests.kernels.harness import arrays, compare, kernels_on, lay_out, task_counts, textured
from tests.kernels.images.layers import channel_counts, examples, normal, pairs

image_shapes = st.builds(
    lambda count, channels, size: (count, channels, *size),
    st.integers(4, 7),
    channel_counts,
    pairs(1, 9),
)


def batch_norm(x, weight=None, bias=None):
    return F.batch_norm(x, None, None, weight, bias, training=True)


def layer_norm(x, weight=None, bias=None):
    return F.layer_norm(x, x.shape[-1], weight, bias)


def rms_norm(x, weight=None):
    return F.rms_norm(x, x.shape[-1], weight, 1e-5)


def optional(size):
    return st.none() | arrays((size,))


@examples(25)
@given(st.data(), image_shapes, task_counts)
def test_batch_norm(data, shape, tasks):
    inputs = data.draw(st.tuples(arrays(shape), optional(shape[1]), optional(shape[1])))
    assert {"_channel_sums", "_channel_affine"} <= compare(batch_norm, *inputs, tasks=tasks)


@examples(15)
@given(st.data(), image_shapes, task_counts)
def test_batch_norm_in_evaluation(data, shape, tasks):
    x, mean, var = data.draw(st.tuples(arrays(shape), arrays(shape[1:2]), arrays(shape[1:2])))
    inputs = x, mean, np.abs(var, out=var), *data.draw(st.tuples(*[optional(shape[1])] * 2))
    assert "_channel_affine" in compare(F.batch_norm, *inputs, tasks=tasks, frozen=(1, 2))


@examples(25)
@given(st.data(), image_shapes, st.integers(1, 3), st.sampled_from([0, 1e4]), task_counts)
def test_group_norm(data, shape, groups, mean, tasks):
    count, size, height, width = shape
    x = data.draw(arrays((count - 3, groups * size, height + 3, width)))
    x += np.float32(mean)
    inputs = data.draw(st.tuples(*[optional(groups * size)] * 2))
    found = compare(lambda x, *rest: F.group_norm(x, groups, *rest), x, *inputs, tasks=tasks)
    assert "_channel_affine" in found


@pytest.mark.parametrize("shape", [(64, 256, 1), (2, 3, 61, 61)])
def test_group_norm_leaves_few_pixels_and_short_rows_to_layer_norm(shape):
    with kernels_on(forced=False) as launched:
        F.group_norm(normal(*shape), 1)
    assert launched and "_channel_sums" not in launched


def test_the_running_statistics_are_the_batchs():
    x, mean, var = 3 + 2 * normal(5, 7, 4, 3), nnlite.zeros(7), nnlite.zeros(7)
    with kernels_on() as launched:
        F.batch_norm(x, mean, var, training=True, momentum=1)
    assert "_channel_sums" in launched
    np.testing.assert_allclose(mean, x.mean((0, 2, 3)), 1e-5)
    np.testing.assert_allclose(var, x.var((0, 2, 3), ddof=1), 1e-5)


@pytest.mark.parametrize(("mean", "passes"), [(1, 1), (30, 2)])
def test_only_a_mean_far_from_zero_costs_a_second_pass(mean, passes):
    with kernels_on() as launched:
        batch_norm(normal(500, 3) + np.float32([0, mean, 0]))
    assert launched.count("_channel_sums") == passes


@examples(25)
@given(st.data(), st.lists(st.integers(1, 6), max_size=2), st.integers(4, 150), task_counts)
def test_layer_norm(data, leading, size, tasks):
    inputs = data.draw(st.tuples(arrays((*leading, size)), optional(size), optional(size)))
    assert {"_layer_norm", "_layer_norm_gradient"} <= compare(layer_norm, *inputs, tasks=tasks)


@examples(15)
@given(st.data(), st.lists(st.integers(1, 6), max_size=2), st.integers(4, 150), task_counts)
def test_rms_norm(data, leading, size, tasks):
    inputs = data.draw(st.tuples(arrays((*leading, size)), optional(size)))
    assert {"_layer_norm", "_layer_norm_gradient"} <= compare(rms_norm, *inputs, tasks=tasks)


@pytest.mark.parametrize("texture", ["background", "pictures", "NaN", "infinity"])
def test_rms_norm_of_long_rows_of_real_data(texture):
    compare(rms_norm, textured(texture, (5, 30_000)), normal(30_000))


@pytest.mark.parametrize("norm", [batch_norm, layer_norm])
@pytest.mark.parametrize("shape", [(40_000, 20), (20, 40_000)])
def test_long_sums_far_from_zero(norm, shape):
    compare(norm, lay_out(normal(*shape) + 1000), normal(shape[1]), normal(shape[1]))


@pytest.mark.parametrize("norm", [batch_norm, layer_norm])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_what_is_not_finite_stays_so(norm, value):
    x = normal(40, 19)
    x[7, 18] = value
    compare(norm, x, normal(19), normal(19))
