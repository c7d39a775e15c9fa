import copy
import math
import warnings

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
    ("ConstantLR", {"factor": 0.25, "total_iters": 4}),
    ("LinearLR", {"start_factor": 0.1, "total_iters": 8}),
    ("LinearLR", {"start_factor": 1.0, "end_factor": 0.0, "total_iters": 9}),
    ("PolynomialLR", {"total_iters": 15, "power": 2.5}),
    ("MultiplicativeLR", {"lr_lambda": lambda t: 0.9 + t / 100}),
    ("CosineAnnealingWarmRestarts", {"T_0": 7, "eta_min": 0.01}),
    ("CosineAnnealingWarmRestarts", {"T_0": 4, "T_mult": 2}),
    ("CyclicLR", {"base_lr": 0.01, "max_lr": [1, 2], "step_size_up": 3, "mode": "triangular2"}),
    ("CyclicLR", {"base_lr": [0, 0.1], "max_lr": 1, "step_size_up": 2, "step_size_down": 5}),
    ("CyclicLR", {"base_lr": 0, "max_lr": 1, "step_size_up": 4, "mode": "exp_range", "gamma": 0.9}),
    ("CyclicLR", {"base_lr": 0, "max_lr": 1, "step_size_up": 4, "scale_fn": lambda x: 1 / x}),
]
ALL = [*PYTORCHS, ("InverseTimeLR", {"decay": 0.1}), ("ListLR", {"rates": [3, 2, 1], "span": 4})]

pytestmark = pytest.mark.filterwarnings("ignore:Detected call of", "ignore:The epoch parameter")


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
    for value in [math.nan, *abs(np.random.default_rng(0).normal(size=30).cumsum()), math.nan]:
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


@pytest.mark.parametrize(("name", "options"), PYTORCHS)
def test_stepping_to_an_epoch_matches_pytorch(name, options):
    def rates(lib):
        scheduler, seen = make(name, options, lib), []
        for epoch in (0, 1, 4.5 if "Restarts" in name else 4, 13, None, 7, None, 7):
            scheduler.step(epoch)
            seen.append(settings(scheduler))
        return seen

    assert_close(rates(nnlite), rates(pytest.importorskip("torch")))


@pytest.mark.parametrize("to_pytorch", [True, False])
@pytest.mark.parametrize(("name", "options"), PYTORCHS)
def test_the_state_moves_to_pytorch_and_from_it(name, options, to_pytorch):
    libraries = (nnlite, pytest.importorskip("torch"))[:: 1 if to_pytorch else -1]
    first, second = (make(name, options, lib) for lib in libraries)
    trace(first, 5)
    second.optimizer.load_state_dict(first.optimizer.state_dict())
    second.load_state_dict(copy.deepcopy(first.state_dict()))
    assert_close(trace(second, 10), trace(first, 10))


@pytest.mark.parametrize(("name", "options"), ALL)
def test_get_lr_between_steps_gives_the_present_rates(name, options):
    scheduler = make(name, options)
    for _ in range(12):
        assert_close(scheduler.get_lr(), scheduler.get_last_lr())
        scheduler.step()


def combined(kind, lib=nnlite):
    s, o = lib.optim.lr_scheduler, optimizer(lib)
    if kind == "chained":
        return s.ChainedScheduler([s.LinearLR(o, 0.1), s.CosineAnnealingLR(o, 30, 0.01)])
    if kind == "no warm-up":
        return s.SequentialLR(o, [s.LinearLR(o, 0.1), s.StepLR(o, 3)], [0])
    if kind == "nested":
        first = s.ChainedScheduler([s.ConstantLR(o, 0.5, 2), s.StepLR(o, 1, 0.9)])
        return s.SequentialLR(o, [first, s.MultiplicativeLR(o, lambda t: 0.8)], [6])
    parts = [s.LambdaLR(o, lambda t: t / 3), s.CosineAnnealingLR(o, 5), s.ConstantLR(o, 0.5, 3)]
    return s.SequentialLR(o, [*parts, s.CosineAnnealingWarmRestarts(o, 3)], [3, 8, 14])


@pytest.mark.filterwarnings("error:.*scales the rate")
@pytest.mark.parametrize("kind", ["chained", "no warm-up", "nested", "four in a row"])
def test_combined_schedules_match_pytorch_jump_and_resume(kind, tmp_path):
    expected = trace(combined(kind, pytest.importorskip("torch")), 20)
    assert_close(trace(combined(kind), 20), expected)
    scheduler, t = combined(kind), 0
    for count in (2, 0, 1, 7, 10):
        nnlite.save([scheduler.optimizer.state_dict(), scheduler.state_dict()], tmp_path / "state")
        scheduler, states = combined(kind), nnlite.load(tmp_path / "state")
        scheduler.optimizer.load_state_dict(states[0])
        scheduler.load_state_dict(states[1])
        scheduler.advance(count)
        assert_close(settings(scheduler), expected[t := t + count])
    scheduler.step(4)
    assert_close(settings(scheduler), expected[4])


class Halver:
    def __init__(self):
        self.factors, self.log, self.unsavable = [2.0], lambda: None, object()

    def __call__(self, t):
        self.factors[0] /= 2
        return self.factors[0]


@pytest.mark.parametrize("name", ["LambdaLR", "MultiplicativeLR", "CyclicLR"])
def test_a_callable_objects_attributes_are_state(name, tmp_path):
    def fresh():
        given = {"base_lr": 0, "max_lr": 1, "scale_fn": Halver()}
        kind = getattr(schedulers, name)
        one = nnlite.optim.SGD([nnlite.zeros(1, requires_grad=True)], lr=1)
        return kind(one, **given) if name == "CyclicLR" else kind(one, Halver())

    first, second = fresh(), fresh()
    trace(first, 3)
    state = first.state_dict()
    second.optimizer.load_state_dict(first.optimizer.state_dict())
    first.step()
    nnlite.save(state, tmp_path / "state")
    second.load_state_dict(nnlite.load(tmp_path / "state"))
    second.step()
    assert second.get_last_lr() == first.get_last_lr()
    assert name != "LambdaLR" or second.get_last_lr() == [0.0625]


@pytest.mark.parametrize("mode", ["min", "max"])
@pytest.mark.parametrize("figure", [1, -1, 0, -1e9])
def test_a_flat_figure_of_any_sign_is_a_plateau(mode, figure):
    scheduler = make("ReduceLROnPlateau", {"patience": 2, "mode": mode})
    for _ in range(4):
        scheduler.step(figure)
    assert_close(scheduler.get_last_lr(), [0.01, 0.03])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (("CosineAnnealingLR", 5), ("CosineAnnealingLR", 5)),
        (("CosineAnnealingLR", 5, 0.01), ("CosineAnnealingLR", 9, 0.01)),
        (("PolynomialLR", 5), ("StepLR", 2)),
        (("OneCycleLR", 1, 6), ("LinearLR",)),
    ],
)
def test_a_schedule_that_begins_on_a_spent_rate_says_so(first, second):
    shared = optimizer()
    with warnings.catch_warnings(action="error"):
        trace(getattr(schedulers, first[0])(shared, *first[1:]), 5)
    with pytest.warns(UserWarning, match="an earlier schedule") as caught:
        getattr(schedulers, second[0])(shared, *second[1:])
    assert caught[0].filename == __file__


@pytest.mark.parametrize(("name", "options"), ALL)
def test_a_group_that_is_added_later_is_scheduled_or_refused_by_name(name, options):
    scheduler, expected = make(name, options), trace(make(name, options), 20)
    scheduler.optimizer.add_param_group(
        {"params": nnlite.zeros(1), "lr": scheduler.get_last_lr()[1], "initial_lr": 0.3}
    )
    if name in ("OneCycleLR", "CyclicLR") or isinstance(options.get("lr_lambda"), list):
        with pytest.raises(ValueError, match=f"{name}: got a group .* added after"):
            scheduler.step()
        assert scheduler.last_epoch == 0
    else:
        for t in range(1, 20):
            scheduler.step()
            assert_close(settings(scheduler), expected[t][[0, 1, 1]])


def test_a_plateau_takes_a_later_group_unless_each_has_its_own_floor():
    shared, each = (make("ReduceLROnPlateau", {"patience": 0, "min_lr": x}) for x in (0.02, [0, 0]))
    for scheduler in shared, each:
        scheduler.step(1)
        scheduler.optimizer.add_param_group({"params": nnlite.zeros(1), "lr": 1})
    shared.step(1)
    assert_close(shared.get_last_lr(), [0.02, 0.03, 0.1])
    with pytest.raises(ValueError, match="added after"):
        each.step(1)


def test_a_subclass_that_was_written_for_pytorch(capsys):
    class WarmUp(schedulers._LRScheduler):
        def __init__(self, optimizer, verbose):
            super().__init__(optimizer, -1, verbose)

        def get_lr(self):
            assert self._get_lr_called_within_step
            return [base * self._step_count / 10 for base in self.base_lrs]

        def step(self, epoch=None):
            self.calls = getattr(self, "calls", 0) + 1
            super().step(epoch)

    scheduler = WarmUp(optimizer(), "deprecated")
    scheduler.advance(4)
    assert scheduler.calls == 5 and not capsys.readouterr().out
    assert_close(scheduler.get_last_lr(), [0.05, 0.15])
    WarmUp(optimizer(), True)
    assert "group 1 is now 3.0000e-02" in capsys.readouterr().out


def test_a_rate_that_is_a_tensor_stays_that_tensor():
    weight, lr = nnlite.zeros(1, requires_grad=True), nnlite.tensor(1.0)
    weight.grad, sgd = nnlite.ones(1), nnlite.optim.SGD([weight], lr)
    schedulers.LambdaLR(sgd, lambda t: 0.5**t).advance(2)
    sgd.step()
    assert lr.item() == 0.25 and sgd.param_groups[0]["initial_lr"] == 1 and weight.item() == -0.25
