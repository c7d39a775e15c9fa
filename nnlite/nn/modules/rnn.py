"""Recurrent layers over whole sequences, and cells that take one step.

Their equations are in `nnlite.ops.recurrent`.
"""

import math
from typing import Any

from nnlite.core.device import DeviceLike
from nnlite.core.dtypes import DType
from nnlite.core.tensor import Tensor
from nnlite.nn import init
from nnlite.nn.module import Module
from nnlite.nn.parameter import new_parameter
from nnlite.nn.utils.rnn import PackedSequence, repack, unpack
from nnlite.ops.dropout import check_probability, dropout
from nnlite.ops.exporting import export
from nnlite.ops.joining import cat, stack
from nnlite.ops.operands import Shape, TensorLike, same_dtype
from nnlite.ops.recurrent import GATES, Lengths, checked_lengths, recur

_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")
#: The options that are printed if they are changed.
_USUAL = {
    "proj_size": 0,
    "num_layers": 1,
    "bias": True,
    "batch_first": False,
    "dropout": 0,
    "bidirectional": False,
}


class _Recurrent(Module):
    """What layers and cells share. Inside, a state is a list: [h], or [h, c] for an LSTM."""

    _kind: str
    proj_size = 0

    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        if min(input_size, hidden_size) < 1:
            raise ValueError(
                f"{type(self).__name__}: got input_size={input_size} and "
                f"hidden_size={hidden_size}, expected at least 1"
            )
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias

    def _set_nonlinearity(self, nonlinearity: str) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(
                f"{type(self).__name__}: got nonlinearity={nonlinearity!r}, "
                "expected 'tanh' or 'relu'"
            )
        self.nonlinearity = self._kind = nonlinearity

    def _add_weights(
        self, suffix: str, features: int, device: DeviceLike | None, dtype: DType | None
    ) -> None:
        rows = GATES[self._kind] * self.hidden_size
        bias = (rows,) if self.bias else None
        projection = (self.proj_size, self.hidden_size) if self.proj_size else None
        shapes = (
            (rows, features),
            (rows, self.proj_size or self.hidden_size),
            bias,
            bias,
            projection,
        )
        for name, shape in zip(_WEIGHTS, shapes, strict=True):
            weight = new_parameter(*shape, device=device, dtype=dtype) if shape else None
            setattr(self, name + suffix, weight)

    def _weights(self, suffix: str) -> list[Tensor | None]:
        return [getattr(self, name + suffix) for name in _WEIGHTS[: 5 if self.proj_size else 4]]

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.hidden_size)
        for weight in self.parameters(recurse=False):
            init.uniform_(weight, -bound, bound)

    def _read_input(self, input: TensorLike, suffix: str, batched: tuple[str, ...]) -> Tensor:
        """The input, whose leading axes are those named in `batched`, or those without N."""
        name = type(self).__name__
        x: Tensor = same_dtype(name, input, getattr(self, f"weight_ih{suffix}"))[0]
        if x.ndim - len(batched) not in (0, 1) or x.shape[-1] != self.input_size:
            raise ValueError(
                f"{name}: got an input of shape {x.shape}, "
                f"expected ({', '.join(batched)}, {self.input_size})"
            )
        return x

    def _read_state(self, hx: Any, x: Tensor, leading: Shape) -> list[Tensor]:
        name, paired = type(self).__name__, self._kind == "lstm"
        widths = (self.proj_size or self.hidden_size, self.hidden_size)[: 1 + paired]
        shapes = [(*leading, width) for width in widths]
        if hx is None:
            zeros = {shape: x.new_zeros(shape) for shape in dict.fromkeys(shapes)}
            return [zeros[shape] for shape in shapes]
        parts = hx if isinstance(hx, tuple | list) else [hx]
        if len(parts) != 1 + paired or any(part is None for part in parts):
            expected = "a pair of tensors (h, c)" if paired else "one tensor"
            raise TypeError(f"{name}: got a state of type {type(hx).__name__}, expected {expected}")
        _, *state = same_dtype(name, x, *parts)
        for part, shape in zip(state, shapes, strict=True):
            if part.shape != shape:
                raise ValueError(f"{name}: got a state of shape {part.shape}, expected {shape}")
        return state

    def _result(self, state: list[Tensor]) -> Any:
        return tuple(state) if self._kind == "lstm" else state[0]

    def extra_repr(self) -> str:
        changed = [name for name, usual in _USUAL.items() if getattr(self, name, usual) != usual]
        options = "".join(f", {name}={getattr(self, name)}" for name in changed)
        return f"{self.input_size}, {self.hidden_size}{options}"


@export
class RNNBase(_Recurrent):
    """What `RNN`, `GRU` and `LSTM` share."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        check_probability(f"{type(self).__name__}'s dropout", dropout)
        if num_layers < 1:
            raise ValueError(f"{type(self).__name__}: got num_layers={num_layers}, expected >= 1")
        if proj_size and not (self._kind == "lstm" and 0 < proj_size < hidden_size):
            raise ValueError(
                f"{type(self).__name__}: got proj_size={proj_size}, "
                "expected 0 or, for an LSTM, less than hidden_size"
            )
        self.proj_size = proj_size
        self.num_layers, self.batch_first = num_layers, batch_first
        self.dropout, self.bidirectional = dropout, bidirectional
        self._directions = ("", "_reverse") if bidirectional else ("",)
        for layer in range(num_layers):
            features = len(self._directions) * (proj_size or hidden_size) if layer else input_size
            for direction in self._directions:
                self._add_weights(f"_l{layer}{direction}", features, device, dtype)
        self.reset_parameters()

    def forward(
        self, input: TensorLike | PackedSequence, hx: Any = None, *, lengths: Lengths | None = None
    ) -> tuple[Any, Any]:
        """The last layer's output at every step, and the final state of each layer and direction.

        The input is (T, N, in), (N, T, in) if `batch_first`, one (T, in) sequence, or packed. With
        `lengths`, each sequence stops at its own end: its padding is never read, and gives zeros.
        """
        name = type(self).__name__
        if isinstance(input, PackedSequence):
            if lengths is not None:
                raise ValueError(f"{name}: got lengths with a PackedSequence, which has its own")
            padded, lengths = unpack(name, input, len(input.batch_sizes))
            y, state = self._run(self._read_input(padded, "_l0", ("T", "N")), hx, lengths)
            return repack(y, input), self._result(state)
        x = self._read_input(input, "_l0", ("N", "T") if self.batch_first else ("T", "N"))
        single = x.ndim == 2
        x = x.unsqueeze(1) if single else x.transpose(0, 1) if self.batch_first else x
        if single and hx is not None:
            leading = (self.num_layers * len(self._directions),)
            hx = [part.unsqueeze(1) for part in self._read_state(hx, x, leading)]
        counts = None if lengths is None else checked_lengths(name, lengths, len(x), x.shape[1])
        y, state = self._run(x, hx, counts)
        if single:
            return y.squeeze(1), self._result([part.squeeze(1) for part in state])
        return y.transpose(0, 1) if self.batch_first else y, self._result(state)

    def _run(self, x: Tensor, hx: Any, lengths: Tensor | None) -> tuple[Tensor, list[Tensor]]:
        name, count = type(self).__name__, self.num_layers * len(self._directions)
        first = self._read_state(hx, x, (count, x.shape[1]))
        finals: list[list[Tensor]] = []
        for layer in range(self.num_layers):
            x = dropout(x, self.dropout, self.training and layer > 0)
            outputs = []
            for direction in self._directions:
                state = [part[len(finals)] for part in first]
                weights = self._weights(f"_l{layer}{direction}")
                y, *state = recur(name, self._kind, x, state, weights, lengths, bool(direction))
                outputs.append(y)
                finals.append(state)
            x = cat(outputs, 2) if self.bidirectional else outputs[0]
        if count == 1:  # Spares the usual case a copy.
            return x, [part.unsqueeze(0) for part in finals[0]]
        return x, [stack(parts) for parts in zip(*finals, strict=True)]

    @property
    def _all_weights(self) -> list[list[str]]:
        ends = [
            f"_l{i}{direction}" for i in range(self.num_layers) for direction in self._directions
        ]
        return [[n + end for n in _WEIGHTS if getattr(self, n + end) is not None] for end in ends]

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The weights of each layer and direction."""
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    def flatten_parameters(self) -> None:
        """A hint to cuDNN in PyTorch. There is nothing to do here."""


@export
class RNN(RNNBase):
    """h′ = tanh(W·x + U·h + b), or the same with "relu". Returns (outputs, h)."""

    _kind = "tanh"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **options: Any,
    ) -> None:
        super().__init__(input_size, hidden_size, num_layers, *args, **options)
        self._set_nonlinearity(nonlinearity)


@export
class GRU(RNNBase):
    """Gated recurrent units (Cho et al., 2014). Returns (outputs, h)."""

    _kind = "gru"


@export
class LSTM(RNNBase):
    """Long short-term memory (Hochreiter and Schmidhuber, 1997). Returns (outputs, (h, c))."""

    _kind = "lstm"


@export
class RNNCellBase(_Recurrent):
    """What the three cells share."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self._add_weights("", input_size, device, dtype)
        self.reset_parameters()

    def forward(self, input: TensorLike, hx: Any = None) -> Any:
        """The state after one (N, in) or (in,) input."""
        x = self._read_input(input, "", ("N",))
        shape = (*x.shape[:-1], self.hidden_size)
        state = [part.reshape(-1, self.hidden_size) for part in self._read_state(hx, x, shape[:-1])]
        step = x.reshape(1, -1, self.input_size)
        _, *state = recur(type(self).__name__, self._kind, step, state, self._weights(""))
        return self._result([part.reshape(shape) for part in state])


@export
class RNNCell(RNNCellBase):
    """One step of `RNN`. Returns h."""

    _kind = "tanh"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, device, dtype)
        self._set_nonlinearity(nonlinearity)

    def extra_repr(self) -> str:
        return super().extra_repr() + ", nonlinearity=relu" * (self.nonlinearity == "relu")


@export
class GRUCell(RNNCellBase):
    """One step of `GRU`. Returns h."""

    _kind = "gru"


@export
class LSTMCell(RNNCellBase):
    """One step of `LSTM`. Returns (h, c)."""

    _kind = "lstm"
