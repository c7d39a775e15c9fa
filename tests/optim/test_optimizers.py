"""One table for all optimizers: every combination of options, and the contract that they share."""

import copy
import inspect
import itertools
import math
import sys

import numpy as np
import pytest

import nnlite
from nnlite import nn, optim
from tests.ops.checks import kernels
from tests.support import DEPTH

SHARED = {"lr": 0.05, "weight_decay": 0.1, "maximize": True}
ADAM = {**SHARED, "betas": (0.7, 0.6), "eps": 0.01, "amsgrad": True}
#: For each option, a value other than its default.
OPTIONS = {
    "SGD": {**SHARED, "momentum": 0.8, "dampening": 0.3, "nesterov": True},
    "Adam": {**ADAM, "decoupled_weight_decay": True},
    "AdamW": ADAM,
    "Adagrad": {**SHARED, "lr_decay": 0.2, "initial_accumulator_value": 0.5, "eps": 0.01},
    "Adadelta": {**SHARED, "rho": 0.6, "eps": 0.01},
    "RMSprop": {**SHARED, "alpha": 0.8, "eps": 0.01, "momentum": 0.7, "centered": True},
    "Adamax": {**SHARED, "betas": (0.7, 0.6), "eps": 0.01},
    "RAdam": {**SHARED, "betas": (0.7, 0.9), "eps": 0.01, "decoupled_weight_decay": True},
    "NAdam": {
        **SHARED,
        "betas": (0.7, 0.6),
        "eps": 0.01,
        "momentum_decay": 0.5,
        "decoupled_weight_decay": True,
    },
    "ASGD": {**SHARED, "lambd": 0.2, "alpha": 0.5, "t0": 2.0},
    "Rprop": {"lr": 0.05, "maximize": True, "etas": (0.3, 1.5), "step_sizes": (0.02, 0.1)},
    "Adafactor": {**SHARED, "beta2_decay": -0.5, "eps": (0.5, 2.0), "d": 1.1},
}
WITH_KERNELS = ["SGD", "Adam", "AdamW", "Adagrad", "Adadelta", "RMSprop"]
#: These take closures, matrices or embeddings only. test_pytorch_samples.py has them.
SPECIAL = {"LBFGS", "Muon", "SparseAdam"}
HINTS = {"foreach", "fused", "capturable", "differentiable"}
#: The same for the options that PyTorch lacks.
EXTRAS = {
    "Adam": {"eps_before_correction": True},
    "AdamW": {"eps_before_correction": True},
    "RMSprop": {"initial_square_avg": 1, "eps_inside_root": True},
}
SHAPES = [(3, 7), (), (0,)]

each_optimizer = pytest.mark.parametrize("name", OPTIONS)


@pytest.fixture
def torch():
    """With this default, PyTorch keeps the scalars in an optimizer's state in float64 too."""
    torch = pytest.importorskip("torch")
    torch.set_default_dtype(torch.float64)
    yield torch
    torch.set_default_dtype(torch.float32)


def combinations(options):
    for count in range(len(options) + 1):
        yield from map(dict, itertools.combinations(options.items(), count))


def is_valid(options):
    return not options.get("nesterov") or ("momentum" in options and "dampening" not in options)


def busy(name):
    """Options that use all of an optimizer's state."""
    return OPTIONS[name] | ({"nesterov": False} if name == "SGD" else {})


def weights(library=nnlite, dtype=np.float64):
    rng = np.random.default_rng(0)
    return [
        library.tensor(np.asarray(rng.normal(size=shape), dtype), requires_grad=True)
        for shape in SHAPES
    ]


def train(optimizer, params, steps=range(6), seed=0):
    """Step on random gradients. The second parameter has none at steps 0 and 3."""
    for step in steps:
        rng = np.random.default_rng([seed, step])
        optimizer.zero_grad()
        for i, param in enumerate(params):
            if i != 1 or step % 3:
                param.grad = param.new_tensor(rng.normal(size=tuple(param.shape)))
        optimizer.step()
    return np.concatenate([param.detach().cpu().numpy() for param in params], axis=None)


def trained(name, options, library=nnlite, dtype=np.float64, seed=0):
    params = weights(library, dtype)[: 2 if name == "Adafactor" else 3]  # PyTorch's divides by 0.
    return train(getattr(library.optim, name)(params, **options), params, seed=seed)


def test_the_table_holds_every_optimizer_and_every_option():
    found = {
        name: set(member(weights()).defaults) - HINTS
        for name, member in vars(optim).items()
        if isinstance(member, type)
        and optim.Optimizer in member.__mro__[1:]
        and name not in SPECIAL
    }
    found["AdamW"].remove("decoupled_weight_decay")
    assert found == {name: {*OPTIONS[name], *EXTRAS.get(name, {})} for name in OPTIONS}


@each_optimizer
def test_every_combination_of_options_matches_pytorch(name, torch):
    for options, seed in itertools.product(combinations(OPTIONS[name]), range(DEPTH)):
        if is_valid(options):
            own, theirs = (trained(name, options, lib, seed=seed) for lib in (nnlite, torch))
            np.testing.assert_allclose(own, theirs, 1e-12, 1e-13, err_msg=str(options))
        else:
            for library in nnlite, torch:
                with pytest.raises(ValueError, match=r"[Nn]esterov"):
                    trained(name, options, library)


@pytest.mark.parametrize("name", WITH_KERNELS)
def test_every_combination_of_options_is_the_same_on_the_kernels(name):
    for options in filter(is_valid, combinations(OPTIONS[name] | EXTRAS.get(name, {}))):
        with kernels(True):
            fast = trained(name, options, dtype=np.float32)
        with kernels(False):
            np.testing.assert_allclose(
                fast, trained(name, options), 2e-5, 2e-6, err_msg=str(options)
            )


def follow(rule, optimizer, weight):
    """`rule(θ, g, t)` gives the next θ."""
    theta = weight.detach().numpy().copy()
    for t in range(1, 9):
        # Gradients this small make the place of ε matter.
        weight.grad = nnlite.randn_like(weight) * 1e-5
        theta = rule(theta, weight.grad.numpy(), t)
        optimizer.step()
        np.testing.assert_allclose(weight.numpy(), theta, 0, 1e-14)


def test_adam_by_the_rule_of_tensorflow_1_torch7_and_cntk():
    m = v = 0

    def rule(theta, g, t):
        nonlocal m, v
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        return theta - 0.01 * math.sqrt(1 - 0.999**t) / (1 - 0.9**t) * m / (np.sqrt(v) + 1e-8)

    weight = weights()[0]
    follow(rule, optim.Adam([weight], 0.01, eps_before_correction=True), weight)


@pytest.mark.parametrize("first", [0, 1])
def test_rmsprop_by_the_rule_of_tensorflow_1(first):
    s = first

    def rule(theta, g, t):
        nonlocal s
        s = 0.9 * s + 0.1 * g**2
        return theta - 0.01 * g / np.sqrt(s + 1e-10)

    weight, options = weights()[0], {"initial_square_avg": first, "eps_inside_root": True}
    follow(rule, optim.RMSprop([weight], 0.01, alpha=0.9, eps=1e-10, **options), weight)


@pytest.mark.parametrize("dampening", [0, 0.9], ids=["tensorflow 1", "torch7"])
def test_momentum_starts_from_an_undamped_gradient(dampening):
    a = 0

    def rule(theta, g, t):
        nonlocal a
        a = 0.9 * a + (g if t == 1 else (1 - dampening) * g)
        return theta - 0.01 * a

    weight = weights()[0]
    follow(rule, optim.SGD([weight], 0.01, momentum=0.9, dampening=dampening), weight)


@each_optimizer
def test_groups_and_changes_in_mid_run_match_pytorch(name, torch):
    def run(library):
        a, b, c = params = [*weights(library)[:2], weights(library)[0]]
        groups = [{"params": [a], "lr": 0.2, "weight_decay": 0, "note": "kept"}, {"params": c}]
        optimizer = getattr(library.optim, name)(groups, **busy(name))
        train(optimizer, [a], range(2))
        optimizer.add_param_group({"params": [b], "maximize": False})
        optimizer.param_groups[0]["lr"] /= 3
        assert optimizer.param_groups[0]["note"] == "kept"
        return train(optimizer, params, range(2, 8))

    np.testing.assert_allclose(run(nnlite), run(torch), 1e-12)


@each_optimizer
def test_a_closure_runs_once_on_the_tape_before_the_step(name):
    weight, twin = weights()[0], weights()[0]
    losses = []

    def closure():
        losses.append(weight.square().sum())
        losses[-1].backward()
        return losses[-1]

    with nnlite.no_grad():
        assert getattr(optim, name)([weight]).step(closure) is losses[0]
    twin.square().sum().backward()
    assert getattr(optim, name)([twin]).step() is None
    assert len(losses) == 1 and weight.equal(twin) and not weight.equal(weights()[0])


@each_optimizer
@pytest.mark.parametrize("stop", [0, 1, 4])
def test_a_run_resumed_from_its_saved_state_is_the_same_bit_for_bit(name, stop, tmp_path):
    params = weights()
    optimizer = getattr(optim, name)(params, **busy(name))
    train(optimizer, params, range(stop))
    nnlite.save(optimizer.state_dict(), tmp_path / "state")
    expected = trained(name, busy(name))
    for state in nnlite.load(tmp_path / "state"), optimizer.state_dict():
        copies = copy.deepcopy(params)
        resumed = getattr(optim, name)(copies)
        resumed.load_state_dict(state)
        np.testing.assert_array_equal(train(resumed, copies, range(stop, 6)), expected)
    np.testing.assert_array_equal(train(optimizer, params, range(stop, 6)), expected)


@each_optimizer
def test_the_state_has_pytorchs_names_and_values(name, torch):
    states = []
    for library in nnlite, torch:
        params = weights(library)[:2]
        optimizer = getattr(library.optim, name)(params, **busy(name))
        train(optimizer, params)
        states.append(optimizer.state_dict()["state"][1])
    own, theirs = states
    assert own.keys() == theirs.keys() | {"step"}
    for key, value in theirs.items():
        np.testing.assert_allclose(own[key], value.numpy(), 1e-12)


@each_optimizer
def test_a_state_that_does_not_fit_is_refused_and_changes_nothing(name):
    params = weights()
    optimizer = getattr(optim, name)(params, **busy(name))
    train(optimizer, params, range(3))
    for others, text in [(weights()[:2], "groups of"), (weights()[::-1], "shape")]:
        stranger = getattr(optim, name)(others, **busy(name) | {"lr": 9})
        train(stranger, others)
        with pytest.raises(ValueError, match=text):
            optimizer.load_state_dict(stranger.state_dict())
    np.testing.assert_array_equal(train(optimizer, params, range(3, 6)), trained(name, busy(name)))


@each_optimizer
@pytest.mark.parametrize("forced", [False, True])
def test_a_step_changes_only_parameters_that_have_a_gradient(name, forced):
    weight, idle, _ = params = weights(dtype=np.float32)
    weight.grad, before = nnlite.ones_like(weight), idle.item()
    stale = weight.square().sum()
    optimizer = getattr(optim, name)(params, **busy(name))
    with kernels(forced):
        optimizer.step()
        optimizer.step()
    assert idle.item() == before and idle not in optimizer.state
    assert (weight.grad == 1).all() and weight.is_leaf
    with pytest.raises(RuntimeError, match="changed in place"):
        stale.backward()
    optimizer.zero_grad(set_to_none=False)
    assert (weight.grad == 0).all() and idle.grad is None


@each_optimizer
def test_a_parameter_listed_twice_is_stepped_once(name):
    params = weights()
    twice = getattr(optim, name)(params + params, **busy(name))
    np.testing.assert_array_equal(train(twice, params), trained(name, busy(name)))


@each_optimizer
@pytest.mark.parametrize("forced", [False, True])
def test_numpy_float64_options_leave_float32_as_it_is(name, forced):
    params = weights(dtype=np.float32)
    wide = {key: np.float64(x) if type(x) is float else x for key, x in busy(name).items()}
    optimizer = getattr(optim, name)(params, **wide)
    optimizer.param_groups[0]["lr"] = wide["lr"]  # As a schedule would.
    with kernels(forced):
        expected = trained(name, busy(name), dtype=np.float32)
        np.testing.assert_array_equal(train(optimizer, params), expected, strict=True)
    state = [x for key, x in optimizer.state[params[0]].items() if key != "step"]
    assert {x.dtype for x in state} == {nnlite.float32}


@each_optimizer
def test_state_follows_a_parameter_to_other_memory_and_another_dtype(name):
    params = weights()
    optimizer = getattr(optim, name)(params, **busy(name))
    train(optimizer, params, range(3))
    params[0].data = params[0].detach().float().T.contiguous().T
    with kernels(True):
        result = train(optimizer, params, range(3, 6))
    np.testing.assert_allclose(result, trained(name, busy(name)), 2e-5, 2e-6)


@each_optimizer
def test_bad_options_and_parameters_are_refused_by_name(name):
    make = getattr(optim, name)
    numbers = {key for key, x in OPTIONS[name].items() if type(x) is float} - {
        "dampening",
        "beta2_decay",
    }
    bad = [(key, x) for key in sorted(numbers) for x in (-0.1, math.nan, "0.1", None)]
    bad += [("rho", 1.5), ("betas", (0.9, 1.0)), ("betas", (-0.1, 0.9)), ("betas", 0.9)]
    for key, value in bad:
        if key in OPTIONS[name]:
            for params, options in (
                (weights(), {key: value}),
                ([{"params": weights(), key: value}], {}),
            ):
                with pytest.raises((ValueError, TypeError), match=f"{name}: got {key}="):
                    make(params, **options)
    weight = weights()[0]
    for params, error, text in [
        ([], ValueError, "no parameters"),
        (weight, TypeError, "one tensor"),
        ([weight * 2], ValueError, "expected a leaf"),
        ([np.ones(2)], TypeError, "ndarray"),
        ({weight}, TypeError, "fixed order"),
        ([{"params": [weight]}, {"params": [weight]}], ValueError, "two groups"),
    ]:
        with pytest.raises(error, match=f"{name}: .*{text}"):
            make(params)
    with pytest.raises(NotImplementedError, match="differentiable"):
        make([{"params": weights(), "differentiable": True}])


@pytest.mark.parametrize("forced", [False, True])
@pytest.mark.parametrize(
    ("start", "gradient", "copies", "options", "end"),
    [(5.0, 2.0, 2, {"lr": 0.5}, 4), (2.0, 0.0, 1, {"lr": 0.1, "weight_decay": 0.5}, 1.9)],
    ids=["listed twice", "decay without momentum"],
)
def test_one_step_of_sgd(start, gradient, copies, options, end, forced):
    weight = nn.Parameter(nnlite.tensor([start]))
    weight.grad = nnlite.tensor([gradient])
    with kernels(forced):
        optim.SGD([weight] * copies, **options).step()
    assert weight.item() == np.float32(end)


@each_optimizer
@pytest.mark.parametrize("to_pytorch", [True, False])
def test_a_run_can_move_to_pytorch_and_from_it(name, to_pytorch, torch):
    def convert(value, library):
        if isinstance(value, dict):
            return {key: convert(item, library) for key, item in value.items()}
        return library.tensor(value.detach().numpy()) if hasattr(value, "numpy") else value

    source, target = (nnlite, torch) if to_pytorch else (torch, nnlite)
    params = weights(source)[:2]
    first = getattr(source.optim, name)(params, **busy(name))
    train(first, params, range(3))
    copies = [convert(param, target).requires_grad_() for param in params]
    second = getattr(target.optim, name)(copies)
    second.load_state_dict(convert(first.state_dict(), target))
    np.testing.assert_allclose(train(second, copies, range(3, 6)), trained(name, busy(name)), 1e-11)


@each_optimizer
def test_signature_and_groups_are_pytorchs(name, torch):
    own, theirs = getattr(optim, name), getattr(torch.optim, name)
    assert own(weights()).defaults.items() >= theirs(weights(torch)).defaults.items()
    positional = [
        [p.name for p in inspect.signature(kind).parameters.values() if p.kind < p.KEYWORD_ONLY]
        for kind in (own, theirs)
    ]
    assert positional[0] == positional[1]


@each_optimizer
@pytest.mark.parametrize("size", [1e-3, 1, 300])
def test_float16_steps_as_float32_does_and_resumes(name, size):
    half, single = (
        nnlite.ones(2, 3, dtype=d, requires_grad=True) for d in (nnlite.float16, nnlite.float32)
    )
    make, options = getattr(optim, name), {**busy(name), "lr": 0.01}
    options.pop("eps", None)
    first, second = make([half], **options), make([single], **options)
    for step in range(8):
        half.grad = nnlite.tensor(np.float16([[0, 1, -1], [3, step, 2 - step]]) * size)
        single.grad = half.grad.float()
        first.step()
        second.step()
        single.data = single.data.to(nnlite.float16).float()
        assert half.dtype == np.float16 and half.isfinite().all() and half.float().equal(single)
        state, first = first.state_dict(), make([half])
        first.load_state_dict(state)


def test_float16_adam_takes_its_first_step():
    weight = nnlite.ones(3, dtype=nnlite.float16, requires_grad=True)
    weight.grad = nnlite.tensor(np.float16([0, 0.001, 1]))
    optim.Adam([weight], 0.01).step()
    np.testing.assert_array_equal(weight.numpy(), np.float16([1, 0.99, 0.99]))


@each_optimizer
def test_small_parameters_that_are_stepped_as_one_give_the_same_bits(name):
    def run():
        params = [
            nnlite.tensor(np.ones(shape, "f4", order="F"), requires_grad=True)
            for shape in [(2, 3), (), (4,), (0,), (3, 2)]
        ]
        return train(getattr(optim, name)(params, **busy(name)), params, [1, 2, 4, 3, 5])

    together = run()
    with kernels(False):
        np.testing.assert_array_equal(together, run())


def test_adamw_stays_adamw_when_it_loads_an_adams_state():
    weight = nnlite.tensor([10.0], requires_grad=True)
    weight.grad, optimizer = nnlite.zeros(1), optim.AdamW([weight])
    optimizer.load_state_dict(optim.Adam([weight], 0.1, weight_decay=0.5).state_dict())
    optimizer.step()
    assert weight.item() == 9.5


@pytest.mark.parametrize("one_by_one", [False, True])
def test_the_work_on_groups_grows_as_their_number(one_by_one):
    class Counted(nn.Parameter):
        looks = 0

        def __hash__(self):
            Counted.looks += 1
            return id(self)

    def work(count):
        groups = [{"params": [Counted(nnlite.ones(1))]} for _ in range(count)]
        lines, Counted.looks = itertools.count(), 0

        def count_line(*_):
            next(lines)
            return count_line

        usual = sys.gettrace()
        sys.settrace(count_line)
        try:
            optimizer = optim.Adam(groups[:1] if one_by_one else groups)
            for group in groups[1:] if one_by_one else ():
                optimizer.add_param_group(group)
            optim.lr_scheduler.CosineAnnealingLR(optimizer, 5).step()
            optimizer.step()
            optimizer.load_state_dict(optimizer.state_dict())
        finally:
            sys.settrace(usual)
        return np.array([next(lines), Counted.looks])

    assert (work(300) <= 10.5 * work(30)).all()
