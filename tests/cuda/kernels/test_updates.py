"""The optimizers' kernel, and gradient clipping."""

import numpy as np
import pytest

import nnlite
from nnlite import optim
from nnlite.nn.utils import clip_grad
from nnlite_kernels.cuda import tables
from tests.cuda.harness import agree, download, kernels_taken
from tests.kernels.harness import lay_out
from tests.kernels.test_clipping import each_clipper
from tests.kernels.test_updates import OPTIONS, SHARED, each_optimizer

#: More than one table, with chunks that are full, partial and empty.
MANY = [(), (0, 2), (tables.CHUNK,), (3, tables.CHUNK - 1), *[(5,)] * tables.CAPACITY]


def check(optimizer, options, weights, gradients):
    """The parameters and the state after these steps. A gradient may be None."""

    def run(place):
        params = [place(weight).requires_grad_() for weight in weights]
        stepper = optimizer(params, lr=0.1, **options)
        for step in gradients:
            for param, grad in zip(params, step, strict=True):
                param.grad = None if grad is None else place(grad)
            stepper.step()
        state = [x for param in params for key, x in stepper.state[param].items() if key != "step"]
        return [*params, *state]

    agree(run, floor=0.1)


def random(*shape, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), np.float32)


@each_optimizer
def test_all_the_options_at_once(optimizer):
    options = SHARED | OPTIONS[optimizer] | ({"dampening": 0} if optimizer is optim.SGD else {})
    check(optimizer, options, [lay_out(random(6))], [[random(6, seed=step)] for step in (1, 2, 3)])


@pytest.mark.parametrize("optimizer", [optim.SGD, optim.Adam])
def test_many_parameters_of_which_some_miss_a_step(optimizer):
    gradients = [[random(*shape, seed=step) for shape in MANY] for step in (1, 2)]
    gradients[0][-1] = None
    options = {"momentum": 0.9, "dampening": 0.5} if optimizer is optim.SGD else {}
    check(optimizer, options, [random(*shape) for shape in MANY], gradients)


def test_a_parameter_off_a_pack_with_a_transposed_gradient():
    weight = random(1 + 6 * 7)[1:].reshape(6, 7)
    check(optim.Adam, {}, [weight], [[lay_out(random(6, 7), (1, 0))]] * 2)


@each_optimizer
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_bad_gradient_shows(optimizer, poison):
    check(optimizer, {}, [np.ones(2, np.float32)], [[np.float32([1, poison])]] * 2)


def test_parameters_that_share_memory_are_stepped_in_turn():
    memory = nnlite.zeros(6, device="cuda")
    params = [memory[:4].requires_grad_(), memory[2:].requires_grad_()]
    for param in params:
        param.grad = nnlite.ones_like(param)
    with kernels_taken() as taken:
        optim.SGD(params, lr=1).step()
    assert not taken
    assert download(memory).tolist() == [-1, -1, -2, -2, -1, -1]


def clip_check(clip, gradients, limit):
    def run(place):
        params = [place(np.zeros_like(grad)).requires_grad_() for grad in gradients]
        for param, grad in zip(params, gradients, strict=True):
            param.grad = place(grad)
        norm = clip_grad.get_total_norm([param.grad for param in params])
        clip(params, limit)
        return [norm, *(param.grad for param in params)]

    assert agree(run) > {"norms"}


@each_clipper
def test_clipping(clip):
    clip_check(clip, [random(*shape, seed=i) for i, shape in enumerate(MANY)], 2)
    clip_check(clip, [random(7)], 1000)


@each_clipper
@pytest.mark.parametrize("value", [1e30, 1e-30, np.nan, np.inf])
def test_extreme_gradients(clip, value):
    clip_check(clip, [np.full(20, value, np.float32), np.zeros(3, np.float32)], 1)
