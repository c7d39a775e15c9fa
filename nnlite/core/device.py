"""Where a tensor lives: the one place that chooses NumPy or CuPy.

Ops call NumPy's functions, which hand a CuPy array on to CuPy. Only making an array from nothing
and moving one need to know the device.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from nnlite.core.gpu import advise_when_full, gpu_problem
from nnlite.core.value_checks import raise_bad_index

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

#: Devices that a program may name, as one of its choices, but where no tensor can be.
_ELSEWHERE = ("meta", "mps", "xpu")


class Device:
    """`device("cpu")` or `device("cuda")`."""

    def __init__(self, type: str | int | Device, index: int | None = None) -> None:
        name, _, number = (f"cuda:{type}" if isinstance(type, int) else str(type)).partition(":")
        if name not in ("cpu", "cuda", *_ELSEWHERE) or (number and not number.isdecimal()):
            raise ValueError(f"device: got {type!r}, expected 'cpu', 'cuda' or 'cuda:N'")
        self.type = name
        self.index = None if name == "cpu" else int(number) if number else index

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        index = "" if self.index is None else f", index={self.index}"
        return f"device(type={self.type!r}{index})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))


DeviceLike: TypeAlias = Device | str
CPU, GPU = Device("cpu"), Device("cuda", 0)


def is_array(value: object) -> bool:
    cupy = sys.modules.get("cupy")
    return isinstance(value, np.ndarray) or (cupy is not None and isinstance(value, cupy.ndarray))


def device_of(array: Any) -> Device:
    if isinstance(array, np.ndarray):
        return CPU
    return Device("cuda", number) if (number := array.data.device_id) else GPU


def array_module(device: DeviceLike | None) -> ModuleType:
    """NumPy or CuPy. A GPU that cannot be used is an error: the CPU never steps in for it."""
    if device is None or device is CPU:
        return np
    device = device if isinstance(device, Device) else Device(device)
    if device.type == "cpu":
        return np
    if device.type in _ELSEWHERE:
        raise RuntimeError(f"device '{device}' cannot be used: nnlite has only 'cpu' and 'cuda'")
    if device.index:
        raise RuntimeError(
            f"device: got '{device}', expected 'cuda' or 'cuda:0'. A process uses one GPU: choose "
            f"it with CUDA_VISIBLE_DEVICES={device.index}"
        )
    if problem := gpu_problem():
        raise RuntimeError(f"device 'cuda' cannot be used: {problem}")
    cupy = sys.modules["cupy"]
    with contextlib.suppress(ValueError):  # It must wait until a `using_allocator` block has ended.
        advise_when_full(cupy)
    return cupy


def zeros_to_read(like: Array) -> Array:
    """Zeros that nobody will write to. On a GPU they are a view of one, which needs no launch."""
    if isinstance(like, np.ndarray):
        return np.zeros_like(like)
    return np.broadcast_to(_zero_on_gpu(like.dtype), like.shape)


@functools.cache
def _zero_on_gpu(dtype: Any) -> Any:
    return array_module(GPU).zeros((), dtype)


def require_own_gpu(op: str, array: Any) -> None:
    """Kernels on this process's card would read another card's addresses as their own."""
    if (device := device_of(array)).index:
        raise RuntimeError(
            f"{op}: got an array on {device}, expected cuda:0. A process uses one GPU: choose it "
            f"with CUDA_VISIBLE_DEVICES={device.index}"
        )


def move(array: Any, device: DeviceLike | None) -> Array:
    """`array` on `device`. It is not copied if it is there already, or if `device` is None."""
    if device is not None:
        xp = array_module(device)
        if not isinstance(array, xp.ndarray):
            array = to_host(array) if xp is np else xp.asarray(array)
    moved: Array = array
    return moved


def to_host(array: Any) -> Array:
    """`array` as a NumPy array. This waits for a GPU, and raises a bad index that it has met."""
    if isinstance(array, np.ndarray):
        return array
    raise_bad_index()
    values: Array = array.get()
    return values
