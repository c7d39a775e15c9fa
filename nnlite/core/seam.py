"""The one place where a kernel may stand in for a definition.

`nnlite_kernels` states the contract. NNLITE_KERNELS=0 in the environment turns them all off.
"""

from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from nnlite.core.device import Array
from nnlite_kernels import Result, cpu, settings


def _back_end(array: object) -> ModuleType | None:
    return cpu if settings.enabled and isinstance(array, np.ndarray) else None


def run_op(name: str, arrays: Sequence[Array | None], options: Mapping[str, Any]) -> Result | None:
    """An op's result and its first-order backward, or None if no kernel takes this call."""
    back_end = _back_end(arrays[0])
    kernel = None if back_end is None else back_end.OPS.get(name)
    return None if kernel is None else kernel(*arrays, **options)


def run_update(
    name: str,
    params: list[Array],
    grads: list[Array],
    slots: dict[str, list[Array]],
    steps: list[int],
    options: Mapping[str, Any],
) -> bool:
    """Let a kernel step the parameters, which share a device and a dtype. False if none did."""
    back_end = _back_end(params[0])
    kernel = None if back_end is None else back_end.UPDATES.get(name)
    return kernel is not None and kernel(params, grads, slots, steps, options)
