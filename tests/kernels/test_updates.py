"""Every optimizer's kernel, with every option."""

import itertools

import numpy as np
import pytest
from hypothesis import given, strategies as st

import nnlite
from nnlite import optim
from tests.kernels.harness import (
    arrays,
    assert_close,
    kernels_off,
    kernels_on,
    lay_out,
    task_counts,
)
from tests.support import examples

SHARED = {"weight_decay": 0.3, "maximize": True}
OPTIONS = {
    optim.SGD: {"momentum": 0.8, "dampening": 0.4, "nesterov": True},
    optim.Adam: {"betas": (0.7, 0.8), "eps": 0.1, "amsgrad": True, "eps_before_correction": True},
    optim.AdamW: {"amsgrad": True},
    optim.Adagrad: {"lr_decay": 0.2, "initial_accumulator_value": 0.5, "eps": 0.1},
    optim.Adadelta: {"rho": 0.6, "eps": 0.1},
    optim.RMSprop: {"eps": 0.1, "momentum": 0.8, "centered": True, "eps_inside_root": True},
}
each_optimizer = pytest.mark.parametrize("optimizer", OPTIONS)


def train(optimizer, options, weights, gradients, dtype):
    """The parameters and the state after these steps. A gradient may be None."""
    params = [nnlite.from_numpy(w if dtype == w.dtype else w.astype(dtype)) for w in weights]
    stepper = optimizer([param.requires_grad_() for param in params], lr=0.1, **options)
    for step in gradients:
        for param, grad in zip(params, step, strict=True):
            param.grad = None if grad is None else nnlite.from_numpy(grad.astype(dtype, copy=False))
        stepper.step()
    state = [x for param in params for name, x in stepper.state[param].items() if name != "step"]
    return [np.asarray(tensor) for tensor in (*params, *state)]


def check(optimizer, options, weights, gradients, tasks=3):
    with kernels_off():
        expected = train(optimizer, options, weights, gradients, np.float64)
    around = [np.isnan(w.base).sum() - np.isnan(w).sum() for w in weights]
    with kernels_on(tasks) as launched:
        actual = train(optimizer, options, weights, gradients, np.float32)
    assert launched.count("update") >= len(gradients)
    assert around == [np.isnan(w.base).sum() - np.isnan(w).sum() for w in weights]
    for result, truth in zip(actual, expected, strict=True):
        assert_close(result, truth, floor=0.1)


@each_optimizer
def test_every_combination_of_options(optimizer):
    choices, rng = SHARED | OPTIONS[optimizer], np.random.default_rng(0)
    values = rng.standard_normal((5, 1, 37), np.float32)
    for count in range(len(choices) + 1):
        for options in map(dict, itertools.combinations(choices.items(), count)):
            if "nesterov" not in options or ("momentum" in options and "dampening" not in options):
                check(optimizer, options, [lay_out(values[0, 0])], values[1:], tasks=1)


@each_optimizer
@examples(8)
@given(data=st.data(), tasks=task_counts)
def test_any_layouts_and_missing_gradients(optimizer, data, tasks):
    shapes = [(), (0, 2), *data.draw(st.lists(st.tuples(*[st.integers(1, 9)] * 3), max_size=3))]
    weights = [data.draw(arrays(shape)) for shape in shapes]
    gradients = [
        [data.draw(arrays(shape) | st.none() if shape else arrays(shape)) for shape in shapes]
        for _ in range(3)
    ]
    check(optimizer, {"momentum": 0.9} if optimizer is optim.SGD else {}, weights, gradients, tasks)


@each_optimizer
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_bad_gradient_shows(optimizer, poison):
    check(optimizer, {}, [lay_out(np.ones(2, np.float32))], [[np.float32([1, poison])]] * 2)


def test_the_state_of_a_dead_unit_reaches_zero():
    gradients = [[np.float32([step == 0])] for step in range(200)]
    with kernels_on(1):
        _, *state = train(optim.Adam, {"betas": (0.6, 0.6)}, [np.float32([1])], gradients, "f4")
    assert [piece.item() for piece in state] == [0, 0]


#: Views of one array that have some of its memory in common, or all of it.
OVERLAPS = {
    "columns": lambda base: [base, base[:, :10]],
    "shifted rows": lambda base: [base[:40], base[7:]],
    "transposed": lambda base: [base, base.T],
    "twice": lambda base: [base, base],
    "another owner": lambda base: [base[:40], np.from_dlpack(base)[7:]],
}


@pytest.mark.parametrize("optimizer", [optim.SGD, optim.Adam])
@pytest.mark.parametrize("views", OVERLAPS.values(), ids=OVERLAPS)
@pytest.mark.parametrize("forced", [True, False])
@pytest.mark.parametrize("columns", [12, 500])
def test_parameters_that_share_memory_are_stepped_in_turn(optimizer, views, forced, columns):
    base, expected = np.zeros((2, 60, columns), np.float32)
    for view in views(expected):
        view -= 1
    params = [nnlite.from_numpy(view).requires_grad_() for view in views(base)]
    for param in params:
        param.grad = nnlite.ones_like(param)
    with kernels_on(forced=forced):
        optimizer(params, lr=1).step()
    np.testing.assert_allclose(base, expected, 1e-4)


def test_separate_parts_of_one_array_keep_the_kernel():
    weights = lay_out(np.ones((2, 9), np.float32))
    with kernels_on() as launched:
        train(optim.SGD, {}, list(weights), [np.ones((2, 9), np.float32)], np.float32)
    assert launched == ["update"]
    np.testing.assert_allclose(weights, 0.9, 1e-6)


def test_another_optimizers_option_does_not_turn_weight_decay_off():
    weight = nnlite.ones(3, requires_grad=True)
    weight.grad = nnlite.zeros(3)
    with kernels_on():
        optim.SGD([{"params": weight, "decoupled_weight_decay": True}], 1, weight_decay=0.5).step()
    assert weight.tolist() == [0.5] * 3
