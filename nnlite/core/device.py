"""Where a tensor lives: the one place that chooses NumPy or CuPy.

Ops call NumPy's functions, which hand a CuPy array on to CuPy. Only making an array from nothing,
and moving one, needs to know the device.
"""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]


class Device:
    """`device("cpu")` or `device("cuda")`."""

    def __init__(self, type: str | Device, index: int | None = None) -> None:
        name, _, number = str(type).partition(":")
        if name not in ("cpu", "cuda") or (number and not number.isdecimal()):
            raise ValueError(f"device: got {type!r}, expected 'cpu', 'cuda' or 'cuda:N'")
        self.type = name
        self.index = None if name == "cpu" else int(number) if number else index

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))


DeviceLike: TypeAlias = Device | str
CPU = Device("cpu")


def is_array(value: object) -> bool:
    cupy = sys.modules.get("cupy")
    return isinstance(value, np.ndarray) or (cupy is not None and isinstance(value, cupy.ndarray))


def device_of(array: Any) -> Device:
    return CPU if isinstance(array, np.ndarray) else Device("cuda", array.device.id)


def array_module(device: DeviceLike | None) -> ModuleType:
    """NumPy or CuPy."""
    if device is None or device is CPU or Device(device).type == "cpu":
        return np
    try:
        import cupy
    except ImportError as error:
        raise RuntimeError(
            "device 'cuda' needs CuPy: pip install cupy-cuda12x, or cupy-cuda13x for CUDA 13"
        ) from error
    module: ModuleType = cupy
    return module


def move(array: Any, device: DeviceLike | None) -> Array:
    """`array` on `device`. It is not copied if it is there already, or if `device` is None."""
    if device is not None:
        xp = array_module(device)
        if not isinstance(array, xp.ndarray):
            array = array.get() if xp is np else xp.asarray(array)
    moved: Array = array
    return moved


def check_range(
    op: str, what: str, indices: Array, low: int, high: int, ignore: int | None = None
) -> None:
    """Raise unless each index is in [low, high) or equals `ignore`. Kernels rely on this."""
    if indices.size == 0 or (indices.min() >= low and indices.max() < high):
        return
    outside = (indices < low) | (indices >= high)
    if ignore is not None:
        outside &= indices != ignore
    if outside.any():
        got = int(indices[outside][0])
        raise IndexError(f"{op}: {what} {got} is out of range, expected {low} to {high - 1}")
