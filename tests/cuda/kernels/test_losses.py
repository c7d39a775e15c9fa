"""Softmax and the losses."""

import functools

import numpy as np
import pytest
from hypothesis import given, strategies as st

import nnlite.nn.functional as F
from tests.cuda.harness import compare
from tests.kernels.harness import arrays, lay_out, normal
from tests.kernels.test_losses import on_logits
from tests.support import examples

shapes = st.lists(st.integers(1, 5) | st.just(37), min_size=1, max_size=2).map(tuple)
reductions = st.sampled_from(["mean", "sum", "none"])


@pytest.mark.parametrize("function", [F.softmax, F.log_softmax])
@examples(10)
@given(data=st.data(), shape=shapes, scale=st.sampled_from([1, 10]))
def test_softmax(function, data, shape, scale):
    along = functools.partial(function, dim=data.draw(st.integers(0, len(shape) - 1)))
    compare(along, data.draw(arrays(shape, scale=scale)), floor=1)


@examples(40)
@given(
    st.data(),
    st.tuples(st.integers(1, 20), st.integers(1, 70)),
    st.sampled_from([-100, 0]),
    st.sampled_from([0, 0.1, 1]),
    reductions,
)
def test_cross_entropy(data, shape, ignored, smoothing, reduction):
    label = st.integers(0, shape[1] - 1) | st.just(ignored)
    labels = np.array(data.draw(st.lists(label, min_size=shape[0], max_size=shape[0])))
    loss = functools.partial(
        F.cross_entropy, ignore_index=ignored, label_smoothing=smoothing, reduction=reduction
    )
    weight = data.draw(st.none() | st.just(lay_out(abs(normal(shape[1])) + 0.1, step=2)))
    logits = data.draw(arrays(shape, scale=3))
    compare(loss, logits, lay_out(labels, step=-2), weight, frozen=[2], floor=1)


def test_a_batch_that_is_all_ignored_has_no_loss_whatever_its_logits():
    logits = np.full((2, 3), np.nan, np.float32)
    compare(F.cross_entropy, logits, np.array([-100, -100]))


@on_logits
@pytest.mark.parametrize("extreme", [np.nan, np.inf, -np.inf, 1e4, -1e4])
def test_extreme_logits(function, extreme):
    logits = np.linspace(-2, 2, 3 * 19, dtype=np.float32).reshape(3, 19)
    logits[1, 17] = extreme
    compare(function, logits, np.array([0, 5, 18]))


@on_logits
def test_rows_that_take_a_whole_block(function):
    compare(function, normal(3, 1500), np.array([3, 1499, 700]), floor=1)


def test_more_rows_than_a_block_has_threads():
    compare(F.cross_entropy, normal(300, 3), np.arange(300) % 3)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize("shape", [(), (7, 3), (4, 8, 9, 9)])
@examples(3)
@given(data=st.data())
def test_mse_loss(reduction, shape, data):
    loss = functools.partial(F.mse_loss, reduction=reduction)
    compare(loss, data.draw(arrays(shape)), data.draw(arrays(shape)))
