"""Activations: one pass over memory in each direction, in whatever order the input lies.

Each is two helpers on vectors, its value and its gradient, and one pair of loops serves them all.
"""

from collections.abc import Callable, Sequence

from nnlite_kernels import Array, Op, Result, settings
from nnlite_kernels.cpu import small
from nnlite_kernels.cpu.layout import FLOAT32, GRAIN, gapless, laid_like
from nnlite_kernels.cpu.runtime import (
    LANES,
    Floats,
    Vec,
    count_tasks,
    empty_like,
    exp,
    helper,
    kernel,
    load,
    sigmoid,
    span,
    store,
    tanh,
    where,
)


def _activation(
    value: Callable[[Vec, float], Vec],
    gradient: Callable[[Vec, Vec, float], Vec],
    when_small: Op = lambda x, **options: None,
) -> Op:
    """The op with `value(x, setting)` and `gradient(grad, x, setting)`, for at most one option."""

    @kernel
    def forward(task: int, n_tasks: int, x: Floats, y: Floats, size: int, setting: float) -> None:
        start, stop = span(task, n_tasks, size, LANES)
        for i in range(start, stop, LANES):
            store(y, i, value(load(x, i, stop - i), setting), stop - i)

    @kernel
    def reverse(
        task: int, n_tasks: int, grad: Floats, x: Floats, out: Floats, size: int, setting: float
    ) -> None:
        start, stop = span(task, n_tasks, size, LANES)
        for i in range(start, stop, LANES):
            count = stop - i
            store(out, i, gradient(load(grad, i, count), load(x, i, count), setting), count)

    def op(x: Array, **options: float) -> Result | None:
        if x.dtype != FLOAT32:
            return None
        size = x.size
        if size < small.SIZE and not settings.forced:
            return when_small(x, **options)
        [setting] = options.values() or [0.0]
        x, n_tasks = gapless(x), count_tasks(size, GRAIN)
        y = empty_like(x)
        forward.launch(n_tasks, x, y, size, setting)

        def backward(needs: Sequence[bool], grad: Array) -> list[Array]:
            out = empty_like(x)
            reverse.launch(n_tasks, laid_like(grad, x), x, out, size, setting)
            return [out]

        return y, backward

    return op


@helper
def _relu(x: Vec, _: float) -> Vec:
    return where(x <= 0, 0.0, x)


@helper
def _relu_gradient(grad: Vec, x: Vec, _: float) -> Vec:
    return where(x <= 0, 0.0, grad)


@helper
def _leaky_relu(x: Vec, slope: float) -> Vec:
    return where(x > 0, x, slope * x)


@helper
def _leaky_relu_gradient(grad: Vec, x: Vec, slope: float) -> Vec:
    return where(x > 0, grad, slope * grad)


@helper
def _tanh(x: Vec, _: float) -> Vec:
    return tanh(x)


@helper
def _tanh_gradient(grad: Vec, x: Vec, _: float) -> Vec:
    return 4 * _sigmoid_gradient(grad, x + x, 0.0)


@helper
def _sigmoid(x: Vec, _: float) -> Vec:
    return sigmoid(x)


@helper
def _sigmoid_gradient(grad: Vec, x: Vec, _: float) -> Vec:
    power = exp(-abs(x))  # y·(1 − y) would cancel where y is near 1
    return grad * power / ((1 + power) * (1 + power))


OPS = {
    "relu": _activation(_relu, _relu_gradient, small.relu),
    "leaky_relu": _activation(_leaky_relu, _leaky_relu_gradient),
    "tanh": _activation(_tanh, _tanh_gradient, small.tanh),
    "sigmoid": _activation(_sigmoid, _sigmoid_gradient),
}
