"""Recurrent layers and embeddings."""

import numpy as np
import pytest
from hypothesis import given, strategies as st

import nnlite.nn.functional as F
from tests.cuda.harness import compare, compare_on_real_data
from tests.kernels.harness import arrays, lay_out, normal
from tests.kernels.test_sequences import each_kind, layer, layer_shapes
from tests.support import examples


@each_kind
@examples(8)
@given(
    data=st.data(),
    sizes=st.tuples(st.integers(1, 4), st.integers(1, 12), st.integers(1, 9), st.integers(1, 70)),
    flags=st.tuples(st.booleans(), st.booleans()),
)
def test_recurrent_layer(kind, data, sizes, flags):
    inputs, (reverse, biased) = layer_shapes(kind, *sizes), flags
    inputs = [data.draw(arrays(shape, scale=0.2)) for shape in inputs]
    inputs[-2:] = inputs[-2:] if biased else (None, None)
    compare(layer(kind, reverse), *inputs, None, floor=0.1)


@each_kind
@pytest.mark.parametrize("reverse", [False, True])
def test_padding_is_never_read(kind, reverse):
    inputs, lengths = [normal(*s) / 4 for s in layer_shapes(kind, 3, 5, 4, 6)], np.arange(5) % 4
    inputs[0][np.arange(3)[:, None] >= lengths] = np.nan
    compare(layer(kind, reverse), *inputs, lengths)


@each_kind
@pytest.mark.parametrize("poisoned", [0, 1, -3])
def test_a_nan_shows_in_a_recurrent_layer(kind, poisoned):
    inputs = [normal(*shape) / 4 for shape in layer_shapes(kind, 3, 2, 4, 5)]
    inputs[poisoned].flat[3] = np.nan
    compare(layer(kind), *inputs, None)


@pytest.mark.parametrize("length", [1, 8, 35, 132])
@examples(5)
@given(
    data=st.data(),
    rows=st.integers(1, 40),
    shape=st.sampled_from([(), (7, 5), (300,)]),
    padding_idx=st.sampled_from([None, 0]),
)
def test_embedding(length, data, rows, shape, padding_idx):
    indices = lay_out(np.random.default_rng(rows).integers(0, rows, shape), range(len(shape))[::-1])
    weight = data.draw(arrays((rows, length)))
    compare_on_real_data(data, lambda i, w: F.embedding(i, w, padding_idx), indices, weight)
