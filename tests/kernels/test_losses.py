"""Softmax and the losses."""

import functools

import numpy as np
import pytest
from hypothesis import given, strategies as st

import nnlite
import nnlite.nn.functional as F
from tests.kernels.harness import arrays, compare, lay_out, task_counts
from tests.support import examples

shapes = st.lists(st.integers(1, 35), min_size=1, max_size=3).map(tuple)


@pytest.mark.parametrize("function", [F.softmax, F.log_softmax])
@examples(25)
@given(data=st.data(), shape=shapes, scale=st.sampled_from([1, 10]), tasks=task_counts)
def test_softmax(function, data, shape, scale, tasks):
    along = functools.partial(function, dim=data.draw(st.integers(0, len(shape) - 1)))
    compare(along, data.draw(arrays(shape, scale=scale)), tasks=tasks, floor=1)


@examples(60)
@given(
    st.data(),
    st.tuples(st.integers(1, 20), st.integers(1, 70)),
    st.fixed_dictionaries(
        {
            "ignore_index": st.sampled_from([-100, 0]),
            "label_smoothing": st.sampled_from([0, 0.1, 1]),
            "reduction": st.sampled_from(["mean", "sum", "none"]),
        }
    ),
    st.booleans(),
    task_counts,
)
def test_cross_entropy(data, shape, options, weighted, tasks):
    label = st.integers(0, shape[1] - 1) | st.just(options["ignore_index"])
    labels = data.draw(st.lists(label, min_size=shape[0], max_size=shape[0]))
    inputs = (
        data.draw(arrays(shape, scale=3)),
        lay_out(np.array(labels), step=data.draw(st.sampled_from([1, -2]))),
        lay_out(abs(data.draw(arrays(shape[1:]))) + 0.1, step=2) if weighted else None,
    )
    loss = functools.partial(F.cross_entropy, **options)
    compare(loss, *inputs, tasks=tasks, frozen=[2], floor=1)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
@examples(15)
@given(data=st.data(), shape=shapes, tasks=task_counts, forced=st.booleans())
def test_mse_loss(reduction, data, shape, tasks, forced):
    loss = functools.partial(F.mse_loss, reduction=reduction)
    compare(loss, data.draw(arrays(shape)), data.draw(arrays(shape)), tasks=tasks, forced=forced)


ON_LOGITS = {
    "softmax": lambda x, labels: F.softmax(x, 1),
    "log_softmax": lambda x, labels: F.log_softmax(x, 1),
    "across": lambda x, labels: F.softmax(x, 0),
    "log_across": lambda x, labels: F.log_softmax(x, 0),
    "cross_entropy": F.cross_entropy,
    "summed": functools.partial(F.cross_entropy, reduction="sum"),
    "smoothed": functools.partial(F.cross_entropy, label_smoothing=0.1),
}
on_logits = pytest.mark.parametrize("function", ON_LOGITS.values(), ids=ON_LOGITS)


@on_logits
@pytest.mark.parametrize("forced", [True, False])
@pytest.mark.parametrize("extreme", [np.nan, np.inf, -np.inf, 1e4, -1e4])
def test_extreme_logits(function, extreme, forced):
    logits = np.linspace(-2, 2, 3 * 19, dtype=np.float32).reshape(3, 19)
    logits[1, 17] = extreme
    compare(function, logits, np.array([0, 5, 18]), forced=forced)


@on_logits
def test_many_classes_with_a_long_tail(function):
    logits = np.full((2, 37_000), -17, np.float32)
    logits[:, 3] = 0
    compare(function, logits, np.array([3, 36_999]), floor=1)


@examples(15)
@given(st.data(), st.integers(1, 40), st.integers(1, 4), st.integers(0, 6), task_counts)
def test_ctc_loss(data, steps, count, longest, tasks):
    def counts(most, size):
        return data.draw(st.lists(st.integers(0, most), min_size=size, max_size=size))

    labels = nnlite.tensor(counts(2, count * longest), dtype=nnlite.int64).view(count, longest) + 1
    lengths = counts(steps, count), counts(longest, count)

    def loss(x):
        return F.ctc_loss(x.log_softmax(2), labels, *lengths, 0, "none", zero_infinity=True)

    x = data.draw(arrays((steps, count, 4), scale=3))
    assert "_align_back" in compare(loss, x, tasks=tasks, floor=1)
