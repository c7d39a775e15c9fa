"""Gradient norms and clipping: one launch over all the gradients."""

import math
from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from nnlite_kernels import Array, Result, settings
from nnlite_kernels.cpu.layout import FLOAT32, GRAIN, gapless
from nnlite_kernels.cpu.overlap import overlap
from nnlite_kernels.cpu.runtime import (
    LANES,
    Doubles,
    Flat,
    Floats,
    count_tasks,
    kernel,
    span,
    store,
    stream,
    where,
)
from nnlite_kernels.cpu.softmax import row_dot

#: A float32 sum of squares below this may have lost terms to underflow.
SMALLEST_SAFE_SUM = 1e-20


@kernel
def _sum_squares(
    task: int, n_tasks: int, count: int, sizes: list[int], arrays: list[Floats], sums: Doubles
) -> None:
    for n in range(count):
        start, stop = span(task, n_tasks, sizes[n], LANES)
        sums[n * n_tasks + task] = row_dot(arrays[n] + start, arrays[n] + start, stop - start)


@kernel
def _scale_and_clamp(
    task: int, n_tasks: int, count: int, arrays: list[Flat], factors: list[float], limit: float
) -> None:
    for n in range(count):
        array, factor = arrays[n].data, factors[n]
        start, stop = span(task, n_tasks, arrays[n].size, LANES)
        for i in range(start, stop, LANES):
            x = factor * stream(array, i, stop - i)
            store(array, i, where(x > limit, limit, where(x < -limit, -limit, x)), stop - i)


def _is_small(sizes: list[int]) -> bool:
    return sum(sizes) < 2 * settings.SMALL and not settings.forced


@np.errstate(all="ignore")
def norms(*arrays: Array, order: float) -> Result | None:
    if order != 2 or arrays[0].dtype != FLOAT32:
        return None
    sizes, squares = [array.size for array in arrays], [0.0] * len(arrays)
    if not _is_small(sizes):
        n_tasks = count_tasks(sum(sizes), GRAIN)
        sums = np.empty((len(sizes), n_tasks))
        _sum_squares.launch(n_tasks, len(sizes), sizes, list(map(gapless, arrays)), sums)
        squares = sums.sum(1).tolist()
    for n, array in enumerate(arrays):
        if not SMALLEST_SAFE_SUM < squares[n] < math.inf:
            squares[n] = np.square(array, dtype=np.float64).sum()
    return (np.sqrt(squares).astype(FLOAT32), np.array(math.sqrt(sum(squares)), FLOAT32)), _never


def _never(needs: Sequence[bool], *grads: Array) -> NoReturn:
    raise RuntimeError("norms: found outside no_grad(), but it has no gradient")


def _edit(arrays: list[Array], factors: list[float], limit: float) -> bool:
    sizes = [array.size for array in arrays]
    if arrays[0].dtype != FLOAT32 or _is_small(sizes) or overlap(arrays):
        return False
    if not all(array.flags.writeable and gapless(array) is array for array in arrays):
        return False
    flat = [array.ravel("K") for array in arrays]
    _scale_and_clamp.launch(count_tasks(sum(sizes), GRAIN), len(flat), flat, factors, limit)
    return True


def clip_norm(grads: list[Array], *, norm: Array, limit: float, eps: float) -> bool:
    padded = [each + eps for each in norm.reshape(-1).tolist()]
    if all(each <= limit for each in padded):
        return True
    factors = [1 if each <= limit else limit / each for each in padded]
    return _edit(grads, factors * (len(grads) // len(factors)), math.inf)


def clip_value(grads: list[Array], *, limit: float) -> bool:
    return _edit(grads, [1] * len(grads), limit)
