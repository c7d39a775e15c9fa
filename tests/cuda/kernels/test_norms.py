"""Batch norm and layer norm."""

import numpy as np
import pytest
from hypothesis import given, strategies as st

import nnlite.nn.functional as F
from nnlite import nn
from tests.cuda.harness import compare
from tests.kernels.harness import arrays, normal
from tests.support import examples

lengths = st.sampled_from([3, 4, 8, 35, 136])


def batch_norm(x, weight, bias, training=True):
    """The running statistics are tied to x, so that they can pass for results."""
    mean, var = x.new_full(x.shape[1], 0.5), x.new_full(x.shape[1], 2)
    y = F.batch_norm(x, mean, var, weight, bias, training, momentum=0.3)
    nothing = x[:0].sum()
    return y, mean + nothing, var + nothing


def layer_norm(x, weight, bias):
    return F.layer_norm(x, x.shape[-1], weight, bias)


def affine(data, length):
    return [data.draw(arrays((length,)) | st.none()) for _ in range(2)]


@pytest.mark.parametrize("training", [True, False])
@examples(12)
@given(data=st.data(), channels=lengths, rest=st.lists(st.integers(1, 4), max_size=2))
def test_batch_norm(training, data, channels, rest):
    x = data.draw(arrays((5, channels, *rest)))
    taken = compare(lambda *a: batch_norm(*a, training), x, *affine(data, channels), floor=1)
    assert ("batch_norm" if training else "batch_norm_eval") in taken


def test_a_cumulative_average_takes_its_share_from_the_device():
    def twice(x):
        layer = nn.BatchNorm1d(3, momentum=None, affine=False).to(x)
        return layer(x) + layer(2 * x + 1) + layer.running_mean + layer.running_var

    assert "running_statistics" in compare(twice, normal(6, 3))


@examples(15)
@given(st.data(), st.lists(st.integers(1, 5), max_size=2), lengths)
def test_layer_norm(data, batch, length):
    compare(layer_norm, data.draw(arrays((*batch, length))), *affine(data, length), floor=10)


@pytest.mark.parametrize("norm", [batch_norm, layer_norm])
@pytest.mark.parametrize("shape", [(600, 33), (300, 132), (5, 1025), (5, 4100)])
def test_long_rows_and_tall_columns(norm, shape):
    compare(norm, normal(*shape), normal(shape[1]), normal(shape[1]))


@pytest.mark.parametrize("norm", [batch_norm, layer_norm])
def test_a_large_mean_does_not_swamp_the_variance(norm):
    compare(norm, normal(600, 33) + 1000, None, None, tolerance=3e-4)


@pytest.mark.parametrize("norm", [batch_norm, layer_norm])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_bad_value_shows(norm, poison):
    x = normal(6, 4)
    x[2, 1] = poison
    compare(norm, x, normal(4), normal(4))
