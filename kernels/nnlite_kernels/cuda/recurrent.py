"""Recurrent layers. Only the state's own product has to wait for the step before, so each step is
that product and one kernel. The input's share and the weights' gradients are each one large product
over all the steps.
"""

from collections.abc import Sequence
from typing import Any

from nnlite_kernels import Array, Result
from nnlite_kernels.cuda import grids
from nnlite_kernels.cuda.blas import product
from nnlite_kernels.cuda.columns import sum_columns
from nnlite_kernels.cuda.launcher import Module
from nnlite_kernels.cuda.layout import dense, dense_or_none, empty

_CELLS = {
    kind: Module("recurrent.cu", CELL=kind.capitalize()) for kind in ("tanh", "relu", "gru", "lstm")
}


def rnn(x: Array, h: Array, *rest: Any, reverse: bool, nonlinearity: str) -> Result:
    return _scan(nonlinearity, reverse, x, h, None, *rest)


def gru(x: Array, h: Array, *rest: Any, reverse: bool) -> Result:
    return _scan("gru", reverse, x, h, None, *rest)


def lstm(*inputs: Any, reverse: bool) -> Result:
    return _scan("lstm", reverse, *inputs)


def _scan(
    kind: str,
    reverse: bool,
    x: Array,
    h: Array,
    c: Array | None,
    w_ih: Array,
    w_hh: Array,
    b_ih: Array | None,
    b_hh: Array | None,
    lengths: Array | None,
) -> Result:
    kernels, (steps, batch, features), (gates, size) = _CELLS[kind], x.shape, w_hh.shape
    x, w_hh, lengths = dense(x), dense(w_hh), dense_or_none(lengths)
    if lengths is not None:
        padded, x = x, empty(*x.shape)
        kernels.clear_padding(grids.tiles(steps * batch, features), padded, lengths, x, *x.shape)
    x = x.reshape(-1, features)

    # The states lie in the order of time, so in reverse the first one is at the end.
    first, last = (steps, 0) if reverse else (0, steps)
    schedule = [
        {"time": t, "before": t + reverse, "after": t + 1 - reverse, "batch": batch, "size": size}
        for t in range(steps)[:: -1 if reverse else 1]
    ]
    hidden = empty(steps + 1, batch, size)
    memory = empty(*hidden.shape) if kind in ("gru", "lstm") else None
    states = [(hidden, h)] if c is None or memory is None else [(hidden, h), (memory, c)]
    for history, start in states:
        history[first] = start
    if c is None and memory is not None:
        memory[first].fill(0)  # A GRU has no use for it, but it is copied across padding.

    saved, shares, y = product(x, w_ih.T), empty(batch, gates), empty(steps, batch, size)
    grid, biases = grids.tiles(batch, size), (dense_or_none(b_ih), dense_or_none(b_hh))
    for step in schedule:
        product(hidden[step["before"]], w_hh.T, shares)
        kernels.forward(grid, step, lengths, shares, *biases, saved, hidden, memory, y)

    def backward(needs: Sequence[bool], dy: Array, *final: Array) -> list[Array | None]:
        dy, carried = dense(dy), [grad.copy(order="C") for grad in final]
        d_input = empty(steps, batch, gates)
        d_state = empty(steps, batch, gates) if kind == "gru" else d_input
        results = *(*carried, None)[:2], d_input, None if d_state is d_input else d_state
        for step in reversed(schedule):
            kernels.backward(grid, step, lengths, saved, hidden, memory, dy, *results)
            product(d_state[step["time"]], w_hh, carried[0], add=True)
        d_input, d_state = d_input.reshape(-1, gates), d_state.reshape(-1, gates)
        before = (hidden[1:] if reverse else hidden[:-1]).reshape(-1, size)
        *_, for_w_ih, for_w_hh, for_b_ih, for_b_hh, _ = needs
        return [
            product(d_input, w_ih).reshape(steps, batch, features) if needs[0] else None,
            *(grad if needs[1 + i] else None for i, grad in enumerate(carried)),
            product(d_input.T, x) if for_w_ih else None,
            product(d_state.T, before) if for_w_hh else None,
            sum_columns(d_input) if for_b_ih else None,
            sum_columns(d_state) if for_b_hh else None,
            None,
        ]

    return (y, *(history[last].copy() for history, _ in states)), backward
