"""Images read between their pixels. A task owns whole images, so the gradient needs no locks."""

from collections.abc import Sequence

import numpy as np

from nnlite_kernels import Array, Result
from nnlite_kernels.cpu.images.geometry import Images, channels_first, channels_last
from nnlite_kernels.cpu.layout import FLOAT32, GRAIN, in_c_order, is_large
from nnlite_kernels.cpu.runtime import (
    LANES,
    Doubles,
    Floats,
    count_tasks,
    empty,
    helper,
    kernel,
    load,
    span,
    store,
    zeros,
)


@helper
def _tap(place: float, side: int, size: int) -> tuple[int, float]:
    """The cell below a place, or above it, and its weight. It is -1 if that is outside."""
    if not -1 <= place < size:
        return -1, 0.0
    below = int(place) - (place < int(place))
    cell = below + side
    return cell if cell < size else -1, place - below if side else below + 1 - place


@kernel
def _sample(task: int, n_tasks: int, x: Images, rows: Floats, cols: Floats, y: Images) -> None:
    size, area = x.channels, y.rows * y.cols
    start, stop = span(task, n_tasks, y.count * area, 1)
    for at in range(start, stop):
        for corner in range(4):
            i, down = _tap(rows[at], corner // 2, x.rows)
            j, across = _tap(cols[at], corner % 2, x.cols)
            source = x.data + ((at // area * x.rows + i) * x.cols + j) * size
            for c in range(0, size if min(i, j) >= 0 else 0, LANES):
                total = load(y.data, at * size + c, size - c)
                term = load(source, c, size - c) * (down * across)
                store(y.data, at * size + c, total + term, size - c)


@kernel
def _sample_back(
    task: int, n_tasks: int, x: Images, places: Floats, g: Images, dx: Doubles, slopes: Floats
) -> None:
    """`places` and `slopes` have all the rows, and then all the columns."""
    size, area = x.channels, g.rows * g.cols
    start, stop = span(task, n_tasks, g.count, 1)
    for at in range(start * area, stop * area):
        other, above = g.count * area + at, g.data + at * size
        for corner in range(4):
            i, down = _tap(places[at], corner // 2, x.rows)
            j, across = _tap(places[other], corner % 2, x.cols)
            if min(i, j) >= 0:
                cell, total = ((at // area * x.rows + i) * x.cols + j) * size, 0.0
                for c in range(size):
                    dx[cell + c] += above[c] * (down * across)
                    total += above[c] * x.data[cell + c]
                slopes[at] += total * (across if corner // 2 else -across)
                slopes[other] += total * (down if corner % 2 else -down)


def between_pixels(x: Array, *places: Array) -> Result | None:
    if len(places) != 2 or not is_large(x, places[0].size * x.shape[1]):
        return None
    x, both = channels_last(x), in_c_order(np.stack(places))
    y = zeros((*places[0].shape, x.shape[3]))
    n_tasks = count_tasks(y.size, GRAIN // 4)
    _sample.launch(n_tasks, x, both[0], both[1], y)

    def backward(needs: Sequence[bool], grad: Array) -> list[Array | None]:
        totals, slopes = zeros(x.shape, np.dtype(np.float64)), zeros(both.shape)
        _sample_back.launch(n_tasks, x, both, channels_last(grad), totals, slopes)
        with np.errstate(over="ignore"):
            np.copyto(dx := empty(x.shape, FLOAT32), totals)
        found = channels_first(dx), slopes[0].copy(), slopes[1].copy()
        return [each if need else None for each, need in zip(found, needs, strict=True)]

    return channels_first(y), backward
