"""The numbers that a model's code may hold a size against, as in `if x.size(1) > self.window`.

They say which sizes are worth an experiment. One too many costs a run, and nothing else.
"""

from __future__ import annotations

import contextlib
import dis
import inspect
import sys
from collections.abc import Iterator
from itertools import groupby
from types import FrameType
from typing import Any

from nnlite.core.nested import leaves

_LIBRARIES = {*sys.stdlib_module_names, "nnlite", "nnlite_kernels", "numpy", "numba", "llvmlite"}
#: The instructions, operators and functions by which a line can treat some sizes apart.
_DECIDING = {"COMPARE_OP", "CONTAINS_OP", "BUILD_SLICE", "BINARY_SLICE", "STORE_SLICE", "//", "%"}
_DECIDING |= {"min", "max", "ceil", "floor", "int", "round", "divmod", "range", "split"}


@contextlib.contextmanager
def noting(numbers: set[int]) -> Iterator[None]:
    """Add to `numbers` from each function of the user's that returns within the block."""

    def trace(frame: FrameType, event: str, _: Any) -> Any:
        if frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
            return None
        frame.f_trace_lines = False
        for x in _operands(frame) if event == "return" else ():
            if type(x) in (int, float) and 2 <= abs(x) < 2**31:
                numbers.add(int(abs(x)))
        return trace

    debugger = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(debugger)


def _operands(frame: FrameType) -> Iterator[Any]:
    """The constants, variables and attributes on a function's deciding lines."""
    scope, x = {**frame.f_globals, **frame.f_locals}, None
    for _, group in groupby(dis.get_instructions(frame.f_code), _line):
        line = list(group)
        if not any(_DECIDING & {i.opname, i.argrepr, str(i.argval)} for i in line):
            continue
        for load in (i for i in line if "LOAD" in i.opname):
            for item in leaves(load.argval):
                if load.opname == "LOAD_ATTR":
                    x = inspect.getattr_static(x, item, None)
                else:
                    x = scope.get(item) if isinstance(item, str) else item
                if isinstance(x, slice):
                    x = x.start, x.stop
                if isinstance(x, tuple | list | set | frozenset) and len(x) <= 8:
                    yield from x
                yield x


def _line(instruction: dis.Instruction) -> int | None:
    return instruction.positions and instruction.positions.lineno
