"""The one place where a kernel may stand in for a definition.

`nnlite_kernels` states the contract. NNLITE_KERNELS=0 in the environment turns them all off.
"""

import functools
import importlib
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from nnlite.core.device import Array
from nnlite_kernels import Result, interrupts, settings


@functools.cache
def _back_end(on_host: bool) -> ModuleType:
    with interrupts.postponed():
        return importlib.import_module("nnlite_kernels.cpu" if on_host else "nnlite_kernels.cuda")


def run_op(name: str, arrays: Sequence[Array | None], options: Mapping[str, Any]) -> Result | None:
    """An op's result and its first-order backward, or None if no kernel takes this call."""
    if not settings.enabled:
        return None
    kernel = _back_end(isinstance(arrays[0], np.ndarray)).OPS.get(name)
    return None if kernel is None else kernel(*arrays, **options)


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
        return True
    return updates_are_held(params[0])


def updates_are_held(param: Array) -> bool:
    """Whether the flag of this parameter's GPU is set, for an update that has no kernel."""
    return not isinstance(param, np.ndarray) and _back_end(False).flag.is_set()


def run_clip(name: str, grads: list[Array], **limits: Any) -> bool:
    """Let a kernel clip gradients of one device and dtype. False leaves them to the definition."""
    on_host = isinstance(grads[0], np.ndarray)
    return settings.enabled and _back_end(on_host).CLIPS[name](grads, **limits)
