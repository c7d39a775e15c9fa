"""Sequences of different lengths. The layers' plain use is in test_layers.py."""

import numpy as np
import pytest

import nnlite
from nnlite import nn
from tests.nn.twins import arrays_of, assert_same, backpropagate, leaves, tensors

each_layer = pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
LENGTHS = [2, 5, 1, 3]


def batch(name, fill=0.0, lengths=LENGTHS):
    """Four sequences padded to 6 steps, and a first state for 2 layers in 2 directions."""
    stream = np.random.default_rng(0)
    x = stream.normal(size=(6, 4, 3))
    x[np.arange(6)[:, None] >= lengths] = fill
    h, c = stream.normal(size=(2, 4, 4, 5))
    return x, (h, c) if name == "LSTM" else h


def results(engine, layer, inputs, forward, dtype="float64"):
    layer.zero_grad()
    inputs = tensors(engine, inputs, dtype)
    outputs = forward(engine, layer, *inputs)
    backpropagate(engine, outputs)
    return [*leaves(outputs), *(x.grad for x in [*leaves(inputs), *layer.parameters()])]


def by_packing(engine, layer, x, state):
    rnn = engine.nn.utils.rnn
    packed, state = layer(rnn.pack_padded_sequence(x, LENGTHS, layer.batch_first, False), state)
    return rnn.pad_packed_sequence(packed, layer.batch_first, total_length=6)[0], state


def by_lengths(engine, layer, x, state):
    return layer(x, state, lengths=LENGTHS)


@each_layer
@pytest.mark.parametrize("forward", [by_packing, by_lengths])
@pytest.mark.parametrize("batch_first", [False, True])
def test_packing_and_lengths_match_pytorchs_packing(name, forward, batch_first):
    torch = pytest.importorskip("torch")
    options = {"bidirectional": True, "batch_first": batch_first}
    theirs, ours = (getattr(e.nn, name)(3, 5, 2, **options).double() for e in (torch, nnlite))
    theirs.load_state_dict({key: torch.tensor(x) for key, x in arrays_of(ours).items()})
    x, state = batch(name)
    inputs = x.swapaxes(0, 1) if batch_first else x, state
    assert_same(results(nnlite, ours, inputs, forward), results(torch, theirs, inputs, by_packing))


@each_layer
@pytest.mark.parametrize("forward", [by_packing, by_lengths])
@pytest.mark.parametrize(("fill", "dtype"), [(np.nan, "float32"), (np.inf, "float64")])
def test_padding_reaches_no_output_state_or_gradient(name, forward, fill, dtype):
    layer = getattr(nn, name)(3, 5, 2, bidirectional=True, dtype=dtype)
    dirty, clean = (results(nnlite, layer, batch(name, f), forward, dtype) for f in (fill, 0))
    assert all(x.isfinite().all() for x in dirty)
    assert_same(dirty, clean, 1e-6)


@each_layer
def test_a_gradient_that_arrives_at_padding_goes_no_further(name):
    layer = getattr(nn, name)(3, 5)
    y, _ = layer(batch(name)[0], lengths=LENGTHS)
    y.backward(np.where(y.numpy() == 0, np.nan, 1))
    assert all(weight.grad.isfinite().all() for weight in layer.parameters())


@each_layer
def test_an_empty_sequence_keeps_its_first_state(name):
    layer = getattr(nn, name)(3, 5, 2, bidirectional=True).double()
    x, first = tensors(nnlite, batch(name, np.nan, [0, 6, 0, 1]), "float64")
    y, last = layer(x, first, lengths=nnlite.tensor([0, 6, 0, 1]))
    assert not y[:, ::2].any() and y[:, 1].all()
    assert_same([h[:, ::2] for h in leaves(last)], [h[:, ::2] for h in leaves(first)], 0)


@each_layer
def test_an_empty_batch_gives_empty_results(name):
    y, state = getattr(nn, name)(3, 5)(nnlite.zeros(2, 0, 3), lengths=[])
    assert (y.shape, leaves(state)[0].shape) == ((2, 0, 5), (1, 0, 5))
    assert leaves(getattr(nn, f"{name}Cell")(3, 5)(nnlite.zeros(0, 3)))[0].shape == (0, 5)


def test_dropout_falls_between_layers_and_only_in_training():
    layer, x = nn.GRU(3, 5, 2, dropout=0.5), nnlite.randn(6, 4, 3)
    y, h = layer(x)
    plain_y, plain_h = layer.eval()(x)
    assert h[0].equal(plain_h[0]) and y.all() and not y.allclose(plain_y)
    assert layer(x)[0].equal(plain_y)


def sequences(engine, lengths):
    stream = np.random.default_rng(0)
    return tensors(engine, tuple(stream.normal(size=(n, 2)) for n in lengths), "float64")


def there_and_back(rnn, items):
    packed = rnn.pack_sequence(items, enforce_sorted=False)
    return packed, rnn.pad_packed_sequence(packed, True, -1.0, 7)


@pytest.mark.parametrize(
    ("lengths", "call"),
    [
        ([2, 0, 3], lambda rnn, items: rnn.pad_sequence(items)),
        ([2, 1, 3], lambda rnn, items: rnn.pad_sequence(items, True, -1.5, "left")),
        ([3, 3, 1], lambda rnn, items: rnn.pack_sequence(items)),
        ([3, 3, 1], lambda rnn, items: rnn.pad_packed_sequence(rnn.pack_sequence(items))),
        ([1, 4, 2, 4], there_and_back),
    ],
)
def test_padding_and_packing_match_pytorch(lengths, call):
    def run(engine):
        items = sequences(engine, lengths)
        outputs = call(engine.nn.utils.rnn, list(items))
        backpropagate(engine, outputs)
        return [*leaves(outputs), *(x.grad for x in items)]

    assert_same(run(nnlite), run(pytest.importorskip("torch")))


def test_tokens_stay_integers():
    items = [nnlite.tensor([2**60 + 1]), np.array([4, 5])]
    padded = nn.utils.rnn.pad_sequence(items, batch_first=True, padding_value=-100)
    assert padded.tolist() == [[2**60 + 1, -100], [4, 5]]


def test_a_packed_sequence_converts_its_data_alone():
    packed = nn.utils.rnn.pack_sequence(sequences(nnlite, [1, 2]), False).to(nnlite.float32)
    assert [x.dtype for x in packed] == [nnlite.float32] + [nnlite.int64] * 3
