"""Recurrent layers: one layer and one direction, over a whole sequence, as one op.

x is (T, N, in) and a state is (N, hidden). `lengths`, if given, says how many steps of each
sequence are real. The rest is padding: it is never read, the state passes over it unchanged, and
the output there is 0. Each op returns the (T, N, hidden) outputs, then the final state.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from nnlite.core.tensor_base import wrap
from nnlite.core.value_checks import check_range
from nnlite.ops.arithmetic import where
from nnlite.ops.creation import as_tensor
from nnlite.ops.dense import linear
from nnlite.ops.fusion import fused
from nnlite.ops.joining import stack
from nnlite.ops.operands import TensorLike, integers, same_dtype

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor

Tensors: TypeAlias = "tuple[Tensor, ...]"
Lengths: TypeAlias = TensorLike | Sequence[int]

#: How many blocks of `hidden` rows each kind stacks in its weights.
GATES = {"tanh": 1, "relu": 1, "gru": 3, "lstm": 4}


def _scan(
    step: Callable[..., Tensors],
    state: Tensors,
    x: Tensor,
    w_ih: Tensor,
    b_ih: Tensor | None,
    lengths: Tensor | None,
    reverse: bool,
) -> Tensors:
    """Carry the state through time. The input's share of every step is one product, done first."""
    real = None if lengths is None else wrap(x.xp.arange(len(x)))[:, None, None] < lengths[:, None]
    shares = linear(x if real is None else where(real, x, 0), w_ih, b_ih).unbind()
    outputs = list(shares)
    for t in range(len(x))[:: -1 if reverse else 1]:
        new = step(shares[t], *state)
        if real is not None:
            new = tuple(where(real[t], a, b) for a, b in zip(new, state, strict=True))
        state, outputs[t] = new, new[0]
    return (stack(outputs) if real is None else where(real, stack(outputs), 0), *state)


@fused("rnn")
def _rnn(
    x: Tensor,
    h: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None,
    b_hh: Tensor | None,
    lengths: Tensor | None,
    *,
    reverse: bool,
    nonlinearity: str,
) -> Tensors:
    def step(share: Tensor, h: Tensor) -> Tensors:
        total = share + linear(h, w_hh, b_hh)
        return (total.tanh() if nonlinearity == "tanh" else total.relu(),)

    return _scan(step, (h,), x, w_ih, b_ih, lengths, reverse)


@fused("gru")
def _gru(
    x: Tensor,
    h: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None,
    b_hh: Tensor | None,
    lengths: Tensor | None,
    *,
    reverse: bool,
) -> Tensors:
    def step(share: Tensor, h: Tensor) -> Tensors:
        x_reset, x_update, x_new = share.chunk(3, 1)
        h_reset, h_update, h_new = linear(h, w_hh, b_hh).chunk(3, 1)
        reset, update = (x_reset + h_reset).sigmoid(), (x_update + h_update).sigmoid()
        new = (x_new + reset * h_new).tanh()
        return ((1 - update) * new + update * h,)

    return _scan(step, (h,), x, w_ih, b_ih, lengths, reverse)


def _lstm_step(gates: Tensor, c: Tensor) -> Tensors:
    write, forget, new, read = gates.chunk(4, 1)
    c = forget.sigmoid() * c + write.sigmoid() * new.tanh()
    return read.sigmoid() * c.tanh(), c


@fused("lstm")
def _lstm(
    x: Tensor,
    h: Tensor,
    c: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None,
    b_hh: Tensor | None,
    lengths: Tensor | None,
    *,
    reverse: bool,
) -> Tensors:
    def step(share: Tensor, h: Tensor, c: Tensor) -> Tensors:
        return _lstm_step(share + linear(h, w_hh, b_hh), c)

    return _scan(step, (h, c), x, w_ih, b_ih, lengths, reverse)


def _projected_lstm(
    x: Tensor,
    h: Tensor,
    c: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None,
    b_hh: Tensor | None,
    w_hr: Tensor,
    lengths: Tensor | None,
    *,
    reverse: bool,
) -> Tensors:
    def step(share: Tensor, h: Tensor, c: Tensor) -> Tensors:
        h, c = _lstm_step(share + linear(h, w_hh, b_hh), c)
        return linear(h, w_hr), c

    return _scan(step, (h, c), x, w_ih, b_ih, lengths, reverse)


def recur(
    op: str,
    kind: str,
    x: TensorLike,
    state: Sequence[TensorLike],
    weights: Sequence[TensorLike | None],
    lengths: Tensor | None = None,
    reverse: bool = False,
) -> Tensors:
    """Run a layer of one of the kinds in `GATES`, on lengths that `checked_lengths` has passed.

    `state` is (h,), or (h, c) for an LSTM, and `weights` is (w_ih, w_hh, b_ih, b_hh). An LSTM
    may have a fifth, w_hr, which makes h narrower than c (Sak et al., 2014).
    """
    tensors = same_dtype(op, x, *state, *weights)
    steps, batch, features = tensors[0].shape
    width, hidden = tensors[1].shape[-1], tensors[len(state)].shape[-1]
    if steps == 0:
        raise ValueError(f"{op}: got a sequence of 0 steps, expected at least 1")
    rows = GATES[kind] * hidden
    expected = [("a state", (batch, size)) for size in (width, hidden)[: len(state)]] + [
        ("weight_ih", (rows, features)),
        ("weight_hh", (rows, width)),
        ("bias_ih", (rows,)),
        ("bias_hh", (rows,)),
        ("weight_hr", (width, hidden)),
    ][: len(weights)]
    for given, (what, shape) in zip(tensors[1:], expected, strict=True):
        if given is not None and given.shape != shape:
            raise ValueError(f"{op}: got {what} of shape {given.shape}, expected {shape}")
    inputs: list[Any] = [*tensors, None if lengths is None else lengths.to(tensors[0].device)]
    if kind == "lstm":
        return (_projected_lstm if len(weights) == 5 else _lstm)(*inputs, reverse=reverse)
    if kind == "gru":
        return _gru(*inputs, reverse=reverse)
    return _rnn(*inputs, reverse=reverse, nonlinearity=kind)


def checked_lengths(op: str, lengths: Lengths, steps: int, batch: int, least: int = 0) -> Tensor:
    """One length for each of `batch` sequences that are padded to `steps`."""
    given = as_tensor(lengths)
    if given.shape != (batch,):
        raise ValueError(f"{op}: got lengths of shape {given.shape}, expected {(batch,)}")
    given = integers(op, "lengths", given if batch else given.long())
    check_range(op, "length", given.array, least, steps + 1)
    return given
