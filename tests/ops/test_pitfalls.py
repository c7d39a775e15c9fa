"""Faults that other engines have shipped, with the right values, on and off the kernels."""

import math

import numpy as np
import pytest

import nnlite
import nnlite.nn.functional as F
from nnlite import inf, nan, ones, tensor
from tests.ops.checks import kernels


@pytest.fixture(autouse=True, params=[False, True], ids=["definition", "kernel"])
def back_end(request):
    with kernels(request.param):
        yield


def run(function, *values):
    """The result, and the gradient of its sum for each input, as lists."""
    leaves = [tensor(x, dtype=nnlite.float32, requires_grad=True) for x in values]
    result = function(*leaves)
    result.sum().backward()
    return result.tolist(), *(x.grad.tolist() for x in leaves)


def test_broadcasting_is_undone():
    _, a, b = run(nnlite.mul, [[1], [2], [3]], [[10, 20]])
    assert (a, b) == ([[30], [30], [30]], [[6, 6]])


@pytest.mark.parametrize(
    "pick",
    [
        lambda x, i: x[i.tolist()],
        lambda x, i: x[i - 3],
        lambda x, i: x.gather(0, i),
        lambda x, i: x.index_select(0, i),
        lambda x, i: F.embedding(i, x[:, None]),
    ],
)
def test_repeated_indices_add_up(pick):
    assert run(lambda x: pick(x, tensor([2, 2, 0, 2])), [5, 6, 7])[1] == [1, 0, 3]


def test_of_repeated_writes_only_the_last_gets_a_gradient():
    index = tensor([1, 1, 0])
    found = run(lambda x, src: x.scatter(0, index, src), [1, 2, 3], [4, 5, 6])
    assert found == ([6, 5, 3], [0, 0, 1], [0, 1, 1])


def test_the_first_of_tied_cells_gets_the_gradient():
    assert run(lambda x: F.max_pool2d(x[None], 2), [[0, 0], [0, 0]])[1] == [[1, 0], [0, 0]]


def test_bce_with_logits_at_its_kink_and_far_out():
    def loss(x):
        return F.binary_cross_entropy_with_logits(x, tensor([1.0, 0]), reduction="sum")

    value, gradient = run(loss, [0, -200])
    assert value == pytest.approx(math.log(2)) and gradient == [-0.5, 0]


@pytest.mark.parametrize(
    ("function", "x", "gradient"),
    [
        (nnlite.norm, [0, 0], [0, 0]),
        (nnlite.std, [3, 3], [0, 0]),
        (nnlite.prod, [0, 2, 3], [6, 0, 0]),
        (lambda x: x**0, [0], [0]),
        (lambda x: 0**x, [2], [0]),
        (nnlite.sigmoid, [-200, 200], [0, 0]),
        (nnlite.tanh, [-200, 200], [0, 0]),
        (nnlite.logsumexp, [1e4, -inf], [1, 0]),
    ],
)
def test_gradients_at_singular_points(function, x, gradient):
    assert run(function, x)[1] == pytest.approx(gradient, abs=1e-30)


@pytest.mark.parametrize(
    "loss",
    [
        lambda x: F.cross_entropy(x, tensor([0])),
        lambda x: F.cross_entropy(x, tensor([[1.0, 0, 0]])),
        lambda x: F.nll_loss(x.log_softmax(1), tensor([0])),
        lambda x: -x.softmax(1)[0, 0].log(),
    ],
)
def test_logits_may_be_masked_with_minus_infinity(loss):
    value, (gradient,) = run(loss, [[2, -inf, 2]])
    assert value == pytest.approx(math.log(2)) and gradient == pytest.approx([-0.5, 0, 0.5])


@pytest.mark.parametrize("loss", [F.cross_entropy, F.nll_loss])
def test_a_batch_of_ignored_labels_has_loss_and_gradient_zero(loss):
    assert run(lambda x: loss(x, tensor([-100])), [[1, -inf]]) == (0, [[0, 0]])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / np.sqrt(2),
        lambda x: np.sqrt(2) * x,
        lambda x: np.ones(2) - x,
        lambda x: np.ones((2, 2)) @ x,
        lambda x: x * np.arange(2),
        lambda x: x ** np.float64(2),
        lambda x: x.add(x, alpha=np.float64(2)),
        lambda x: x.clamp(np.float64(0), np.float64(1)),
        lambda x: x.norm(np.float64(3)),
        lambda x: F.leaky_relu(x, np.float64(0.1)),
        lambda x: F.dropout(x, np.float64(0.1)),
        lambda x: F.mse_loss(x, np.zeros(2)),
    ],
)
def test_numpy_float64_does_not_widen_float32(function):
    x = ones(2, requires_grad=True)
    y = function(x)
    y.sum().backward()
    assert (y.dtype, x.grad.dtype) == (nnlite.float32, nnlite.float32)


def test_a_number_keeps_its_digits_in_float64():
    x = ones(1, dtype=nnlite.float64)
    for y in x * 0.1, x.clamp(max=0.1), x.masked_fill(x > 0, 0.1), x.clone().fill_(0.1):
        assert y.item() == 0.1


def test_long_sums_keep_their_small_terms():
    tenths = nnlite.full((500_000, 2), 0.1)
    for total in tenths.sum(0)[0], tenths.T.sum(1)[0], tenths[:, 0].cumsum(0)[-1], tenths.sum() / 2:
        assert total.item() == pytest.approx(50_000, rel=1e-6)
    assert ones(100_000, dtype=nnlite.float16).mean().item() == 1
    assert (tensor([1.0, 2, 3]) + 1e6).var().item() == 1


def test_cells_that_no_window_reaches_get_a_gradient_of_zero():
    _, gradient = run(lambda x: F.conv2d(x[None], ones(1, 1, 2, 2), stride=2), np.ones((5, 5)))
    assert gradient == [[1, 1, 1, 1, 0]] * 4 + [[0] * 5]


def test_max_pool_keeps_nan_and_minus_infinity_inside_their_window():
    def pool(x):
        return F.max_pool2d(x[None], 2)[0, 0]

    values, gradient = run(pool, [[2, nan, -inf, -inf], [9, 1, -inf, -inf]])
    np.testing.assert_equal(values, [nan, -inf])
    assert gradient == [[0, 1, 1, 0], [0, 0, 0, 0]]
    assert run(lambda x: F.max_pool2d(x, 2, padding=1), [[[-inf]]]) == ([[[-inf]]], [[[1]]])


def test_a_loss_does_not_broadcast():
    with pytest.raises(ValueError, match=r"mse_loss: .*\(5, 1\).*\(5,\)"):
        F.mse_loss(ones(5, 1), ones(5))


@pytest.mark.parametrize("index", [3, -1])
@pytest.mark.parametrize(
    "look_up",
    [F.cross_entropy, F.nll_loss, lambda table, i: F.embedding(i, table)],
)
def test_an_index_out_of_range_is_an_error(look_up, index):
    with pytest.raises(IndexError, match=f"{index} is out of range, expected 0 to 2"):
        look_up(ones(3, 3), tensor([0, index, 0]))


@pytest.mark.parametrize("tall", [False, True])
@pytest.mark.parametrize(
    ("n", "k", "s", "out", "padding"),
    [
        (7, 2, 2, 4, (0, 1)),
        (28, 3, 2, 14, (0, 1)),
        (7, 3, 2, 4, (1, 1)),
        (5, 4, 1, 5, (1, 2)),
        (6, 1, 2, 3, (0, 0)),
    ],
)
def test_same_padding_is_tensorflows(n, k, s, out, padding, tall):
    def laid(size):
        return (size, 1) if tall else (1, size)

    line, taps = -1.0 - np.arange(n), 1.0 + np.arange(k)
    image, weight = (tensor(x).float().reshape(1, 1, *laid(len(x))) for x in (line, taps))
    zeros, lows = (
        np.lib.stride_tricks.sliding_window_view(np.pad(line, padding, constant_values=x), k)[::s]
        for x in (0, -inf)
    )
    convolved = F.conv2d(image, weight, stride=s, padding="same")
    pooled = F.max_pool2d(image, laid(k), s, padding="same")
    assert convolved.shape == pooled.shape == (1, 1, *laid(out))
    assert convolved.flatten().tolist() == pytest.approx(zeros @ taps)
    assert pooled.flatten().tolist() == lows.max(1).tolist()


@pytest.mark.parametrize("number", [256, -math.inf, math.nan])
@pytest.mark.parametrize(
    "store",
    [
        lambda x, number: nnlite.tensor([0, number], dtype=x.dtype),
        lambda x, number: x.fill_(number),
        lambda x, number: x.__setitem__(0, number),
        lambda x, number: x.masked_fill(x > 0, number),
    ],
)
def test_a_number_that_does_not_fit_an_integer_dtype_is_refused(store, number):
    x = nnlite.tensor([200], dtype=nnlite.uint8)
    with pytest.raises(ValueError, match=f"got {number}, expected a number that fits in uint8"):
        store(x, number)
    assert x.tolist() == [200]


@pytest.mark.parametrize("clamp", [lambda x: x.clamp(0, 256), lambda x: x.clamp_max(256)])
def test_a_limit_does_not_wrap_around(clamp):
    with pytest.raises(ValueError, match="got 256"):
        clamp(nnlite.tensor([200], dtype=nnlite.uint8))


@pytest.mark.parametrize("op", [nnlite.add, nnlite.sub])
def test_a_fractional_alpha_brings_no_float64(op):
    assert op(nnlite.arange(2), nnlite.arange(2), alpha=0.5).dtype == nnlite.float32


def test_randint_does_not_take_numpys_upper_limit_for_a_size():
    with pytest.raises(TypeError, match="randint: got size=10"):
        nnlite.randint(1, 10)


@pytest.mark.parametrize("name", ["zero_", "uniform_", "normal_", "bernoulli_"])
def test_a_refused_edit_names_itself(name):
    with pytest.raises(RuntimeError, match=f"^{name}: cannot edit"):
        getattr(nnlite.ones(2, requires_grad=True), name)()


def test_booleans_stay_booleans_under_alpha():
    flags = nnlite.tensor([True, False])
    assert flags.add(flags, alpha=2).dtype == nnlite.bool


def test_norms_of_unusual_orders_at_zero_and_nan():
    assert nnlite.tensor([math.nan, 0, 2]).norm(0).item() == 2
    x = nnlite.tensor([0.5, 0, -1.5], requires_grad=True)
    (norm := x.norm(-1)).backward()
    assert norm.item() == 0 and x.grad.tolist() == [0, 0, 0]


def test_both_limits_decide_the_dtype_together():
    x = nnlite.tensor([0, 1], dtype=nnlite.uint8)
    assert x.clamp(nnlite.tensor(-1), nnlite.tensor([2, 2])).tolist() == [0, 1]
    assert x.clamp(-2, 2.0).tolist() == [0, 1]


@pytest.mark.parametrize("side", ["left", "right"])
def test_long_rows_are_searched_as_numpy_searches_each(side):
    rng = np.random.default_rng(0)
    rows, values = np.sort(rng.integers(20, size=(3, 70))), rng.integers(-1, 22, (3, 50))
    expected = [np.searchsorted(*pair, side).tolist() for pair in zip(rows, values, strict=True)]
    assert nnlite.searchsorted(rows, values, side=side).tolist() == expected


def test_a_dense_layers_bias_may_be_a_row():
    bias = nnlite.tensor([[1.0, 2.0]], requires_grad=True)
    y = nnlite.nn.functional.linear(nnlite.ones(3, 4), nnlite.ones(2, 4), bias)
    y.sum().backward()
    assert y.tolist() == [[5, 6]] * 3 and bias.grad.tolist() == [[3, 3]]
