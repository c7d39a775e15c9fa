"""The loop through time, with the recurrent weight packed once for all its steps.

Each task owns some sequences and some hidden units. It packs the weight's columns for its units,
gates side by side, and takes each step's product straight through the cell while it is in the
cache. Tasks that own whole sequences need nothing from each other and run all steps in one launch.
Tasks that share sequences need each other's state, so then each step is a launch.
"""

from collections.abc import Callable
from typing import NamedTuple

from nnlite_kernels.cpu.blocks import block, pack
from nnlite_kernels.cpu.products.dense import DEPTH, WIDTH, multiply_panel
from nnlite_kernels.cpu.recurrent.cells import Slopes, Units
from nnlite_kernels.cpu.runtime import (
    LANES,
    Floats,
    Kernel,
    Longs,
    Matrix,
    Vec,
    add_outer,
    helper,
    kernel,
    load,
    missing,
    round_up,
    routine,
    span,
    splat,
    store,
)


class Run(NamedTuple):
    """One pass over (steps, batch, ...) arrays in C order.

    `states` and `memories` have one more step: the initial one, which is last if `reverse`.
    """

    steps: int
    batch: int
    hidden: int
    gate_count: int
    reverse: bool
    from_zeros: bool
    across: int  # how many tasks share a sequence
    lengths: Longs
    gates: Floats
    states: Floats
    memories: Floats


class Rooms(NamedTuple):
    """A row for each task's packed weight, and one for its products."""

    panels: Matrix
    products: Matrix


class Flow(NamedTuple):
    """The gradients that go in, those carried from step to step, and those of the gates."""

    outputs: Floats
    h: Floats
    memory: Floats
    inputs: Floats
    states: Floats


@helper
def _owned(task: int, n_tasks: int, run: Run) -> tuple[int, int, int, int]:
    """This task's first sequence and first hidden unit, and where each range stops."""
    row, row_stop = span(task // run.across, n_tasks // run.across, run.batch, 1)
    unit, unit_stop = span(task % run.across, run.across, run.hidden, LANES)
    return row, row_stop, unit, unit_stop


@helper
def _pack(weight: Matrix, hidden: int, unit: int, stop: int, panels: Floats) -> None:
    """Pack a vector of columns from each block of `hidden`, then the next vector of each, ..."""
    col = 0
    for j in range(unit, stop, LANES):
        for first in range(j, weight.cols, hidden):
            place = panels + (col // WIDTH * WIDTH * weight.rows + col % WIDTH)
            pack(block(weight, 0, weight.rows, first, min(LANES, stop - j)), place, WIDTH)
            col += LANES


@routine
def _multiply(a: Matrix, panels: Floats, c: Matrix) -> None:
    """c = a·panels."""
    for j in range(0, c.cols, WIDTH):
        out = block(c, 0, c.rows, j, WIDTH)
        for k in range(0, a.cols, DEPTH):
            left, panel = block(a, 0, a.rows, k, DEPTH), panels + (j * a.cols + k * WIDTH)
            upcoming = Matrix(
                panel + left.cols * WIDTH, left.cols if a.rows > 4 else 0, WIDTH, WIDTH, 1
            )
            start = out.data if k else missing(Floats)
            multiply_panel(add_outer, left, panel, out, start, out.row_stride, upcoming)


@helper
def _times(run: Run, step: int) -> tuple[int, int, int]:
    """The time of the nth step, and where its old and its new state are kept."""
    t = run.steps - 1 - step if run.reverse else step
    return (t, t + 1, t) if run.reverse else (t, t, t + 1)


@helper
def _units(run: Run, step: int, i: int, j: int) -> Units:
    t, old, new = _times(run, step)
    before, after = (old * run.batch + i) * run.hidden + j, (new * run.batch + i) * run.hidden + j
    gates = run.gates + ((t * run.batch + i) * run.gate_count * run.hidden + j)
    memories = run.memories + before, run.memories + after
    return Units(gates, run.states + before, *memories, run.hidden, run.hidden - j)


def forward_scan(cell: Callable[[Units, Floats, Floats], Vec]) -> Kernel:
    """The kernel that takes the steps from `first` to `last`. Its weight is (hidden, gates)."""

    @kernel
    def scan(
        task: int,
        n_tasks: int,
        run: Run,
        weight: Matrix,
        bias: Floats,
        rooms: Rooms,
        first: int,
        last: int,
    ) -> None:
        row, row_stop, unit, unit_stop = _owned(task, n_tasks, run)
        hidden, width = run.hidden, round_up(unit_stop - unit, LANES) * run.gate_count
        panels = rooms.panels.data + task * rooms.panels.row_stride
        room = rooms.products.data + task * rooms.products.row_stride
        if first == 0:
            _pack(weight, hidden, unit, unit_stop, panels)
        for step in range(first, last):
            t, old, new = _times(run, step)
            # Sequences that all start from zeros share the first step's product.
            rows, stride = (1, 0) if step == 0 and run.from_zeros else (row_stop - row, width)
            h = Matrix(run.states + (old * run.batch + row) * hidden, rows, hidden, hidden, 1)
            _multiply(h, panels, Matrix(room, rows, width, width, 1))
            for i in range(row, row_stop):
                for j in range(unit, unit_stop, LANES):
                    u = _units(run, step, i, j)
                    if not run.lengths or t < run.lengths[i]:
                        products = room + ((i - row) * stride + (j - unit) * run.gate_count)
                        state = cell(u, products, bias + j)
                    else:
                        state = load(u.old_h, 0, u.lanes)
                        if run.memories:
                            store(u.memory, 0, load(u.old_memory, 0, u.lanes), u.lanes)
                    store(run.states, (new * run.batch + i) * hidden + j, state, u.lanes)

    return scan


def backward_scan(cell: Callable[[Units, Vec, Slopes], Vec]) -> Kernel:
    """The kernel that goes back from `first` to `last` steps. Its weight is (gates, hidden)."""

    @kernel
    def scan_back(
        task: int,
        n_tasks: int,
        run: Run,
        weight: Matrix,
        d: Flow,
        rooms: Rooms,
        first: int,
        last: int,
    ) -> None:
        row, row_stop, unit, unit_stop = _owned(task, n_tasks, run)
        hidden, width, depth = run.hidden, round_up(unit_stop - unit, LANES), weight.rows
        panels = rooms.panels.data + task * rooms.panels.row_stride
        room = rooms.products.data + task * rooms.products.row_stride
        if first == 0 and run.steps > 1:
            _pack(weight, hidden, unit, unit_stop, panels)
        for back in range(first, last):
            step = run.steps - 1 - back
            t = _times(run, step)[0]
            if back:
                later = d.states + (_times(run, step + 1)[0] * run.batch + row) * depth
                slopes = Matrix(later, row_stop - row, depth, depth, 1)
                _multiply(slopes, panels, Matrix(room, slopes.rows, width, width, 1))
            for i in range(row, row_stop):
                for j in range(unit, unit_stop, LANES):
                    u, at = _units(run, step, i, j), (t * run.batch + i) * depth + j
                    dh = load(d.h, i * hidden + j, u.lanes)
                    if back:
                        dh += load(room, (i - row) * width + j - unit)
                    if not run.lengths or t < run.lengths[i]:
                        dh += load(d.outputs, (t * run.batch + i) * hidden + j, u.lanes)
                        dh = cell(
                            u, dh, Slopes(d.inputs + at, d.states + at, d.memory + (i * hidden + j))
                        )
                    else:
                        for gate in range(at, at + depth, hidden):
                            store(d.inputs, gate, splat(0.0), u.lanes)
                            store(d.states, gate, splat(0.0), u.lanes)
                    store(d.h, i * hidden + j, dh, u.lanes)

    return scan_back
