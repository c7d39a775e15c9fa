"""Sums, extremes and running sums, in the input's memory order.

A pass folds short runs of an axis, and leaves a shorter axis for the next pass. So threads have
runs to share whatever the shape, and a sum's error grows only with the logarithm of its length.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnlite_kernels import AnyOp, Array, Result, Value
from nnlite_kernels.cpu.elementwise import loop
from nnlite_kernels.cpu.layout import GRAIN, around, gapless, in_c_order, is_large
from nnlite_kernels.cpu.runtime import (
    LANES,
    Doubles,
    Floats,
    Kernel,
    Vec,
    any_lane,
    ceil_div,
    count_tasks,
    empty,
    empty_like,
    helper,
    kernel,
    lane_max,
    lane_numbers,
    lane_sum,
    load,
    load_tile,
    maximum,
    new_tile,
    scratch,
    span,
    splat,
    store_tile,
    where,
)
from nnlite_kernels.orders import Shape

_STRIP = 4 * LANES
#: The length of a run, along memory and across it.
_ALONG, _ACROSS = 64 * _STRIP, 32


class _Shape(NamedTuple):
    """An array in memory order: the elements before an axis, along it, and after it."""

    outer: int
    size: int
    inner: int


def _folding(combine: Callable[[Vec, Vec], Vec], fold: Callable[[Vec], float], start: float) -> Any:
    @kernel
    def fold_runs(
        task: int, n_tasks: int, x: Floats, shape: _Shape, sign: float, divisor: float, y: Floats
    ) -> None:
        """Fold each run of sign·x, and divide it by sign·divisor."""
        outer, size, inner = shape
        length, blank = _ALONG if inner == 1 else _ACROSS, new_tile(1, 4)
        runs, strips = ceil_div(size, length), ceil_div(inner, _STRIP)
        first, last = span(task, n_tasks, outer * runs * strips, 1)
        run, j = first // strips, first % strips * _STRIP
        index, at = run // runs, run % runs * length
        for _ in range(first, last):
            source, count = x + (index * size + at) * inner + j, min(length, size - at)
            total = blank + start
            if inner == 1:
                whole, rest = count - count % _STRIP, splat(start)
                for i in range(0, whole, _STRIP):
                    total = combine(total, sign * load_tile(blank, source + i, 0))
                for i in range(whole, count, LANES):
                    values = sign * load(source, i, count - i)
                    rest = combine(rest, where(lane_numbers() < count - i, values, start))
                if whole:
                    rest = combine(rest, where(lane_numbers() == 0, splat(fold(total)), start))
                y[run] = fold(rest) / (sign * divisor)
            else:
                for i in range(count):
                    row = load_tile(blank, source + i * inner, 0, 1, inner - j)
                    total = combine(total, sign * row)
                store_tile(total / (sign * divisor), y + run * inner + j, 0, 1, inner - j)
            j += _STRIP
            if j >= inner:
                j, run, at = 0, run + 1, at + length
                if at >= size:
                    index, at = index + 1, 0

    return fold_runs


@helper
def _add(a: Vec, b: Vec) -> Vec:
    return a + b


@helper
def _total(x: Vec) -> float:
    return lane_sum(x)


@helper
def _largest(x: Vec) -> float:
    return math.nan if any_lane(x != x) else lane_max(x)


_SUMS, _MAXIMA = _folding(_add, _total, 0.0), _folding(maximum, _largest, -math.inf)


@functools.lru_cache(1024)
def _passes(shape: Shape, strides: Shape, dims: Shape) -> tuple[list[_Shape], Shape, Shape]:
    """What each pass sees. Then the result's shape in memory order, and the way back from that."""
    order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    groups = itertools.groupby([axis for axis in order if shape[axis] > 1], dims.__contains__)
    runs = [(folds, math.prod(shape[axis] for axis in axes)) for folds, axes in groups]
    sizes, passes = [size for _, size in runs], []
    for i in sorted([i for i, (folds, _) in enumerate(runs) if folds], key=lambda i: -sizes[i]):
        outer, size, inner = math.prod(sizes[:i]), sizes[i], math.prod(sizes[i + 1 :])
        # Short rows fill a strip together, and are folded onto each other afterwards.
        together = math.gcd(size, _STRIP) if 1 < inner < _STRIP else 1
        for count, width in (size // together, inner * together), (together, inner):
            while count > 1:
                passes.append(_Shape(outer, count, width))
                count = ceil_div(count, _ALONG if width == 1 else _ACROSS)
        sizes[i] = 1
    kept = tuple(1 if axis in dims else shape[axis] for axis in order)
    back = tuple(map(order.index, range(len(shape))))
    return passes or [_Shape(1, 1, math.prod(shape))], kept, back


def _reduce(
    folding: Kernel, x: Array, dims: Shape, keepdim: bool, sign: int = 1, divisor: float = 1
) -> Array:
    x = gapless(x)
    passes, kept, back = _passes(x.shape, x.strides, dims)
    for shape in passes:
        outer, size, inner = shape
        is_last = shape is passes[-1]
        runs = ceil_div(size, _ALONG if inner == 1 else _ACROSS)
        y = empty(kept if is_last else (outer * runs * inner,))
        folding.launch(count_tasks(x.size, GRAIN), x, shape, sign, divisor if is_last else 1, y)
        x = y
    return x.transpose(back) if keepdim else x.transpose(back).squeeze(dims)


def sum(x: Array, *, dims: Shape, keepdim: bool) -> Value | None:
    return (_reduce(_SUMS, x, dims, keepdim), None) if is_large(x) else None


def _mean(x: Array, dims: Shape, keepdim: bool) -> Array:
    return _reduce(_SUMS, x, dims, keepdim, divisor=math.prod([x.shape[dim] for dim in dims]))


def mean(x: Array, *, dims: Shape, keepdim: bool) -> Value | None:
    return (_mean(x, dims, keepdim), None) if is_large(x) else None


def _squared_deviation(x: Any, centre: Any) -> list[Any]:
    return [(x - centre) ** 2]


def var(x: Array, *, dims: Shape, keepdim: bool, divisor: float) -> Value | None:
    if not is_large(x):
        return None
    [squares] = loop(_squared_deviation)(x, _mean(x, dims, True))
    return _reduce(_SUMS, squares, dims, keepdim, divisor=divisor), None


def _extreme(sign: int) -> AnyOp:
    def op(x: Array, *, dims: Shape, keepdim: bool) -> Value | None:
        return (_reduce(_MAXIMA, x, dims, keepdim, sign), None) if is_large(x) else None

    return op


def _shift(top: Any) -> Any:
    return np.where(np.isinf(top), 0, top)


def _shifted_power(x: Any, top: Any) -> list[Any]:
    return [np.exp(x - _shift(top))]


def _shifted_log(total: Any, top: Any) -> list[Any]:
    return [np.log(total) + _shift(top)]


def logsumexp(x: Array, *, dims: Shape, keepdim: bool) -> Value | None:
    if not is_large(x):
        return None
    top = _reduce(_MAXIMA, x, dims, True)
    [y] = loop(_shifted_log)(_reduce(_SUMS, loop(_shifted_power)(x, top)[0], dims, True), top)
    return y if keepdim else y.squeeze(dims), None


def _huber(x: Any, target: Any, delta: Any) -> list[Any]:
    inner = np.clip(error := x - target, -delta, delta)
    return [inner * (error - inner / 2)]


def huber_loss(x: Array, target: Array, *, delta: float, reduction: str) -> Value | None:
    if not is_large(x):
        return None
    [y] = loop(_huber)(x, target, np.array(delta, x.dtype))
    divisor = y.size if reduction == "mean" else 1
    return y if reduction == "none" else _reduce(
        _SUMS, y, tuple(range(y.ndim)), False, 1, divisor
    ), None


def _position(find: Callable[..., Any]) -> AnyOp:
    """NumPy searches along memory with vectors. Across it, most of its time goes to a copy."""

    def op(x: Array, *, dim: int | None, keepdim: bool) -> Value | None:
        if dim is None or not is_large(x):
            return None
        found = np.asarray(find(in_c_order(np.moveaxis(x, dim, -1)), -1), np.int64)
        return np.expand_dims(found, dim) if keepdim else found, None

    return op


_COLUMNS = 256


@kernel
def _running_sums(
    task: int, n_tasks: int, x: Floats, shape: _Shape, backward: bool, y: Floats
) -> None:
    """In double precision, or late terms would be rounded away."""
    outer, size, inner = shape
    totals, strips = scratch(Doubles, _COLUMNS), ceil_div(inner, _COLUMNS)
    first, last = span(task, n_tasks, outer * strips, 1)
    for unit in range(first, last):
        j = unit % strips * _COLUMNS
        at = (unit // strips * size + (size - 1 if backward else 0)) * inner + j
        step, count, total = -inner if backward else inner, min(_COLUMNS, inner - j), 0.0
        if inner == 1:
            for i in range(size):
                total += x[at + i * step]
                y[at + i * step] = total
            continue
        for k in range(count):
            totals[k] = 0
        for i in range(size):
            for k in range(count):
                totals[k] += x[at + i * step + k]
                y[at + i * step + k] = totals[k]


def cumsum(x: Array, *, dim: int) -> Result | None:
    if not is_large(x):
        return None

    def summed(terms: Array, backward: bool) -> Array:
        terms = gapless(terms)
        y = empty_like(terms)
        _running_sums.launch(
            count_tasks(y.size, GRAIN // 4), terms, around(terms, dim), backward, y
        )
        return y

    def backward(needs: Sequence[bool], grad: Array) -> list[Array]:
        return [summed(grad, True)]

    return summed(x, False), backward


OPS: dict[str, AnyOp] = {
    "amax": _extreme(1),
    "amin": _extreme(-1),
    "argmax": _position(np.argmax),
    "argmin": _position(np.argmin),
    "cumsum": cumsum,
    "huber_loss": huber_loss,
    "logsumexp": logsumexp,
    "mean": mean,
    "sum": sum,
    "var": var,
}
