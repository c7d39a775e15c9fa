"""The update rules of TensorFlow 1, Torch7 and CNTK, each against its own formula."""

import collections
import math

import numpy as np
import pytest

import nnlite
from nnlite import nn, optim, train
from nnlite.optim import cntk
from nnlite.optim.lr_scheduler import InverseTimeLR, ListLR

N, START = 4, np.array([0.5, -1.0, 2.0])
#: Each sample's gradient, for 12 batches. The last weight's are so small that ε matters.
GRADIENTS = np.random.default_rng(0).normal(size=(12, N, 3)) * [3, 1, 1e-6]


def check(rule, optimizer, scheduler=lambda _: None, reduce=nnlite.mean, **options):
    """`rule(θ, g, t, state)` gives the amount to subtract, for the batch's mean gradient g."""
    model = nn.ParameterList([nn.Parameter(nnlite.tensor(x)) for x in (START[:1], START[1:])])
    stepper = optimizer(model.parameters())
    trainer = train.Trainer(
        model,
        optimizer=stepper,
        scheduler=scheduler(stepper),
        forward=lambda model, batch: reduce(batch @ nnlite.cat(list(model))),
        **options,
    )
    theta, state = START, collections.defaultdict(float)
    for t, batch in enumerate(GRADIENTS, 1):
        trainer.step(batch)
        theta = theta - rule(theta, batch.mean(0), t, state)
        np.testing.assert_allclose(
            nnlite.cat(list(model)).numpy() - START, theta - START, 1e-7, 1e-14
        )


def old_adam(lr, beta1=0.9, beta2=0.999, eps=1e-8):
    def rule(theta, g, t, s):
        s["m"], s["v"] = beta1 * s["m"] + (1 - beta1) * g, beta2 * s["v"] + (1 - beta2) * g * g
        return lr * math.sqrt(1 - beta2**t) / (1 - beta1**t) * s["m"] / (np.sqrt(s["v"]) + eps)

    return rule


def test_adam_of_all_three():
    check(old_adam(0.01), lambda p: optim.Adam(p, 0.01, eps_before_correction=True))
    with pytest.raises(AssertionError):
        check(old_adam(0.01), lambda p: optim.Adam(p, 0.01))


def test_tf1_momentum():
    def rule(theta, g, t, s):
        s["a"] = 0.9 * s["a"] + g
        return 0.1 * s["a"]

    check(rule, lambda p: optim.SGD(p, 0.1, momentum=0.9))


def test_tf1_rmsprop():
    def rule(theta, g, t, s):
        s["s"] = 0.9 * s.get("s", 1) + 0.1 * g * g
        return 0.1 * g / np.sqrt(s["s"] + 1e-10)

    options = {"alpha": 0.9, "eps": 1e-10, "initial_square_avg": 1, "eps_inside_root": True}
    check(rule, lambda p: optim.RMSprop(p, 0.1, **options))


def test_torch7_sgd_with_its_decay():
    def rule(theta, g, t, s):
        s["b"] = g if t == 1 else 0.9 * s["b"] + (1 - 0.9) * g
        return 0.1 / (1 + (t - 1) * 0.3) * s["b"]

    check(
        rule,
        lambda p: optim.SGD(p, 0.1, momentum=0.9, dampening=0.9),
        lambda o: InverseTimeLR(o, 0.3),
        schedule_by="step",
    )


def test_torch7_adagrad():
    def rule(theta, g, t, s):
        s["sum"] = s["sum"] + g * g
        return 1e-3 * g / (np.sqrt(s["sum"]) + 1e-10)

    check(rule, lambda p: optim.Adagrad(p, 1e-3))


def test_torch7_rmsprop():
    def rule(theta, g, t, s):
        s["m"] = 0.99 * s["m"] + 0.01 * g * g
        return 1e-2 * g / (np.sqrt(s["m"]) + 1e-8)

    check(rule, optim.RMSprop)


def test_torch7_adadelta():
    def rule(theta, g, t, s):
        s["v"] = 0.9 * s["v"] + 0.1 * g * g
        delta = np.sqrt(s["u"] + 1e-6) / np.sqrt(s["v"] + 1e-6) * g
        s["u"] = 0.9 * s["u"] + 0.1 * delta * delta
        return delta

    check(rule, lambda p: optim.Adadelta(p, lr=1))


def test_torch7_clamps_and_then_divides_by_the_length():
    check(
        lambda theta, g, t, s: 0.1 * np.clip(N * g, -2, 2) / N,
        lambda p: optim.SGD(p, 0.1),
        clip_value=2 / N,
    )


def test_waifu2x_decay():
    check(
        lambda theta, g, t, s: old_adam(0.01 / (1 + (t - 1) * N * 0.05))(theta, g, t, s),
        lambda p: optim.Adam(p, 0.01, eps_before_correction=True),
        lambda o: InverseTimeLR(o, 0.05),
        schedule_by="sample",
    )


def test_cntk_rate_per_sample():
    def rule(theta, g, t, s):
        return 0.02 * N * g

    check(rule, lambda p: optim.SGD(p, cntk.sgd_rate(0.02, N)))
    check(rule, lambda p: optim.SGD(p, 0.02), reduce=nnlite.sum)


@pytest.mark.parametrize("tokens", [N, 7])
def test_cntk_list_schedule(tokens):
    rates = [0.3, 0.3, 0.2, 0.1]
    check(
        lambda theta, g, t, s: rates[min((t - 1) * tokens // 10, 3)] * g,
        optim.SGD,
        lambda o: ListLR(o, rates, span=10),
        schedule_by="sample",
        count_samples=lambda batch: tokens,
    )


@pytest.mark.parametrize(
    ("beta", "expected"),
    [
        (cntk.momentum_from_reference(0.9, N, 10), 0.9 ** (N / 10)),
        (cntk.momentum_from_time_constant(40, N), math.exp(-N / 40)),
        (cntk.momentum_from_time_constant(0, N), 0),
    ],
)
def test_cntk_unit_gain_momentum(beta, expected):
    def rule(theta, g, t, s):
        s["b"] = expected * s["b"] + (1 - expected) * 0.02 * N * g
        return s["b"]

    check(rule, lambda p: optim.SGD(p, cntk.sgd_rate(0.02, N, beta), momentum=beta))


def test_cntk_clips_and_then_adds_l2():
    def by_tensor(g):
        parts = np.split(g, [1])
        return np.concatenate([x * min(1, 0.4 / np.linalg.norm(x)) for x in parts])

    def optimizer(params):
        return optim.SGD(params, 0.1, weight_decay=0.5)

    check(lambda w, g, *_: 0.1 * (np.clip(g, -0.4, 0.4) + 0.5 * w), optimizer, clip_value=0.4)
    check(lambda w, g, *_: 0.1 * (by_tensor(g) + 0.5 * w), optimizer, clip_tensor_norm=0.4)


@pytest.mark.parametrize(
    ("helper", "args", "message"),
    [
        (cntk.sgd_rate, (0.1, 0), "batch_size=0"),
        (cntk.sgd_rate, (0.1, 4, 1), "unit_gain_momentum=1"),
        (cntk.momentum_from_reference, (-0.9, 4, 10), "momentum=-0.9"),
        (cntk.momentum_from_time_constant, (-1, 4), "time_constant=-1"),
    ],
)
def test_cntk_helpers_name_a_bad_value(helper, args, message):
    with pytest.raises(ValueError, match=message):
        helper(*args)
