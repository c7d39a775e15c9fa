"""Gradient norms and clipping."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnlite
from nnlite.nn.utils import clip_grad
from tests.kernels.harness import arrays, assert_close, kernels_off, kernels_on, task_counts
from tests.support import examples

CLIPPERS = (
    clip_grad.clip_grad_norm_,
    clip_grad.clip_grad_norm_per_tensor_,
    clip_grad.clip_grad_value_,
)
each_clipper = pytest.mark.parametrize("clip", CLIPPERS)


def clipped(clip, gradients, dtype, limit):
    params = [nnlite.from_numpy(np.zeros(grad.shape, dtype)) for grad in gradients]
    for param, grad in zip(params, gradients, strict=True):
        param.requires_grad_().grad = nnlite.from_numpy(grad.astype(dtype))
    norm = clip_grad.get_total_norm([param.grad for param in params])
    clip(params, limit)
    return [np.asarray(x) for x in (norm, *(param.grad for param in params))]


def check(clip, gradients, limit, tasks=3, forced=True):
    with kernels_off():
        expected = clipped(clip, gradients, np.float64, limit)
    with kernels_on(tasks, forced=forced) as launched:
        actual = clipped(clip, gradients, np.float32, limit)
    for result, truth in zip(actual, expected, strict=True):
        assert_close(result, truth)
    return launched


@each_clipper
@examples(15)
@given(data=st.data(), limit=st.sampled_from([0.5, 5, 1000]), tasks=task_counts)
def test_clipping(clip, data, limit, tasks):
    shapes = data.draw(st.lists(st.lists(st.integers(1, 30), max_size=2), min_size=1, max_size=4))
    gradients = [data.draw(arrays(shape)) for shape in shapes]
    assert "_sum_squares" in check(clip, gradients, limit, tasks)


@each_clipper
@pytest.mark.parametrize("forced", [True, False])
@pytest.mark.parametrize("value", [1e30, 1e-30, np.nan, np.inf])
def test_extreme_gradients(clip, value, forced):
    check(clip, [np.full(20, value, np.float32), np.zeros(3, np.float32)], 1, forced=forced)
