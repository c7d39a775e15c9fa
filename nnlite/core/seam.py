"""The one place where a kernel may stand in for a definition.

`nnlite_kernels` states the contract. NNLITE_KERNELS=0 in the environment turns them all off.
"""

import functools
import importlib
import threading
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from nnlite.core.device import Array
from nnlite.core.dtypes import DType, float16, float32
from nnlite.core.numerics import without_warnings
from nnlite.core.op import Formula, Op, Options
from nnlite_kernels import interrupts, settings


class _Last(threading.local):
    #: The name of the last op or update that a kernel took in this thread.
    kernel = ""


last = _Last()


@functools.cache
def _back_end(on_host: bool) -> ModuleType:
    with interrupts.postponed():
        return importlib.import_module("nnlite_kernels.cpu" if on_host else "nnlite_kernels.cuda")


def stand_in(op: Op, arrays: Sequence[Any], needs: Sequence[Any], options: Options) -> Any:
    """An op's value and its first-order backward, or None to leave the call to the op itself."""
    for first in arrays:
        if hasattr(first, "dtype"):
            break
    else:
        return None
    if first.dtype.type is np.float16 and op.is_differentiable and op.kind not in ("view", "copy"):
        return _in_float32(op, arrays, needs, options)
    if not settings.enabled:
        return None
    kernel = _back_end(isinstance(first, np.ndarray)).OPS.get(op.name)
    if kernel is None or (found := kernel(*arrays, **options)) is None:
        return None
    last.kernel = op.name
    return found


def free_name(definition: Formula) -> str:
    """A function's name. If one of nnlite's own kernels has it, the module's goes in front."""
    name = definition.__name__.lstrip("_")
    return f"{definition.__module__}.{name}" if name in _back_end(True).BUILT_IN else name


def _in_float32(op: Op, arrays: Sequence[Any], needs: Sequence[Any], options: Options) -> Any:
    """float16 overflows at 65,504, so an op and its gradient work in float32, and round once."""
    wide = [_converted(x, float16, float32) for x in arrays]
    value, shortcut = stand_in(op, wide, needs, options) or op.forward(wide, needs, options)
    results = value if type(value) is tuple else (value,)

    def backward(needs: Sequence[bool], *grads: Array) -> Any:
        given = [_converted(g, float16, float32) for g in grads]
        if shortcut:
            return shortcut(needs, *given)
        known = {"input_shape": np.shape(wide[0]), **options, **op.save(needs, (*wide, *results))}
        found = without_warnings().run(op.backward, needs, given, known)
        return [None if g is None else g.copy() for g in found]

    narrow = [_converted(y, float32, float16) for y in results]
    return tuple(narrow) if type(value) is tuple else narrow[0], backward


def _converted(x: Any, source: DType, target: DType) -> Any:
    if not hasattr(x, "dtype") or x.dtype != source:
        return x
    return without_warnings().run(x.astype, target)


def run_update(
    name: str,
    params: list[Array],
    grads: list[Array],
    slots: dict[str, list[Array]],
    steps: list[int],
    options: Mapping[str, Any],
) -> bool:
    """Let a kernel step the parameters, which share a device and a dtype.

    False leaves the step to the definition. While a GPU's flag is set, neither may take it.
    """
    if not settings.enabled:
        return False
    back_end = _back_end(isinstance(params[0], np.ndarray))
    kernel = back_end.UPDATES.get(name)
    if kernel is not None and kernel(params, grads, slots, steps, options):
        last.kernel = name
        return True
    return updates_are_held(params[0])


def updates_are_held(param: Array) -> bool:
    """Whether the flag of this parameter's GPU is set, for an update that has no kernel."""
    return not isinstance(param, np.ndarray) and _back_end(False).flag.is_set()


def run_clip(name: str, grads: list[Array], **limits: Any) -> bool:
    """Let a kernel clip gradients of one device and dtype. False leaves them to the definition."""
    on_host = isinstance(grads[0], np.ndarray)
    return settings.enabled and _back_end(on_host).CLIPS[name](grads, **limits)
