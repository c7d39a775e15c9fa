"""CTC's sum over alignments, in double precision, with one sequence to a task at a time.

The backward pass sends each state's share of the probability back along the three ways into it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnlite_kernels import Array, Result, settings
from nnlite_kernels.cpu.layout import FLOAT32, in_c_order
from nnlite_kernels.cpu.runtime import (
    Bytes,
    Doubles,
    Floats,
    Longs,
    count_tasks,
    helper,
    kernel,
    span,
    zeros,
)

NEVER = -1e30


class _Batch(NamedTuple):
    """`table` has, for each sequence, frame and state, the log-probability of having got there."""

    size: int
    steps: int
    states: int
    emitted: Floats
    may_skip: Bytes
    frames: Longs
    labels: Longs
    table: Doubles


@helper
def _log_sum(a: float, b: float, c: float) -> float:
    top = max(a, b, c)
    return top + math.log(math.exp(a - top) + math.exp(b - top) + math.exp(c - top))


@helper
def _row(b: _Batch, n: int, t: int) -> Doubles:
    """Each row has two more cells in front, which are never reached."""
    return b.table + ((n * (b.steps + 1) + t) * (b.states + 2) + 2)


@helper
def _total(b: _Batch, n: int) -> float:
    last = _row(b, n, b.frames[n]) + 2 * b.labels[n]
    return _log_sum(last[0], last[-1], -math.inf)


@kernel
def _align(task: int, n_tasks: int, b: _Batch, totals: Floats) -> None:
    start, stop = span(task, n_tasks, b.size, 1)
    for n in range(start, stop):
        _row(b, n, 0)[0] = 0
        for t in range(b.frames[n]):
            old, new, at = _row(b, n, t), _row(b, n, t + 1), (t * b.size + n) * b.states
            for s in range(2 * b.labels[n] + 1):
                skipped = old[s - 2] if b.may_skip[n * b.states + s] else NEVER
                new[s] = _log_sum(old[s], old[s - 1], skipped) + b.emitted[at + s]
        totals[n] = _total(b, n)


@kernel
def _align_back(task: int, n_tasks: int, b: _Batch, grad: Floats, out: Floats) -> None:
    start, stop = span(task, n_tasks, b.size, 1)
    for n in range(start, stop):
        end, stride, total = 2 * b.labels[n], b.size * b.states, _total(b, n)
        for t in range(b.frames[n] - 1, -1, -1):
            old, new, at = _row(b, n, t), _row(b, n, t + 1), t * stride + n * b.states
            for s in range(end + 1):
                if t == b.frames[n] - 1 and s >= end - 1:
                    out[at + s] = grad[n] * math.exp(new[s] - total)
                if t and out[at + s] != 0:
                    arrived = new[s] - b.emitted[at + s]
                    for way in range(min(s, 1 + (b.may_skip[n * b.states + s] != 0)) + 1):
                        share = math.exp(min(old[s - way] - arrived, 0.0))
                        out[at - stride + s - way] += out[at + s] * share


def ctc_paths(emitted: Array, may_skip: Array, frames: Array, counts: Array) -> Result | None:
    if emitted.dtype != FLOAT32 or emitted.size < (1 if settings.forced else settings.SMALL):
        return None
    steps, count, states = emitted.shape
    table, n_tasks = np.full((count, steps + 1, states + 2), NEVER), count_tasks(emitted.size, 1024)
    lengths = (np.ascontiguousarray(x, np.int64) for x in (frames, counts))
    flags = in_c_order(may_skip).view(np.uint8)
    batch = count, steps, states, in_c_order(emitted), flags, *lengths, table
    _align.launch(n_tasks, batch, totals := np.empty(count, FLOAT32))

    def backward(needs: Sequence[bool], grad: Array) -> list[Array | None]:
        _align_back.launch(n_tasks, batch, in_c_order(grad), out := zeros(emitted.shape))
        return [out, None, None, None]

    return totals, backward
