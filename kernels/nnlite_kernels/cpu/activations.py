"""Activations: one pass over memory in each direction, in whatever order the input lies.

Each is two helpers on vectors, its value and its gradient, and one pair of loops serves them all.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from nnlite_kernels import Array, Op, Result, settings
from nnlite_kernels.cpu.layout import FLOAT32, GRAIN, gapless, laid_like
from nnlite_kernels.cpu.runtime import (
    CACHE_LINE,
    LANES,
    PAGE,
    REGISTERS,
    Floats,
    Vec,
    count_tasks,
    empty_like,
    exp,
    helper,
    kernel,
    load_tile,
    new_tile,
    prefetch,
    prefetch_to_write,
    sigmoid,
    span,
    store_tile,
    tanh,
    where,
)


class Options(NamedTuple):
    """An activation's own numbers, such as a slope."""

    first: float
    second: float


# Several vectors at a time, so that one's long chain of operations overlaps another's.
_VECTORS = REGISTERS // 8
_STEP = _VECTORS * LANES


@helper
def _take(source: Floats, count: int) -> Vec:
    for line in range(0, _STEP, CACHE_LINE):
        prefetch(source, PAGE + line)
    return load_tile(new_tile(1, _VECTORS), source, 0, 1, count)


@helper
def _put(target: Floats, values: Vec, count: int) -> None:
    for line in range(0, _STEP, CACHE_LINE):
        prefetch_to_write(target, PAGE + line)
    store_tile(values, target, 0, 1, count)


def _activation(
    value: Callable[[Vec, Options], Vec],
    gradient: Callable[[Vec, Vec, Options], Vec],
    *names: str,
) -> Op:
    """The op made of `value(x, options)` and `gradient(grad, x, options)`, with these options."""

    @kernel
    def forward(task: int, n_tasks: int, x: Floats, y: Floats, size: int, options: Options) -> None:
        start, stop = span(task, n_tasks, size, LANES)
        for i in range(start, stop, _STEP):
            _put(y + i, value(_take(x + i, stop - i), options), stop - i)

    @kernel
    def reverse(
        task: int, n_tasks: int, grad: Floats, x: Floats, out: Floats, size: int, options: Options
    ) -> None:
        start, stop = span(task, n_tasks, size, LANES)
        for i in range(start, stop, _STEP):
            count = stop - i
            _put(out + i, gradient(_take(grad + i, count), _take(x + i, count), options), count)

    def op(x: Array, **options: float) -> Result | None:
        if x.dtype != FLOAT32:
            return None
        size = x.size
        if size < settings.SMALL and not settings.forced:
            return None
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
def _sigmoid_and_slope(x: Vec) -> tuple[Vec, Vec]:
    power = exp(-abs(x))  # y·(1 − y) would cancel where y is near 1
    upper = 1 / (1 + power)
    return where(x > 0, upper, power * upper), power * upper * upper


@helper
def _sigmoid_gradient(grad: Vec, x: Vec, _: Options) -> Vec:
    return grad * _sigmoid_and_slope(x)[1]


@helper
def _silu(x: Vec, _: Options) -> Vec:
    return x * sigmoid(x)


@helper
def _silu_gradient(grad: Vec, x: Vec, _: Options) -> Vec:
    value, slope = _sigmoid_and_slope(x)
    return grad * (value + x * slope)


@helper
def _normal_distribution(x: Vec) -> Vec:
    """Φ(x), to a millionth of itself even far below 0: a polynomial fitted to Φ(−x)·exp(x²/2)."""
    t = 1 / (1 + 0.36 * abs(x))
    series = ((0.047061045 * t - 0.179781046) * t + 0.180976392) * t + 0.026533816
    tail = (((series * t + 0.139724968) * t + 0.141771405) * t + 0.14371312) * t * exp(-0.5 * x * x)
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
    value, slope = _sigmoid_and_slope(x * (_LINEAR + _CUBIC * x * x))
    return grad * (value + x * slope * (_LINEAR + 3 * _CUBIC * x * x))


@helper
def _elu(x: Vec, options: Options) -> Vec:
    # tanh(x/2)·(eˣ + 1) is eˣ − 1, with no cancelling.
    return where(x > 0, x, options.first * tanh(0.5 * x) * (exp(x) + 1))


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
    "relu": _activation(_relu, _relu_gradient),
    "sigmoid": _activation(_sigmoid, _sigmoid_gradient),
    "silu": _activation(_silu, _silu_gradient),
    "softplus": _activation(_softplus, _softplus_gradient, "beta", "threshold"),
    "tanh": _activation(_tanh, _tanh_gradient),
}
