"""Finding where a NaN or an infinity starts."""

import linecache
import math
from typing import Any

import numpy as np

from nnlite.core.nested import leaves
from nnlite.core.tensor import Tensor
from nnlite.explain.observer import Call, Observer
from nnlite.explain.text import printable


class trace_nan(Observer):
    """A `with` block that raises FloatingPointError at the first op to give a NaN or an infinity.

    It watches the forward pass, the backward pass and optimizers' steps. An infinity that you
    write yourself, as a mask or a limit, is let through, also by the ops that pass it on.
    """

    def __init__(self) -> None:
        super().__init__()
        #: What an op may pass on. Masks of −∞ are often made before the block.
        self._masks = {"-inf"}

    def before(self, call: Call) -> None:
        self._given = _kinds(call.arguments)
        numbers = leaves(call.arguments, float | np.floating)
        if call.op == "where" or _is_edit(call):  # A number may have become a tensor on its way.
            numbers += [x.item() for x in leaves(call.arguments[1:], Tensor) if x.ndim == 0]
        self._asked = {_name(x) for x in numbers if math.isinf(x)}
        self._masks |= self._asked

    def after(self, call: Call, result: Any) -> None:
        edited = call.arguments if call.phase == "update" else result
        if _is_edit(call):
            edited = call.arguments[1]
        found = (
            _kinds([edited]) - self._asked - (self._masks if self._masks & self._given else set())
        )
        if not found:
            return
        kind = "NaN" if "NaN" in found else min(found)
        phase = {"forward": "", "backward": "the backward pass of ", "update": "the step of "}
        lines = [f"{kind} first came out of {phase[call.phase]}{call.op}"]
        if call.layer:
            lines.append(f"  in the layer {printable(call.layer)}")
        if call.line:
            path, _, number = call.line.rpartition(":")
            lines.append(f"  at {call.line}: {linecache.getline(path, int(number)).strip()}")
        if self._given:
            lines.append(
                f"  Its input held {' and '.join(sorted(self._given))} already: look at the data, "
                "the weights or the mask."
            )
        if call.phase == "forward" and not _is_edit(call):
            lines += [
                f"  input {x.shape} from {x.array.min().item():.4g} to {x.array.max().item():.4g}"
                for x in leaves(call.arguments, Tensor)[:4]
                if x.numel() and x.is_floating_point()
            ]
        raise FloatingPointError("\n".join(lines))


def _is_edit(call: Call) -> bool:
    return call.phase == "forward" and call.op.endswith(("_", "assignment"))


def _name(number: Any) -> str:
    return "inf" if number > 0 else "-inf"


def _kinds(values: list[Any]) -> set[str]:
    """Which of NaN, ∞ and −∞ the tensors hold."""
    arrays = [x.array for x in leaves(values, Tensor)]
    tests: dict[str, Any] = {"NaN": np.isnan, "inf": np.isposinf, "-inf": np.isneginf}
    suspects = [
        array for array in arrays if array.dtype.kind in "fV" and not np.isfinite(array).all()
    ]
    return {kind for kind, test in tests.items() for array in suspects if test(array).any()}
