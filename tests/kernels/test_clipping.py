"""Gradient norms and clipping."""

import numpy as np
import pytest
from hypothesis import given, strategies as st

import nnlite
from nnlite.nn.utils import clip_grad
from tests.kernels.harness import arrays, assert_close, kernels_off, kernels_on, task_counts
from tests.kernels.test_updates import OVERLAPS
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


@each_clipper
@pytest.mark.parametrize("views", OVERLAPS.values(), ids=OVERLAPS)
def test_gradients_that_share_memory_are_clipped_in_turn(clip, views):
    results = np.full((2, 60, 500), 2, np.float32)
    for base, switch in zip(results, (kernels_off(), kernels_on()), strict=True):
        params = [nnlite.zeros(view.shape, requires_grad=True) for view in views(base)]
        for param, view in zip(params, views(base), strict=True):
            param.grad = nnlite.from_numpy(view)
        with switch as launched:
            clip(params, 1)
    assert "_scale_and_clamp" not in launched and results.max() <= 1
    np.testing.assert_allclose(*results, 1e-5)
