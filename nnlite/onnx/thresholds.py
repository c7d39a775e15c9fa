"""The numbers that a model's code may hold a size against, as in `if x.size(1) > self.window`.

They say which sizes are worth an experiment. One too many costs a run, and nothing else.
"""

from __future__ import annotations

import contextlib
import dis
import gc
import inspect
import sys
import traceback
from collections.abc import Iterator
from itertools import groupby, takewhile
from types import FrameType, MemberDescriptorType
from typing import Any

import numpy as np

from nnlite.core.nested import leaves

_LIBRARIES = {*sys.stdlib_module_names, "nnlite", "nnlite_kernels", "numpy", "numba", "llvmlite"}
#: The instructions, operators and functions by which a line can treat some sizes apart.
_DECIDING = {"COMPARE_OP", "CONTAINS_OP", "BUILD_SLICE", "BINARY_SLICE", "STORE_SLICE", "//", "%"}
_DECIDING |= {"min", "max", "ceil", "floor", "int", "round", "divmod", "range", "split"}


@contextlib.contextmanager
def noting(numbers: set[int]) -> Iterator[None]:
    """Add to `numbers` from each function of the user's that returns within the block."""

    def trace(frame: FrameType, event: str, _: Any) -> Any:
        if _package(frame) in _LIBRARIES or (event == "call" and _is_aside(frame)):
            return None
        frame.f_trace_lines = False
        for x in _operands(frame) if event == "return" else ():
            x = int(x) if isinstance(x, np.integer) else x
            if type(x) in (int, float) and 2 <= abs(x) < 2**31:
                numbers.add(int(abs(x)))
        return trace

    debugger, collects = sys.gettrace(), gc.isenabled()
    gc.disable()  # Its callbacks and finalizers are no part of the model.
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(debugger)
        if collects:
            gc.enable()


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _is_aside(frame: FrameType) -> bool:
    """Whether this call, since the export began, came by way of an import or of the kernels."""
    callers = (each for each, _ in traceback.walk_stack(frame))
    within = takewhile(lambda each: each.f_globals.get("__package__") != __package__, callers)
    return any(_package(each) in ("importlib", "nnlite_kernels") for each in within)


def _operands(frame: FrameType) -> Iterator[Any]:
    """The constants, variables, attributes and entries of dicts on a function's deciding lines."""
    scope, x = {**frame.f_globals, **frame.f_locals}, None
    for _, group in groupby(dis.get_instructions(frame.f_code), _line):
        line = list(group)
        if not any(_DECIDING & {i.opname, i.argrepr, str(i.argval)} for i in line):
            continue
        table: dict[Any, Any] = {}
        for load in (i for i in line if "LOAD" in i.opname):
            for item in leaves(load.argval):
                if load.opname == "LOAD_ATTR":
                    x = _attribute(x, item)
                elif load.opname == "LOAD_CONST" and isinstance(item, str):
                    x = dict.get(table, item)
                else:
                    x = scope.get(item) if isinstance(item, str) else item
                table = x if isinstance(x, dict) else table
                if isinstance(x, slice):
                    x = x.start, x.stop
                if isinstance(x, tuple | list | set | frozenset) and len(x) <= 8:
                    yield from x
                yield x


def _attribute(owner: Any, name: str) -> Any:
    """What is stored under a name. None of the user's code runs for it."""
    found = inspect.getattr_static(owner, name, None)
    if isinstance(found, MemberDescriptorType):  # A slot, which may be empty.
        with contextlib.suppress(AttributeError, TypeError):
            return found.__get__(owner)
    return found


def _line(instruction: dis.Instruction) -> int | None:
    return instruction.positions and instruction.positions.lineno
