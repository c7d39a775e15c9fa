"""Conversions of 16-bit floats, and two bfloat16s, which are upper halves of floats, in one word.

A processor's bfloat16 dot product multiplies two such pairs and adds both products in float32. So
a sum of products whose factors are `paired` runs on the float32 kernels, with half the steps.
"""

import math
from typing import Any

import numpy as np

from nnlite_kernels import Array, Value, settings
from nnlite_kernels.cpu.layout import FLOAT32, GRAIN, gapless
from nnlite_kernels.cpu.runtime import (
    LANES,
    Floats,
    Shorts,
    as_bits,
    as_floats,
    ceil_div,
    count_tasks,
    empty,
    empty_like,
    host,
    kernel,
    load,
    span,
    store,
    stream,
    where,
)


@kernel
def _widen(task: int, n_tasks: int, x: Shorts, y: Floats, size: int) -> None:
    start, stop = span(task, n_tasks, size, LANES)
    for i in range(start, stop, LANES):
        store(y, i, as_floats(load(x, i, stop - i) << 16), stop - i)


@kernel
def _narrow(task: int, n_tasks: int, x: Floats, y: Shorts, size: int) -> None:
    start, stop = span(task, n_tasks, size, LANES)
    for i in range(start, stop, LANES):
        values = stream(x, i, stop - i)
        bits = as_bits(values)
        nearest = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16  # and of two, the even one
        store(y, i, where(values == values, nearest, bits >> 16 | 0x40), stop - i)


@kernel
def _widen_float16(task: int, n_tasks: int, x: Shorts, y: Floats, size: int) -> None:
    start, stop = span(task, n_tasks, size, LANES)
    for i in range(start, stop, LANES):
        bits = load(x, i, stop - i)
        body = (bits & 0x7FFF) << 13
        tiny = as_bits(as_floats(body + (113 << 23)) - 2.0**-14)
        wide = where(body < 1 << 23, tiny, body + where(body < 31 << 23, 112 << 23, 224 << 23))
        store(y, i, as_floats(wide | (bits & 0x8000) << 16), stop - i)


@kernel
def _narrow_float16(task: int, n_tasks: int, x: Floats, y: Shorts, size: int) -> None:
    start, stop = span(task, n_tasks, size, LANES)
    for i in range(start, stop, LANES):
        values = stream(x, i, stop - i)
        body = as_bits(abs(values))
        nearest = (body - (112 << 23) + 0xFFF + (body >> 13 & 1)) >> 13
        tiny = as_bits(abs(values) + 0.5) - (126 << 23)  # The sum rounds to float16's last place.
        short = where(body < 113 << 23, tiny, where(body < 143 << 23, nearest, 0x7C00))
        short = where(values == values, short, 0x7E00)
        store(y, i, short | as_bits(values) >> 16 & 0x8000, stop - i)


def cast(x: Array, dtype: Any) -> Value | None:
    """From a 16-bit float to float32 or back, in the memory order of `x`."""
    if x.size < (1 if settings.forced else settings.SMALL):
        return None
    n_tasks = count_tasks(x.size, GRAIN)
    if dtype == FLOAT32:
        widen = _widen if x.dtype.kind == "V" else _widen_float16
        x = gapless(x.view(np.uint16))
        widen.launch(n_tasks, x, y := empty_like(x, dtype), x.size)
    elif x.dtype == FLOAT32:
        x, narrow = gapless(x), _narrow if dtype.kind == "V" else _narrow_float16
        narrow.launch(n_tasks, x, (y := empty_like(x, dtype)).view(np.uint16), x.size)
    else:
        return None
    return y, None


def pairs_pay() -> bool:
    """Whether the factors in hand are bfloat16 numbers, which this processor takes in pairs."""
    return settings.factors.dtype == "bfloat16" and (host.has_bfloat16() or settings.forced)


@kernel
def _pair(task: int, n_tasks: int, x: Floats, y: Floats, runs: int, size: int, half: int) -> None:
    """In each run of `size` numbers, join the first `half` with the rest, or with zeros."""
    pieces = ceil_div(n_tasks, runs)
    first, last = span(task, n_tasks, runs * pieces, 1)
    for unit in range(first, last):
        source, target = x + unit // pieces * size, y + unit // pieces * half
        start, stop = span(unit % pieces, pieces, half, LANES)
        for i in range(start, stop, LANES):
            low, high = stream(source, i, stop - i), stream(source, half + i, size - half - i)
            store(target, i, as_floats(as_bits(low) >> 16 | as_bits(high)), stop - i)


def paired(x: Array, axis: int) -> Array:
    """The two halves of an axis, joined in words. `x` is float32, with bfloat16's digits only."""
    order = sorted(range(x.ndim), key=lambda each: -abs(x.strides[each]))
    lying, place = gapless(x).transpose(order), order.index(axis)
    shape = [*lying.shape]
    shape[place] = ceil_div(shape[place], 2)
    y, runs = empty(shape), math.prod(shape[:place])
    _pair.launch(count_tasks(x.size, GRAIN), lying, y, runs, x.size // runs, y.size // runs)
    return y.transpose([order.index(each) for each in range(x.ndim)])
