"""Watching ops run, through Python's profiling hook.

The engine has no hook of its own to check, so it pays nothing while nobody watches. An observer
sees its own thread only.
"""

from __future__ import annotations

import bisect
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from types import FrameType
from typing import Any, Self

from nnlite.autograd import Function
from nnlite.core import seam, tape
from nnlite.core.tensor import Tensor
from nnlite.nn.module import Module
from nnlite.ops import fusion, in_place, operands, recording
from nnlite.optim.optimizer import Optimizer

#: The wrapper that every fused op shares.
FUSED = fusion.fused(lambda: None).__code__
_EDIT = in_place.edit(operands.cast).__code__
_PLUMBING = {fusion.__name__, recording.__name__, operands.__name__}
_SEAM = {seam.run_op.__code__, seam.run_update.__code__}


@dataclass
class Call:
    """An op as the user called it, its backward, or an optimizer's step."""

    op: str
    #: "forward", "backward" or "update".
    phase: str
    #: The innermost module that was running, and the user's line. A backward has its forward's.
    layer: str
    line: str
    arguments: list[Any] = field(default_factory=list)
    kernel: bool = False


class Observer:
    """A `with` block in which `before` and `after` are called around each outermost op."""

    def __init__(self) -> None:
        self._frame: FrameType | None = None
        #: A fused op that no kernel took. Kernels that its definition calls do not count.
        self._definition: FrameType | None = None
        self._call = Call("", "", "", "")
        self._layer_names: dict[Module, dict[Module, str]] = {}
        #: Forward calls by the tape's time at their start, for their nodes' backward to look up.
        self._times: list[int] = []
        self._forwards: list[Call | None] = []

    def before(self, call: Call) -> None:
        pass

    def after(self, call: Call, result: Any) -> None:
        pass

    def __enter__(self) -> Self:
        if sys.getprofile() is not None:
            raise RuntimeError(
                "explain: another profiler, or profile() or trace_nan(), is running. "
                "Use one at a time"
            )
        sys.setprofile(self._event)
        return self

    def __exit__(self, *error: object) -> None:
        sys.setprofile(None)
        self._frame = self._definition = None
        self._call.arguments = []

    def _event(self, frame: FrameType, event: str, result: Any) -> None:
        if event == "call" and self._frame is None:
            if (call := self._recognise(frame)) is not None:
                self._frame, self._call = frame, call
                self.before(call)
        elif event == "return" and self._frame is not None:
            if frame is self._frame:
                self._frame = self._definition = None
                self.after(self._call, result)
                self._call.arguments = []
                if self._call.phase == "forward":
                    self._mark(None)
            elif frame is self._definition:
                self._definition = None
            elif frame.f_code in _SEAM and self._definition is None:
                self._call.kernel |= bool(result)
                self._definition = None if result else frame.f_back

    def _recognise(self, frame: FrameType) -> Call | None:
        code, module = frame.f_code, frame.f_globals.get("__name__", "")
        if code is tape.Node.run.__code__:
            node = frame.f_locals["self"]
            made = self._maker(node) or Call(
                node.name, "", "", _user_line(frame), kernel=node.fresh
            )
            return replace(made, phase="backward", arguments=list(frame.f_locals["grads"]))
        if code is Optimizer._step_group.__code__ and frame.f_locals["params"]:
            name = type(frame.f_locals["self"]).__name__
            return Call(name, "update", "", _user_line(frame), frame.f_locals["params"])
        if code is FUSED or code is _EDIT:
            name = frame.f_locals["name"] + "_" * (code is _EDIT)
        elif code is Function.apply.__code__:
            name = frame.f_locals["cls"].__name__
        elif (
            module.startswith("nnlite.ops.") and module not in _PLUMBING and _returns_tensors(frame)
        ):
            name = code.co_name.lstrip("_")
        else:
            return None
        if _is_summing(frame.f_back):
            return Call("(summing gradients)", "backward", "", _user_line(frame))
        call = Call(
            name, "forward", self._layer(frame), _user_line(frame), list(frame.f_locals.values())
        )
        self._mark(call)
        return call

    def _mark(self, call: Call | None) -> None:
        if len(self._times) > 200_000:  # A long run must not grow for ever.
            del self._times[:100_000], self._forwards[:100_000]
        self._times.append(next(tape.clock))
        self._forwards.append(call)

    def _maker(self, node: tape.Node) -> Call | None:
        index = bisect.bisect(self._times, node.born)
        return self._forwards[index - 1] if index else None

    def _layer(self, frame: FrameType) -> str:
        running = [
            f.f_locals["self"] for f in _stack(frame) if f.f_code is Module.__call__.__code__
        ]
        if not running:
            return ""
        inner, outer = running[0], running[-1]
        if outer not in self._layer_names:
            self._layer_names[outer] = {module: name for name, module in outer.named_modules()}
        path = self._layer_names[outer].get(inner)
        return f"{path} ({type(inner).__name__})" if path else type(inner).__name__


def _returns_tensors(frame: FrameType) -> bool:
    """Whether a function in `nnlite.ops` is an op, and not a check or a helper."""
    if frame.f_code.co_varnames[:1] == ("op",):  # A helper is told which op it works for.
        return False
    function = frame.f_globals.get(frame.f_code.co_name)
    returns = getattr(function, "__annotations__", {}).get("return", "")
    return frame.f_code.co_name == "setitem" or any(
        kind in returns for kind in ("Tensor", "Ranked")
    )


def _is_summing(frame: FrameType | None) -> bool:
    """Whether the tape itself is the caller, adding up a gradient over uses or broadcast axes."""
    return any(f.f_globals.get("__name__") == tape.__name__ for f in islice(_stack(frame), 2))


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _user_line(frame: FrameType) -> str:
    for each in _stack(frame):
        package = each.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("nnlite", "numpy", "contextlib"):
            return f"{each.f_code.co_filename}:{each.f_lineno}"
    return ""


def flattened(value: Any) -> Iterator[Any]:
    """The items of a result, or of a list of arguments, however they are nested."""
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from flattened(item)
    else:
        yield value


def tensors_in(value: Any) -> Iterator[Tensor]:
    return (item for item in flattened(value) if isinstance(item, Tensor))
