"""Values at which the textbook formulas break down, and states that must survive a mistake."""

import math

import numpy as np
import pytest

import nnlite
import nnlite.nn.functional as F
from nnlite import nn


def value_and_gradient(function, values, *args, **options):
    x = nnlite.tensor(values, requires_grad=True)
    y = function(x, *map(nnlite.tensor, args), **options).sum()
    y.backward()
    return y.item(), x.grad.tolist()


def test_bce_with_logits_is_smooth_at_zero_and_finite_far_out():
    loss = F.binary_cross_entropy_with_logits
    value, grad = value_and_gradient(loss, [0.0, -200.0], [1.0, 0.0], reduction="sum")
    assert value == pytest.approx(math.log(2)) and grad == pytest.approx([-0.5, 0])
    assert value_and_gradient(loss, [200.0, -200.0], [0.0, 1.0], reduction="sum") == (400, [1, -1])
    assert value_and_gradient(loss, [math.inf, -math.inf], [1.0, 0.0]) == (0, [0, 0])


def test_bce_of_certain_answers_is_bounded_and_still_teaches():
    value, grad = value_and_gradient(
        F.binary_cross_entropy, [0.0, 1.0, 0.0, 1.0], [0.0, 1.0, 1.0, 0.0], reduction="sum"
    )
    assert value == 200 and grad == pytest.approx([0, 0, -1e12, 1e12])


@pytest.mark.parametrize(("target", "log_target"), [([0.0, 1.0], False), ([-math.inf, 0.0], True)])
def test_kl_div_passes_over_a_masked_class(target, log_target):
    result = value_and_gradient(
        F.kl_div, [-math.inf, -2.0], target, reduction="sum", log_target=log_target
    )
    assert result == (2, [0, -1])


@pytest.mark.parametrize(
    ("function", "total", "slopes"),
    [
        (F.gelu, 1000, [0, 1]),
        (lambda x: F.gelu(x, approximate="tanh"), 1000, [0, 1]),
        (F.silu, 1000, [0, 1]),
        (F.softplus, 1000, [0, 1]),
        (F.elu, 999, [0, 1]),
        (F.logsigmoid, -1000, [1, 0]),
    ],
)
def test_activations_do_not_overflow(function, total, slopes):
    assert value_and_gradient(function, [-1000.0, 1000.0]) == (total, slopes)


def test_huber_of_an_infinite_error_has_a_bounded_gradient():
    assert value_and_gradient(F.huber_loss, [math.inf], [0.0], delta=2) == (math.inf, [2])


@pytest.mark.parametrize(
    "mask", [[[False, False], [True, False]], [[-math.inf] * 2, [0, -math.inf]]]
)
def test_a_query_that_may_look_at_nothing_gives_zeros(mask):
    q, k, v = (nnlite.randn(2, 3, requires_grad=True) for _ in range(3))
    y = F.scaled_dot_product_attention(q, k, v, nnlite.tensor(mask))
    y.sum().backward()
    assert y.tolist() == [[0, 0, 0], v[0].tolist()]
    assert v.grad.tolist() == [[1, 1, 1], [0, 0, 0]]
    assert q.grad.abs().max() < 1e-6 and k.grad.abs().max() < 1e-6


def test_attention_drops_weights_and_keeps_their_mean():
    same = nnlite.zeros(100, 4)
    weights = F.scaled_dot_product_attention(same, same, nnlite.eye(100), dropout_p=0.2).numpy()
    assert (weights == 0).mean() == pytest.approx(0.2, abs=0.02)
    np.testing.assert_allclose(weights[weights != 0], 1 / 80, rtol=1e-5)


@pytest.mark.parametrize("need_weights", [False, True])
def test_multihead_attention_drops_only_in_training(need_weights):
    layer, x = nn.MultiheadAttention(4, 2, dropout=0.5), nnlite.randn(5, 4)

    def repeats():
        first, second = (layer(x, x, x, need_weights=need_weights)[0] for _ in range(2))
        return first.equal(second)

    assert not repeats()
    layer.eval()
    assert repeats()


@pytest.mark.parametrize("layer", [nn.BatchNorm1d(300), nn.LayerNorm(300)])
def test_a_large_mean_does_not_swamp_the_variance(layer):
    assert layer(1e4 + nnlite.randn(300, 300)).std().item() == pytest.approx(1, abs=0.01)


def test_batch_norm_keeps_its_statistics_through_a_refused_or_empty_batch():
    layer = nn.BatchNorm1d(2)
    with pytest.raises(ValueError, match="more than 1 value per channel"):
        layer(nnlite.ones(1, 2))
    assert layer.num_batches_tracked == 0
    assert layer(nnlite.ones(0, 2)).shape == (0, 2)
    assert [layer.running_mean.tolist(), layer.running_var.tolist()] == [[0, 0], [1, 1]]


def test_a_second_derivative_moves_the_running_statistics_once():
    layer, x = nn.BatchNorm1d(1, momentum=0.5), nnlite.tensor([[1.0], [3.0]], requires_grad=True)
    (slope,) = nnlite.autograd.grad(layer(x)[0, 0], x, create_graph=True)
    slope.square().sum().backward()
    assert [x.item() for x in layer.buffers()] == [1, 1.5, 1]
    assert not any(x.requires_grad for x in layer.buffers())


def test_a_training_batch_does_not_disturb_an_earlier_evaluation():
    layer, x = nn.BatchNorm1d(1, eps=0), nnlite.ones(1, 1, requires_grad=True)
    y = layer.eval()(x)
    layer.train()(10 * nnlite.randn(5, 1))
    y.backward()
    assert x.grad.item() == 1


def test_pretrained_vectors_are_frozen_by_default_and_keep_their_padding_row():
    table = nnlite.tensor([[1.0, 2.0], [3.0, 4.0]])
    assert not nn.Embedding.from_pretrained(table)(nnlite.tensor([1])).requires_grad
    layer = nn.Embedding.from_pretrained(table, freeze=False, padding_idx=0)
    rows = layer(nnlite.tensor([0, 1, 1]))
    rows.sum().backward()
    assert rows[0].tolist() == [1, 2] and layer.weight.grad.tolist() == [[0, 0], [2, 2]]
    assert repr(layer) == "Embedding(2, 2, padding_idx=0)"


def test_the_adaptive_softmax_scores_all_classes_as_it_scores_the_targets():
    layer, x = nn.AdaptiveLogSoftmaxWithLoss(8, 9, [2, 5], 2.0), nnlite.randn(9, 8)
    scores = layer.log_prob(x)
    assert scores.diagonal().allclose(layer(x, nnlite.arange(9)).output, atol=1e-6)
    assert scores.exp().sum(1).allclose(nnlite.ones(9)) and layer.predict(x).equal(scores.argmax(1))
