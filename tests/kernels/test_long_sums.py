"""Sums of very many equal terms, whose roundings all point the same way."""

import functools

import numpy as np
import pytest

import nnlite
import nnlite.nn.functional as F
from tests.kernels.harness import compare, compare_terms, kernels_on, normal


def equal(*shape):
    return np.full(shape, 0.7, "f4")


def test_a_dot_product():
    v = nnlite.from_numpy(equal(20_000_000))
    with kernels_on():
        assert (v @ v).item() == pytest.approx(2e7 * v[0].item() ** 2, rel=1e-5)


#: A function, and the shapes of its arrays.
SUMS = {
    "by sums": (nnlite.matmul, (1, 500_000), (500_000, 2)),
    "dense": (nnlite.matmul, (4, 500_000), (500_000, 2)),
    "batched": (nnlite.matmul, (3, 1, 300_000), (3, 300_000, 2)),
    "a huge batch": (F.linear, (1_000_000, 2), (2, 2), (2,)),
    "a long signal": (F.conv1d, (1, 1, 1_500_000), (1, 1, 2), (1,)),
    "depthwise": (functools.partial(F.conv1d, groups=2), (50_000, 2, 3), (2, 1, 2), (2,)),
    "one word": (lambda table: F.embedding(np.ones(100_000, int), table), (3, 2)),
}


@pytest.mark.parametrize("case", SUMS.values(), ids=SUMS)
def test_each_kind_of_sum(case):
    function, *shapes = case
    compare_terms(function, *(equal(*shape) for shape in shapes), slopes="constant", tolerance=2e-5)


def test_windows_of_a_million_cells():
    x, half = equal(1, 2, 1000, 1000), np.full((2, 1, 1000, 1000), 0.5, "f4")
    with kernels_on():
        np.testing.assert_allclose(F.adaptive_avg_pool2d(x, 1), 0.7, rtol=1e-5)
        np.testing.assert_allclose(F.conv2d(x, half, 1e5 * equal(2), groups=2), 4.2e5, rtol=1e-5)


def test_a_cell_under_many_windows():
    x = nnlite.zeros(1, 1, 11_999, requires_grad=True)
    with kernels_on():
        F.avg_pool1d(x, 6000, 1).backward(nnlite.from_numpy(equal(1, 1, 6000)))
    assert x.grad[0, 0, 5999].item() == pytest.approx(0.7, rel=1e-6)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_losses(reduction):
    rows = 500_000
    with kernels_on():
        squares = F.mse_loss(equal(rows, 2), 0 * equal(rows, 2), reduction=reduction)
        entropy = F.cross_entropy(equal(rows, 2), np.zeros(rows, int), reduction=reduction)
    count = rows if reduction == "sum" else 1
    assert squares.item() == pytest.approx(0.49 * (2 * rows if count > 1 else 1), rel=1e-5)
    assert entropy.item() == pytest.approx(np.log(2) * count, rel=1e-5)


@pytest.mark.parametrize("mean", [1e4, 1.3e7])
def test_norms_of_values_that_differ_only_in_their_last_digits(mean):
    x = normal(40_000, 2) + np.float32(mean)
    compare(lambda x: F.batch_norm(x, None, None, training=True), x)
    compare(lambda x: F.layer_norm(x, 40_000), x.T)
