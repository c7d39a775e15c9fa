"""Activations: one pass over memory in each direction, in whatever order the input lies.

Each is two helpers on vectors, its value and its gradient, and one pair of loops serves them all.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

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
    prefetch_to_write,
    sigmoid,
    span,
    store,
    stream,
    tanh,
    where,
)


class Options(NamedTuple):
    """An activation's own numbers, such as a slope."""

    first: float
    second: float


def _activation(
    value: Callable[[Vec, Options], Vec],
    gradient: Callable[[Vec, Vec, Options], Vec],
    *names: str,
    when_small: Op = lambda x, **options: None,
) -> Op:
    """The op made of `value(x, options)` and `gradient(grad, x, options)`, with these options."""

    @kernel
    def forward(task: int, n_tasks: int, x: Floats, y: Floats, size: int, options: Options) -> None:
        start, stop = span(task, n_tasks, size, LANES)
        for i in range(start, stop, LANES):
            prefetch_to_write(y, i + 1024)
            store(y, i, value(stream(x, i, stop - i), options), stop - i)

    @kernel
    def reverse(
        task: int, n_tasks: int, grad: Floats, x: Floats, out: Floats, size: int, options: Options
    ) -> None:
        start, stop = span(task, n_tasks, size, LANES)
        for i in range(start, stop, LANES):
            count = stop - i
            prefetch_to_write(out, i + 1024)
            store(out, i, gradient(stream(grad, i, count), stream(x, i, count), options), count)

    def op(x: Array, **options: float) -> Result | None:
        if x.dtype != FLOAT32:
            return None
        size = x.size
        if size < small.SIZE and not settings.forced:
            return when_small(x, **options)
        numbers = (*map(options.__getitem__, names), 0, 0)[:2] if names else (0, 0)
        x, n_tasks = gapless(x), count_tasks(size, GRAIN)
        y = empty_like(x)
        forward.launch(n_tasks, x, y, size, numbers)

        def backward(needs: Sequence[bool], grad: Array) -> list[Array]:
            out = empty_like(x)
            reverse.launch(n_tasks, laid_like(grad, x), x, out, size, numbers)
            return [out]

        return y, backward

    return op


@helper
def _relu(x: Vec, _: Options) -> Vec:
    return where(x <= 0, 0.0, x)


@helper
def _relu_gradient(grad: Vec, x: Vec, _: Options) -> Vec:
    return where(x <= 0, 0.0, grad)


@helper
def _leaky_relu(x: Vec, options: Options) -> Vec:
    return where(x > 0, x, options.first * x)


@helper
def _leaky_relu_gradient(grad: Vec, x: Vec, options: Options) -> Vec:
    return where(x > 0, grad, options.first * grad)


@helper
def _tanh(x: Vec, _: Options) -> Vec:
    return tanh(x)


@helper
def _tanh_gradient(grad: Vec, x: Vec, _: Options) -> Vec:
    return 4 * _sigmoid_gradient(grad, x + x, _)


@helper
def _sigmoid(x: Vec, _: Options) -> Vec:
    return sigmoid(x)


@helper
def _sigmoid_gradient(grad: Vec, x: Vec, _: Options) -> Vec:
    power = exp(-abs(x))  # y·(1 − y) would cancel where y is near 1
    return grad * power / ((1 + power) * (1 + power))


@helper
def _silu(x: Vec, _: Options) -> Vec:
    return x * sigmoid(x)


@helper
def _silu_gradient(grad: Vec, x: Vec, _: Options) -> Vec:
    return grad * sigmoid(x) + _sigmoid_gradient(grad * x, x, _)


@helper
def _normal_distribution(x: Vec) -> Vec:
    """Φ(x) to within 1e-7, by formula 7.1.26 of Abramowitz and Stegun."""
    t = 1 / (1 + 0.3275911 / math.sqrt(2) * abs(x))
    series = ((1.061405429 * t - 1.453152027) * t + 1.421413741) * t - 0.284496736
    tail = 0.5 * t * (series * t + 0.254829592) * exp(-0.5 * x * x)
    return where(x < 0, tail, 1 - tail)


@helper
def _gelu(x: Vec, _: Options) -> Vec:
    return x * _normal_distribution(x)


@helper
def _gelu_gradient(grad: Vec, x: Vec, _: Options) -> Vec:
    return grad * (_normal_distribution(x) + x * exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi)))


# ½·(1 + tanh u) is sigmoid(2u), and 2u is x·(_LINEAR + _CUBIC·x²).
_LINEAR = math.sqrt(8 / math.pi)
_CUBIC = 0.044715 * _LINEAR


@helper
def _tanh_gelu(x: Vec, _: Options) -> Vec:
    return x * sigmoid(x * (_LINEAR + _CUBIC * x * x))


@helper
def _tanh_gelu_gradient(grad: Vec, x: Vec, _: Options) -> Vec:
    inner, slope = x * (_LINEAR + _CUBIC * x * x), _LINEAR + 3 * _CUBIC * x * x
    return grad * sigmoid(inner) + _sigmoid_gradient(grad * x, inner, _) * slope


@helper
def _elu(x: Vec, options: Options) -> Vec:
    return where(
        x > 0, x, options.first * tanh(0.5 * x) * (exp(x) + 1)
    )  # eˣ − 1, with no cancelling


@helper
def _elu_gradient(grad: Vec, x: Vec, options: Options) -> Vec:
    return where(x > 0, grad, options.first * grad * exp(x))


@helper
def _softplus(x: Vec, options: Options) -> Vec:
    beta, threshold = options
    power = exp(-abs(beta * x))
    # log(1 + p) is 2·artanh(p / (2 + p)), whose series is short for p up to 1.
    ratio = power / (2 + power)
    s = ratio * ratio
    series = (((((s * (2 / 13) + 2 / 11) * s + 2 / 9) * s + 2 / 7) * s + 2 / 5) * s + 2 / 3) * s + 2
    smooth = where(beta * x > 0, x, 0.0) + ratio * series * (1 / beta)
    return where(beta * x > threshold, x, smooth)


@helper
def _softplus_gradient(grad: Vec, x: Vec, options: Options) -> Vec:
    return where(options.first * x > options.second, grad, grad * sigmoid(options.first * x))


_GELUS = {
    "none": _activation(_gelu, _gelu_gradient),
    "tanh": _activation(_tanh_gelu, _tanh_gelu_gradient),
}
OPS: dict[str, Op] = {
    "elu": _activation(_elu, _elu_gradient, "alpha"),
    "gelu": lambda x, *, approximate: _GELUS[approximate](x),
    "leaky_relu": _activation(_leaky_relu, _leaky_relu_gradient, "slope"),
    "relu": _activation(_relu, _relu_gradient, when_small=small.relu),
    "sigmoid": _activation(_sigmoid, _sigmoid_gradient),
    "silu": _activation(_silu, _silu_gradient),
    "softplus": _activation(_softplus, _softplus_gradient, "beta", "threshold"),
    "tanh": _activation(_tanh, _tanh_gradient, when_small=small.tanh),
}
