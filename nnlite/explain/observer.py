"""Watching ops run, and where in the user's program they were called."""

from __future__ import annotations

import bisect
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any

from nnlite.core import seam, tape
from nnlite.core.apply import Node
from nnlite.core.interception import Interceptor
from nnlite.core.memory import clock
from nnlite.core.op import Op, Options
from nnlite.nn.module import Module


@dataclass
class Call:
    """An op, its backward, or an optimizer's step."""

    op: str
    #: "forward", "backward" or "update".
    phase: str
    #: The innermost module that was running, and the user's line. A backward has its forward's.
    layer: str
    line: str
    arguments: list[Any] = field(default_factory=list)
    kernel: bool = False


class Observer(Interceptor):
    """A `with` block in which `before` and `after` are called around each op."""

    def __init__(self) -> None:
        self._layer_names: dict[Module, dict[Module, str]] = {}
        #: Forward calls by the tape's time at their start, for their nodes' backward to look up.
        self._times: list[int] = []
        self._forwards: list[Call | None] = []

    def before(self, call: Call) -> None:
        pass

    def after(self, call: Call, result: Any) -> None:
        pass

    def intercept(self, op: Op, inputs: Sequence[Any], options: Options) -> Any:
        call = self._describe(op, inputs, options, sys._getframe())
        if call.phase == "forward":
            self._mark(call)
        self.before(call)
        seam.last.kernel = ""
        try:
            result = op(*inputs, **options)
            if call.phase != "backward":
                call.kernel = seam.last.kernel == op.name or (
                    call.phase == "update" and bool(seam.last.kernel)
                )
            self.after(call, result)
        finally:
            call.arguments = []
            if call.phase == "forward":
                self._mark(None)
        return result

    def _describe(self, op: Op, inputs: Sequence[Any], options: Options, frame: FrameType) -> Call:
        name, line, arguments = op.name, _user_line(frame), [*inputs, *options.values()]
        effect = name if op.kind == "effect" else None
        if effect == "backward":
            node, _, grads, _ = inputs
            made = self._maker(node) or Call(node.op.name, "", "", line)
            return replace(made, phase="backward", arguments=list(grads))
        if effect == "update":
            return Call(type(inputs[0]).__name__, "update", "", line, list(inputs[1]))
        if effect == "accumulate" or any(f.f_code is tape.walk.__code__ for f in _stack(frame)):
            return Call("(summing gradients)", "backward", "", line, arguments)
        if effect in ("function", "store"):
            name = inputs[0].__name__ if effect == "function" else options["op"]
        return Call(name, "forward", self._layer(frame), line, arguments)

    def _mark(self, call: Call | None) -> None:
        if len(self._times) > 200_000:  # A long run must not grow for ever.
            del self._times[:100_000], self._forwards[:100_000]
        self._times.append(next(clock))
        self._forwards.append(call)

    def _maker(self, node: Node) -> Call | None:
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
