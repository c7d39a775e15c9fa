import numpy as np
import pytest

import nnlite
from nnlite.data import PadCollate, default_collate


def test_each_field_is_padded_with_its_own_value():
    samples = [([5, 6, 7], np.array([1, 2, 3]), 0, "a"), ([], np.array([4]), 1, "b")]
    words, tags, intents, names = PadCollate((0, -100, None, None))(samples)
    assert words.dtype == nnlite.int64 and words.tolist() == [[5, 6, 7], [0, 0, 0]]
    assert tags.tolist() == [[1, 2, 3], [4, -100, -100]]
    assert intents.tolist() == [0, 1] and names == ("a", "b")


def test_lengths_and_several_axes():
    batch = PadCollate(9, lengths=True)([{"x": nnlite.ones(1, 2)}, {"x": nnlite.zeros(2, 1)}])
    assert batch["x"].values.tolist() == [[[1, 1], [9, 9]], [[0, 9], [0, 9]]]
    assert batch["x"].lengths.tolist() == [1, 2]


def test_gradients_pass_through_padding():
    short = nnlite.ones(1, requires_grad=True)
    batch = PadCollate(5)([short, nnlite.ones(2)])
    (batch * 3).sum().backward()
    assert batch.tolist() == [[1, 5], [1, 1]] and short.grad.tolist() == [3]


@pytest.mark.parametrize(
    ("collate", "samples", "message"),
    [
        (default_collate, [np.ones(2), np.ones(3)], r"\(2,\), \(3,\).*PadCollate"),
        (default_collate, [[1], [1, 2]], "1 and of 2 items"),
        (default_collate, [{"a": 1}, {"b": 1}], r"\['b'\], expected \['a'\]"),
        (default_collate, [None], "got NoneType"),
        (PadCollate(), [np.ones(2), np.ones((2, 2))], "equal numbers of axes"),
        (PadCollate((0,)), [([1], [2])], "field 1"),
    ],
)
def test_samples_that_do_not_fit(collate, samples, message):
    with pytest.raises((ValueError, TypeError), match=message):
        collate(samples)
