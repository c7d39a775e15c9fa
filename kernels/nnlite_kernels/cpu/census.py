"""Count an array's special values. Whoever adds or skips products with 0 must know: 0·∞ is NaN."""

import numpy as np

from nnlite_kernels import Array
from nnlite_kernels.cpu.layout import GRAIN, gapless
from nnlite_kernels.cpu.runtime import (
    LANES,
    Floats,
    Longs,
    count_tasks,
    kernel,
    lane_sum,
    span,
    splat,
    stream,
    where,
)

#: Floats count exactly this far.
_RUN = 1 << 24


@kernel
def _census(task: int, n_tasks: int, x: Floats, size: int, counts: Longs) -> None:
    start, stop = span(task, n_tasks, size, LANES)
    for first in range(start, stop, _RUN):
        nonzero = spoiled = splat(0.0)
        for i in range(first, min(first + _RUN, stop), LANES):
            values = stream(x, i, stop - i)
            nonzero += where(values != 0, 1.0, 0.0)
            spoiled += values * 0
        counts[2 * task] += int(lane_sum(nonzero))
        counts[2 * task + 1] += lane_sum(spoiled) != 0


def census(x: Array) -> tuple[int, bool]:
    """How many values are 0, and whether all are finite."""
    if x.size < GRAIN:
        return x.size - int(np.count_nonzero(x)), bool(np.isfinite(x).all())
    n_tasks = count_tasks(x.size, GRAIN)
    counts = np.zeros(2 * n_tasks, np.int64)
    _census.launch(n_tasks, gapless(x), x.size, counts)
    found = counts.tolist()
    return x.size - sum(found[::2]), not any(found[1::2])


def all_finite(x: Array) -> bool:
    return census(x)[1]
