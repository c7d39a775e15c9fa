"""Visit every window of an image in memory order, for ops that do little with each cell.

Such ops cannot pay for a padded copy of the image. Instead each window comes with a list of the
cells that it really has. The list is made again only where the image's edge cuts it differently.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nnlite_kernels import Array
from nnlite_kernels.cpu.images.geometry import (
    Images,
    Window,
    pixel,
    prefetch_run,
)
from nnlite_kernels.cpu.runtime import (
    CACHE_LINE,
    LANES,
    PAGE,
    Floats,
    Longs,
    ceil_div,
    empty,
    kernel,
    routine,
    span,
)

INT64 = np.dtype(np.int64)


class Visit(NamedTuple):
    """One window, and the channels of its output pixel that are this task's."""

    y: Images
    #: The window's cell i is at `corner + offsets[i]`, and is its tap number `taps[i]`.
    corner: Floats
    cells: int
    offsets: Longs
    taps: Longs
    #: The output pixel is at `y.data + place`.
    place: int
    first: int
    last: int


@routine
def _list_cells(x: Images, window: Window, top: int, left: int, offsets: Longs, taps: Longs) -> int:
    (down, across), cells = window, 0
    for i in range(down.taps):
        for j in range(across.taps):
            row, col = i * down.dilation, j * across.dilation
            if 0 <= top + row < x.rows and 0 <= left + col < x.cols:
                offsets[cells] = row * x.row_stride + col * x.col_stride
                taps[cells] = i * across.taps + j
                cells += 1
    return cells


def walker(visit: Callable[..., None], extra: Any) -> Callable[..., None]:
    """`walk(n_tasks, x, y, window, a, b)` calls the helper `visit(Visit, a, b)` for each window.

    `a` is of the type `extra`, and `b` is a number. The kernel takes the helper's name.
    """

    def windows(
        task: int,
        n_tasks: int,
        x: Images,
        y: Images,
        window: Window,
        a: extra,
        b: float,
        lists: Longs,
        room: int,
    ) -> None:
        (down, across), pixels = window, y.count * y.rows * y.cols
        (start, stop), (first, last) = span(task, n_tasks, pixels, 1), (0, y.channels)
        if pixels < n_tasks:
            (start, stop), (first, last) = (0, pixels), span(task, n_tasks, y.channels, LANES)
        offsets, taps = lists + 2 * task * room, lists + (2 * task + 1) * room
        last_left = x.cols - 1 - (across.taps - 1) * across.dilation
        cells = 0
        each = ceil_div(down.stride * x.row_stride, y.cols) if y.rows > 1 else 0
        for line in range(start // y.cols, ceil_div(stop, y.cols)):
            image, row = divmod(line, y.rows)
            top, listed = down.first + row * down.stride, False
            coming = pixel(x, image, top + (down.taps - 1) * down.dilation + 1, 0)
            for col in range(max(start - line * y.cols, 0), min(stop - line * y.cols, y.cols)):
                left = across.first + col * across.stride
                whole = 0 <= left <= last_left
                if not (whole and listed):
                    cells, listed = _list_cells(x, window, top, left, offsets, taps), whole
                corner = pixel(x, image, top, left)
                place = image * y.image_stride + row * y.row_stride + col * y.col_stride
                prefetch_run(coming + col * each, each)
                prefetch_run(y.data + (place + PAGE), y.channels)
                at = Visit(y, corner, cells, offsets, taps, place, first, last)
                visit(at, a, b)

    windows.__name__ = visit.__name__
    compiled = kernel(windows)

    def walk(n_tasks: int, x: Array, y: Array, window: Window, a: Array | None, b: float) -> None:
        room = window.down.taps * window.across.taps + CACHE_LINE
        compiled.launch(n_tasks, x, y, window, a, b, empty((n_tasks, 2, room), INT64), room)

    return walk
