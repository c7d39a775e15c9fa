import copy
import math

import numpy as np
import pytest

import nnlite
from nnlite.optim import lr_scheduler as schedulers

PYTORCHS = [
    ("StepLR", {"step_size": 3, "gamma": 0.5}),
    ("StepLR", {"step_size": 1}),
    ("MultiStepLR", {"milestones": [7, 0, 2, 7]}),
    ("ExponentialLR", {"gamma": 0.9}),
    ("CosineAnnealingLR", {"T_max": 20}),
    ("CosineAnnealingLR", {"T_max": 4, "eta_min": 0.01}),
    ("LambdaLR", {"lr_lambda": lambda t: 1 / (t + 1)}),
    ("LambdaLR", {"lr_lambda": [lambda t: t, lambda t: 0.5**t]}),
    ("OneCycleLR", {"max_lr": [1.0, 2.0], "total_steps": 20}),
    ("OneCycleLR", {"max_lr": 1, "epochs": 4, "steps_per_epoch": 5, "three_phase": True}),
    ("OneCycleLR", {"max_lr": 1, "total_steps": 20, "pct_start": 0.0, "cycle_momentum": False}),
    ("OneCycleLR", {"max_lr": 1, "total_steps": 20, "anneal_strategy": "linear", "div_factor": 3}),
]
ALL = [*PYTORCHS, ("InverseTimeLR", {"decay": 0.1}), ("ListLR", {"rates": [3, 2, 1], "span": 4})]

pytestmark = pytest.mark.filterwarnings("ignore:Detected call of")


def optimizer(lib=nnlite, kind="SGD"):
    first, second = (lib.zeros(1, requires_grad=True) for _ in range(2))
    return getattr(lib.optim, kind)([{"params": [first]}, {"params": [second], "lr": 0.3}], lr=0.1)


def make(name, options, lib=nnlite, kind="SGD"):
    return getattr(lib.optim.lr_scheduler, name)(optimizer(lib, kind), **options)


def settings(scheduler):
    groups = scheduler.optimizer.param_groups
    assert scheduler.get_last_lr() == [group["lr"] for group in groups]
    return [[group["lr"], *np.ravel(group.get("betas", group.get("momentum")))] for group in groups]


def trace(scheduler, steps):
    seen = [settings(scheduler)]
    for _ in range(steps):
        scheduler.step()
        seen.append(settings(scheduler))
    return np.array(seen)


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-10, atol=1e-15)


@pytest.mark.parametrize("kind", ["SGD", "Adam"])
@pytest.mark.parametrize(("name", "options"), PYTORCHS)
def test_matches_pytorch(name, options, kind):
    torch = pytest.importorskip("torch")
    assert_close(*(trace(make(name, options, lib, kind), 20) for lib in (nnlite, torch)))


@pytest.mark.parametrize(("name", "options"), PYTORCHS)
def test_chaining_and_last_epoch_match_pytorch(name, options):
    def rates(lib):
        first, kind = make(name, options, lib), getattr(lib.optim.lr_scheduler, name)
        second, seen = lib.optim.lr_scheduler.ExponentialLR(first.optimizer, 0.8), []
        for t in range(12):
            if t == 6:
                first = kind(first.optimizer, **options, last_epoch=5)
            first.step()
            second.step()
            seen.append(second.get_last_lr())
        return seen

    assert_close(rates(nnlite), rates(pytest.importorskip("torch")))


@pytest.mark.parametrize(
    "options",
    [
        {"patience": 1},
        {"patience": 0, "mode": "max", "factor": 0.5, "cooldown": 2, "threshold": 0.3},
        {"patience": 2, "threshold_mode": "abs", "threshold": 0.2, "min_lr": [0.02, 0]},
        {"patience": 1, "mode": "max", "threshold_mode": "abs", "eps": 0.01},
    ],
)
def test_plateau_matches_pytorch(options):
    torch = pytest.importorskip("torch")
    ours, theirs = (make("ReduceLROnPlateau", options, lib) for lib in (nnlite, torch))
    for value in [math.nan, *np.random.default_rng(0).normal(size=30).cumsum(), math.nan]:
        ours.step(value)
        theirs.step(value)
        assert settings(ours) == settings(theirs)
    assert ours.get_last_lr()[0] < 0.1


@pytest.mark.parametrize(("name", "options"), ALL)
def test_advance_is_several_steps(name, options):
    expected, scheduler = trace(make(name, options), 20), make(name, options)
    for count in (1, 0, 3, 5, 7, 4):
        scheduler.advance(count)
        assert_close(settings(scheduler), expected[scheduler.last_epoch])


@pytest.mark.parametrize(("name", "options"), ALL)
def test_state_continues_exactly(name, options):
    first, second = make(name, options), make(name, options)
    trace(first, 5)
    second.optimizer.load_state_dict(first.optimizer.state_dict())
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    np.testing.assert_array_equal(trace(second, 10), trace(first, 10))


def test_a_cosine_over_many_samples_keeps_its_digits():
    scheduler = make("CosineAnnealingLR", {"T_max": 10**9})
    scheduler.advance(10**9 - 1)
    scheduler.advance(10**9 + 1)
    assert_close(scheduler.get_last_lr(), [0.1, 0.3])


def test_a_subclass_needs_only_get_lr():
    class Halving(schedulers.LRScheduler):
        def get_lr(self):
            return [np.float64(base) / 2**self.last_epoch for base in self.base_lrs]

    scheduler = Halving(optimizer())
    scheduler.advance(2)
    assert scheduler.get_last_lr() == [0.025, 0.075]
    assert type(scheduler.optimizer.param_groups[0]["lr"]) is float


def test_one_cycle_ends_with_the_batch_that_straddles_its_end():
    scheduler = make("OneCycleLR", {"max_lr": 1, "total_steps": 100})
    scheduler.advance(64)
    scheduler.advance(64)
    with pytest.raises(ValueError, match="at most 100"):
        scheduler.step()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("StepLR", {"step_size": 0}, "step_size=0"),
        ("StepLR", {"step_size": 1, "last_epoch": 3}, "initial_lr"),
        ("CosineAnnealingLR", {"T_max": 0}, "T_max=0"),
        ("LambdaLR", {"lr_lambda": [abs]}, "each of 2 groups"),
        ("InverseTimeLR", {"decay": -1}, "decay=-1"),
        ("ListLR", {"rates": []}, "one or more"),
        ("OneCycleLR", {"max_lr": 1, "epochs": 3}, "steps_per_epoch"),
        ("OneCycleLR", {"max_lr": 1, "total_steps": 9, "anneal_strategy": "x"}, "'linear'"),
        ("ReduceLROnPlateau", {"factor": 1}, "factor=1"),
        ("ReduceLROnPlateau", {"mode": "lowest"}, "'min' or 'max'"),
    ],
)
def test_bad_options_are_named(name, options, message):
    with pytest.raises((ValueError, KeyError), match=f"{name}.*{message}"):
        make(name, options)


def test_another_schedulers_state_is_refused():
    scheduler, other = make("StepLR", {"step_size": 2}), make("ExponentialLR", {"gamma": 0.9})
    with pytest.raises(ValueError, match=r"not a StepLR's.*step_size"):
        scheduler.load_state_dict(other.state_dict())
    assert scheduler.gamma == 0.1
