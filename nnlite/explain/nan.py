"""Finding where a NaN or an infinity starts."""

import linecache
import math
from typing import Any

import numpy as np

from nnlite.core.device import is_array
from nnlite.explain.observer import Call, Observer, flattened, tensors_in
from nnlite.explain.text import printable


class trace_nan(Observer):
    """A `with` block that raises FloatingPointError at the first op to give a NaN or an infinity.

    It watches the forward pass, the backward pass and optimizers' steps. An infinity that you
    write yourself, as a mask or a limit, is let through, also by the ops that pass it on.
    """

    def __init__(self) -> None:
        super().__init__()
        #: What an op may pass on. Masks of −∞ are often made before the block.
        self._masks = {"−∞"}

    def before(self, call: Call) -> None:
        self._given = _kinds(call.arguments)
        self._asked = {
            _name(x)
            for x in flattened(call.arguments)
            if isinstance(x, float | np.floating) and math.isinf(x)
        }
        self._masks |= self._asked

    def after(self, call: Call, result: Any) -> None:
        edited = call.arguments if call.phase == "update" else result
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
        if call.phase == "forward" and not call.op.endswith("_"):  # An edit overwrites its input.
            lines += [
                f"  input {x.shape} from {x.array.min().item():.4g} to {x.array.max().item():.4g}"
                for x in list(tensors_in(call.arguments))[:4]
                if x.numel() and x.is_floating_point()
            ]
        raise FloatingPointError("\n".join(lines))


def _name(number: Any) -> str:
    return "∞" if number > 0 else "−∞"


def _kinds(values: list[Any]) -> set[str]:
    """Which of NaN, ∞ and −∞ the tensors and arrays hold."""
    arrays = [x.array for x in tensors_in(values)] + [x for x in flattened(values) if is_array(x)]
    tests: dict[str, Any] = {"NaN": np.isnan, "∞": np.isposinf, "−∞": np.isneginf}
    suspects = [
        array for array in arrays if array.dtype.kind == "f" and not np.isfinite(array).all()
    ]
    return {kind for kind, test in tests.items() for array in suspects if test(array).any()}
