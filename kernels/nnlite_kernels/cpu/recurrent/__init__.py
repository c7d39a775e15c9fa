"""Recurrent layers over a whole sequence.

Only the state's share of the gates has to go step by step, which `scan` does. The input's share,
and the gradients of the input and of both weights, are each one large product over all steps.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnlite_kernels import Array, Op, Result, settings
from nnlite_kernels.cpu.layout import FLOAT32, in_c_order
from nnlite_kernels.cpu.linear import column_sums
from nnlite_kernels.cpu.products import PRODUCT_GRAIN, product
from nnlite_kernels.cpu.products.dense import WIDTH
from nnlite_kernels.cpu.recurrent import cells
from nnlite_kernels.cpu.recurrent.scan import backward_scan, forward_scan
from nnlite_kernels.cpu.runtime import LANES, Kernel, ceil_div, count_tasks, empty, round_up, zeros

#: A task with whole sequences reads the whole weight at every step. Up to this many bytes that
#: stays in its own cache; beyond, it pays only for many sequences.
CACHED_WEIGHT = 1 << 19


class _Kind(NamedTuple):
    gate_count: int
    forward: Kernel
    backward: Kernel


_KINDS = {
    "tanh": _Kind(1, forward_scan(cells.tanh_step), backward_scan(cells.tanh_back)),
    "relu": _Kind(1, forward_scan(cells.relu_step), backward_scan(cells.relu_back)),
    "gru": _Kind(3, forward_scan(cells.gru_step), backward_scan(cells.gru_back)),
    "lstm": _Kind(4, forward_scan(cells.lstm_step), backward_scan(cells.lstm_back)),
}


def _layer(name: str, reverse: bool, x: Array, *inputs: Array | None) -> Result | None:
    """`inputs` are the initial state, then w_ih, w_hh, b_ih, b_hh and the lengths."""
    kind, (steps, batch, features) = _KINDS[name], x.shape
    *initial, w_ih, w_hh = (array for array in inputs[:-3] if array is not None)
    b_ih, b_hh, lengths = inputs[-3:]
    depth, hidden = w_hh.shape
    if x.dtype != FLOAT32 or not (x.size and hidden):
        return None
    if max(steps * batch * depth, w_hh.size // 2) < settings.SMALL and not settings.forced:
        return None

    real = None if lengths is None else (np.arange(steps)[:, None] < lengths)[:, :, None]
    rows = in_c_order(x if real is None else np.where(real, x, 0)).reshape(-1, features)
    states = empty((steps + 1, batch, hidden))
    memories = empty(states.shape) if kind.gate_count > 1 else None
    histories = [array for array in (states, memories) if array is not None][: len(initial)]
    for history, state in zip(histories, initial, strict=True):
        history[-1 if reverse else 0] = state
    old, new = (states[1:], states[:-1]) if reverse else (states[:-1], states[1:])

    n_tasks = count_tasks((batch + 4) * w_hh.size, PRODUCT_GRAIN)
    most = max(1, batch // (4 if w_hh.nbytes <= CACHED_WEIGHT else 48))
    down = max(count for count in range(1, min(most, n_tasks) + 1) if n_tasks % count == 0)
    across, gates = n_tasks // down, product(rows, w_ih.T, b_ih)
    stored = None if lengths is None else in_c_order(lengths), gates, states, memories
    run = steps, batch, hidden, kind.gate_count, reverse, not initial[0].any(), across, *stored

    def scan(which: Kernel, weight: Array, extra: object) -> None:
        units = ceil_div(ceil_div(hidden, LANES), across) * LANES
        width = round_up(units * (weight.shape[1] // hidden), WIDTH)
        rooms = (
            empty((n_tasks, len(weight) * width)),
            empty((n_tasks, ceil_div(batch, down) * width)),
        )
        stride = steps if across == 1 else 1
        for first in range(0, steps, stride):
            which.launch(n_tasks, run, weight, extra, rooms, first, first + stride)

    def backward(needs: Sequence[bool], grad: Array, *finals: Array) -> Sequence[Array | None]:
        dh, *dc = (final.copy() for final in finals)
        by_input = empty(gates.shape)
        by_state = empty(gates.shape) if name == "gru" else by_input
        scan(kind.backward, w_hh, (in_c_order(grad), dh, dc[0] if dc else None, by_input, by_state))
        if needs[1]:
            with np.errstate(all="ignore"):
                dh += product(by_state[-batch:] if reverse else by_state[:batch], w_hh)
        for_w_ih, for_w_hh, for_b_ih, for_b_hh = needs[-5:-1]
        return (
            product(by_input, w_ih).reshape(x.shape) if needs[0] else None,
            *(each if need else None for each, need in zip((dh, *dc), needs[1:], strict=False)),
            product(by_input.T, rows) if for_w_ih else None,
            product(by_state.T, old.reshape(-1, hidden)) if for_w_hh else None,
            column_sums(by_input) if for_b_ih else None,
            column_sums(by_state) if for_b_hh else None,
            None,
        )

    scan(kind.forward, w_hh.T, zeros((depth,)) if b_hh is None else in_c_order(b_hh))
    y = new if real is None else np.where(real, new, 0)
    return (y, *(history[0 if reverse else -1].copy() for history in histories)), backward


OPS: dict[str, Op] = {
    "rnn": lambda *inputs, reverse, nonlinearity: _layer(nonlinearity, reverse, *inputs),
    "gru": lambda *inputs, reverse: _layer("gru", reverse, *inputs),
    "lstm": lambda *inputs, reverse: _layer("lstm", reverse, *inputs),
}
