"""Recurrent layers, attention and embedding."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, strategies as st

import nnlite
import nnlite.nn.functional as F
from nnlite.ops.recurrent import GATES, recur
from tests.kernels.harness import (
    any_textures,
    arrays,
    compare,
    compare_terms,
    kernels_on,
    lay_out,
    normal,
    real_cases,
    task_counts,
    textured,
)
from tests.support import examples

each_kind = pytest.mark.parametrize("kind", GATES)


def layer(kind, reverse=False):
    def run(x, *rest):
        return recur(kind, kind, x, rest[:-5], rest[-5:-1], rest[-1], reverse)

    return run


def layer_shapes(kind, steps, batch, features, hidden):
    rows, state = GATES[kind] * hidden, [(batch, hidden)] * (2 if kind == "lstm" else 1)
    return [(steps, batch, features), *state, (rows, features), (rows, hidden), (rows,), (rows,)]


@each_kind
@examples(15)
@given(
    data=st.data(),
    sizes=st.tuples(st.integers(1, 5), st.integers(1, 30), st.integers(1, 9), st.integers(1, 70)),
    flags=st.tuples(*[st.booleans()] * 4),
    tasks=task_counts,
)
def test_recurrent_layer(kind, data, sizes, flags, tasks):
    (steps, batch, _, _), (reverse, biased, padded, from_zeros) = sizes, flags
    inputs = [data.draw(arrays(shape, scale=0.2)) for shape in layer_shapes(kind, *sizes)]
    if not biased:
        inputs[-2:] = None, None
    if from_zeros:
        inputs[1][...] = 0
    lengths = None
    if padded:
        lengths = np.array(
            data.draw(st.lists(st.integers(0, steps), min_size=batch, max_size=batch))
        )
        inputs[0][np.arange(steps)[:, None] >= lengths] = np.nan
    launched = compare(layer(kind, reverse), *inputs, lengths, tasks=tasks, floor=0.1)
    assert {"scan", "scan_back"} <= launched


@pytest.mark.parametrize(("batch", "tasks"), [(3, 1), (3, 3), (33, 16)])
def test_a_state_wider_than_a_block(batch, tasks):
    inputs = [normal(*shape) / 24 for shape in layer_shapes("lstm", 3, batch, 5, 530)]
    compare(layer("lstm"), *inputs, None, tasks=tasks, frozen=[1, 2])


@each_kind
@pytest.mark.parametrize("poisoned", [0, 1, -3])
def test_a_nan_shows_in_a_recurrent_layer(kind, poisoned):
    inputs = [normal(*shape) / 4 for shape in layer_shapes(kind, 3, 2, 4, 5)]
    inputs[poisoned].flat[3] = np.nan
    compare(layer(kind), *inputs, None)


def attend(**options):
    def run(q, k, v, mask=None):
        nnlite.manual_seed(3)
        return F.scaled_dot_product_attention(q, k, v, mask, **options)

    return run


@examples(40)
@given(
    st.data(),
    st.tuples(st.integers(1, 3), st.integers(1, 3)),
    st.tuples(*[st.integers(1, 20) | st.integers(90, 210)] * 2),
    st.tuples(st.integers(1, 40), st.integers(1, 40)),
    st.fixed_dictionaries({"is_causal": st.booleans(), "dropout_p": st.sampled_from([0, 0.3])}),
    st.sampled_from([None, "bool", "float"]),
)
def test_attention(data, batch, lengths, widths, options, masked):
    shapes = (lengths[0], widths[0]), (lengths[1], widths[0]), (lengths[1], widths[1])
    inputs = [data.draw(arrays((*batch, *shape))) for shape in shapes]
    if masked:
        shape = [data.draw(st.sampled_from([size, 1])) for size in (*batch, *lengths)]
        mask = data.draw(arrays(shape))
        inputs.append(mask > 0 if masked == "bool" else mask)
    tasks = data.draw(task_counts)
    assert "_attend_backward" in compare(attend(**options), *inputs, tasks=tasks, floor=10)


def window(queries, keys, back, ahead):
    gaps = np.arange(keys) - np.arange(queries)[:, None]
    return (-back <= gaps) & (gaps <= ahead)


MASKS = {
    "sliding": window(700, 700, 100, 0),
    "padded at both ends": window(1, 700, -70, 610),
    "some queries see nothing": window(700, 700, -300, 350),
}


@pytest.mark.parametrize("additive", [False, True])
@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
def test_attention_skips_hidden_keys(mask, additive):
    mask = np.where(mask, normal(*mask.shape), np.float32(-np.inf)) if additive else mask
    inputs = normal(1, 2, 700, 5), normal(1, 2, 700, 5)[:, ::-1], normal(1, 2, 700, 70)
    compare(attend(dropout_p=0.2), *inputs, mask)


def test_skipping_changes_no_bit():
    def first_column(poison):
        q, k, v = normal(1, 1, 700, 5), normal(1, 1, 700, 5) ** 2, normal(1, 1, 700, 2)
        v[..., 1] = poison  # which must be multiplied even by weights of 0
        with kernels_on():
            return attend()(q, k, v, MASKS["sliding"]).numpy()[..., 0].tobytes()

    assert first_column(np.nan) == first_column(0)


@pytest.mark.parametrize("queries", [1, 3, 5, 8])
def test_a_few_queries_among_many_keys(queries):
    inputs = normal(2, 3, queries, 24), normal(2, 3, 333, 24), normal(2, 3, 333, 70)
    mask = normal(2, 1, queries, 333) > 0
    assert "_attend_few" in compare(attend(dropout_p=0.2), *map(lay_out, inputs), mask)


def test_attention_needs_memory_in_proportion_to_the_length():
    def peak(length):
        q = nnlite.tensor(normal(1, 1, length, 4), requires_grad=True)
        with kernels_on(1):
            tracemalloc.start()
            attend(is_causal=True)(q, q, q).sum().backward()
            most = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        return most

    with kernels_on(1):  # compiling takes memory too
        attend()(*[nnlite.ones(1, 1, 9, 1, requires_grad=True)] * 3).sum().backward()
    assert peak(4000) < 4.5 * peak(1000)


def attention_terms(q, k, v, shown, slopes):
    """The sum of the terms' magnitudes, for the result and for the gradients of q, k and v."""
    q, k, v = np.float64(q), np.float64(k), abs(np.float64(v))
    with np.errstate(all="ignore"):
        weights = np.exp(q @ k.mT) * shown
        weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-300)
        grad = abs(textured(slopes, (*q.shape[:-1], v.shape[-1])))
        each = grad @ v.mT
        scores = np.where(weights > 0, weights * (each + (weights * each).sum(-1)[..., None]), 0)
        return [weights @ v, scores @ abs(k), scores.mT @ abs(q), weights.mT @ grad]


@st.composite
def real_attention(draw, longest):
    """A function, its arrays, and options that hold it to its terms."""
    queries, keys, causal = *draw(st.tuples(*[st.integers(1, longest)] * 2)), draw(st.booleans())
    mild, slopes = st.sampled_from(["noise", "rectified", "mask", "constant"]), draw(any_textures)
    q, k = (textured(draw(mild), (1, 2, length, 5)) for length in (queries, keys))
    v, mask = textured(draw(any_textures), (1, 2, keys, 9)), normal(queries, keys) > -0.5
    terms = attention_terms(q, k, v, np.tril(mask) if causal else mask, slopes)
    return (attend(is_causal=causal, scale=1), q, k, v, mask), {"slopes": slopes, "terms": terms}


@examples(30)
@given(real_attention(130))
def test_attention_on_real_data(case):
    compare_terms(*case[0], **case[1])


def hidden_value(operand, value, by_mask):
    """Attention with a value that most queries may not look at, or that is one query's."""
    inputs = [normal(1, 1, 120, 4) for _ in range(3)]
    inputs[operand][0, 0, 110 if operand else 5, 1] = value
    mask = np.tri(120, dtype=bool) & (np.arange(120) != 110) if by_mask else None
    return attend(is_causal=not by_mask), *inputs, mask


@pytest.mark.parametrize("by_mask", [False, True])
@pytest.mark.parametrize("operand", range(3))
def test_a_nan_goes_through_a_mask_only_as_in_the_definition(operand, by_mask):
    compare(*hidden_value(operand, np.nan, by_mask))


@pytest.mark.parametrize("by_mask", [False, True])
@pytest.mark.parametrize(("operand", "value"), [(1, 3e38), (1, np.nan), (2, 3e38)])
def test_what_a_query_may_not_see_changes_none_of_its_bits(operand, value, by_mask):
    def early(function, *inputs):
        with kernels_on():
            return function(*inputs).numpy()[:, :, :110].tobytes()

    assert early(*hidden_value(operand, value, by_mask)) == early(*hidden_value(1, 0, by_mask))


@examples(25)
@given(st.data(), st.tuples(st.integers(1, 9), st.integers(1, 40)), st.sampled_from([None, 0]))
def test_embedding(data, shape, padding_idx):
    picks = np.random.default_rng(shape).integers(
        0, shape[0], data.draw(st.sampled_from([(), (7, 5)]))
    )
    indices = lay_out(picks, range(picks.ndim)[::-1], data.draw(st.sampled_from([1, 2])))

    def look_up(indices, weight):
        return F.embedding(indices, weight, padding_idx)

    data.draw(real_cases(st.tuples(st.just(look_up), st.just(indices), arrays(shape))))()
