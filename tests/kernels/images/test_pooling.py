import functools

import numpy as np
import pytest
from hypothesis import given, strategies as st

import nnlite
import nnlite.nn.functional as F
from nnlite.ops import max_pool, pooling
from tests.kernels.harness import arrays, compare, kernels_on, lay_out, task_counts
from tests.kernels.images.layers import channel_counts, examples, pairs


@st.composite
def pools(draw, dilation):
    """Images, and options with padding of up to all but one cell of the window on each side."""
    kernel, dilation = draw(pairs(1, 4)), draw(dilation)
    size = [(k - 1) * d + draw(st.integers(1, 7)) for k, d in zip(kernel, dilation, strict=True)]
    x = draw(arrays((draw(st.integers(1, 3)), draw(channel_counts), *size)))
    padding = tuple(draw(pairs(0, k - 1)) for k in kernel)
    return x, {"kernel": kernel, "stride": draw(pairs(1, 4)), "padding": padding}, dilation


@examples(40)
@given(pools(pairs(1, 2)), st.sampled_from([None, 0, np.nan, np.inf, -np.inf]), task_counts)
def test_max_pool_with_ties_and_values_that_are_not_finite(pool, special, tasks):
    x, options, dilation = pool
    if special is not None:
        x[x < (-1 if np.isnan(special) or special > 0 else 1)] = special
    function = functools.partial(max_pool._max_pool2d, dilation=dilation, **options)
    assert {"_max_pool", "unpool"} <= compare(function, x, tasks=tasks, floor=1)


@examples(20)
@given(pools(st.just((1, 1))), task_counts)
def test_avg_pool(pool, tasks):
    x, options, _ = pool
    function = functools.partial(pooling.AVG_POOL2D, divisor=-3, **options)
    assert {"_sum_pool", "unpool"} <= compare(function, x, tasks=tasks, floor=1)


@pytest.mark.parametrize("length", [256, 257, 700])
def test_the_last_cell_of_a_long_window_can_win(length):
    x = lay_out(np.arange(3 * length, dtype="f4").reshape(1, 3, length))
    compare(lambda x: F.max_pool1d(x, length), x)


@pytest.mark.parametrize(
    ("cells", "largest", "winner"),
    [([0, 0, 0, 0], 0, 0), ([2, np.nan, 9, np.nan], np.nan, 1), ([-np.inf] * 4, -np.inf, 0)],
)
def test_the_first_of_equal_cells_wins(cells, largest, winner):
    x = nnlite.tensor(np.array(cells, "f4").reshape(1, 1, 2, 2), requires_grad=True)
    with kernels_on() as launched:
        y = F.max_pool2d(x, 2)
        y.sum().backward()
    assert "unpool" in launched
    np.testing.assert_equal(y.item(), largest)
    assert x.grad.flatten().tolist() == np.eye(4)[winner].tolist()


def test_an_average_takes_no_pass_of_its_own_to_divide():
    x = nnlite.arange(4.0).reshape(1, 1, 2, 2).requires_grad_()
    with kernels_on():
        y = F.avg_pool2d(x, 2)
        assert y.grad_fn.op.name == "avg_pool2d"
        y.backward(y.detach())
    assert y.item() == 1.5
    assert x.grad.flatten().tolist() == [0.375] * 4
