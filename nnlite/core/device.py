"""Where a tensor lives: the one place that chooses NumPy or CuPy.

Ops call NumPy's functions, which hand a CuPy array on to CuPy. Only making an array from nothing,
moving one, and checking values without waiting for a GPU need to know the device.
"""

from __future__ import annotations

import contextlib
import functools
import math
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from nnlite_kernels import settings

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

_CACHE_LINE = 64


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
    if device is not GPU and (device := Device(device)).type == "cpu":
        return np
    if device.index:
        raise RuntimeError(
            f"device: got '{device}', expected 'cuda' or 'cuda:0'. A process uses one GPU: choose "
            f"it with CUDA_VISIBLE_DEVICES={device.index}"
        )
    if problem := gpu_problem():
        raise RuntimeError(f"device 'cuda' cannot be used: {problem}")
    cupy = sys.modules["cupy"]
    with contextlib.suppress(ValueError):  # It must wait until a `using_allocator` block has ended.
        _advise_when_full(cupy)
    return cupy


def filled(shape: Sequence[int], value: Any, dtype: Any, device: DeviceLike | None) -> Array:
    """A new array. A large one starts on a cache line, so that no vector load straddles two."""
    xp, size = array_module(device), math.prod(shape) * np.dtype(dtype).itemsize
    if xp is not np or size < 512 * _CACHE_LINE:
        array: Array = xp.full(shape, value, dtype)
        return array
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    array = np.ndarray(shape, dtype, memory.data, -memory.ctypes.data % _CACHE_LINE)
    np.copyto(array, value, "unsafe")
    return array


@functools.cache
def gpu_problem() -> str:
    """Why no GPU can be used, and what to do about it. It is empty if one can."""
    install = 'pip install "cupy-cuda12x[ctk]", or "cupy-cuda13x[ctk]" for CUDA 13'
    try:
        import cupy
    except ImportError as error:
        state = "is not installed" if error.name == "cupy" else f"failed to load ({error})"
        return f"CuPy {state}. Run {install}"
    try:
        if cupy.cuda.runtime.getDeviceCount() == 0:
            raise RuntimeError("none is visible")
    except RuntimeError as error:
        return (
            f"CuPy found no GPU ({error}). Check that nvidia-smi lists one, that its driver is new "
            "enough for this CuPy, and that CUDA_VISIBLE_DEVICES does not hide it"
        )
    try:
        cupy.cuda.nvrtc.getVersion()
        cupy.cuda.cublas  # noqa: B018  Naming it loads the library.
    except (ImportError, RuntimeError) as error:
        return f"CuPy cannot load NVRTC or cuBLAS ({error}). Install the CUDA Toolkit, or {install}"
    return ""


@functools.cache
def _advise_when_full(cupy: ModuleType) -> None:
    """Add what to do to CuPy's message for running out of memory."""
    allocate = cupy.cuda.get_allocator()

    def allocate_or_advise(size: int) -> Any:
        try:
            return allocate(size)
        except MemoryError as error:
            error.args = (
                f"{error} The GPU is full. Use a smaller batch or model, evaluate under no_grad(), "
                "and keep loss.detach() rather than the loss, which holds its whole graph",
            )
            raise

    cupy.cuda.set_allocator(allocate_or_advise)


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


def check_range(
    op: str, what: str, indices: Array, low: int, high: int, ignore: int | None = None
) -> None:
    """Raise unless each index is in [low, high) or equals `ignore`. CPU kernels rely on this.

    Indices on a GPU are checked there with no wait, and the next read from it raises.
    """
    if indices.size == 0:
        return
    if not isinstance(indices, np.ndarray):
        if settings.enabled and low < high:
            _flag().check_range(op, what, indices, low, high, low if ignore is None else ignore)
            return
        indices = to_host(indices)
    # On a few indices, argmin and argmax take a fraction of the time that min and max do.
    if indices.item(indices.argmin()) >= low and indices.item(indices.argmax()) < high:
        return
    outside = (indices < low) | (indices >= high)
    if ignore is not None:
        outside &= indices != ignore
    if outside.any():
        raise _out_of_range(op, what, int(indices[outside][0]), low, high)


def raise_bad_index() -> None:
    """Raise what `check_range` has found on the GPU since the last read, if anything."""
    if _flag_exists() and (bad := _flag().take_bad_index()):
        error = _out_of_range(*bad)
        error.add_note(
            "The GPU met it in an earlier op, and has skipped every update since. "
            "With NNLITE_KERNELS=0 that op raises at once."
        )
        raise error


def watch_finite(step: int, arrays: Sequence[Array]) -> bool:
    """Have the GPU look for NaN and ±∞ with no wait. False if the caller must look by itself.

    From the first one that it finds, updates do nothing until `take_non_finite` is called.
    """
    if not settings.enabled or not arrays or any(isinstance(x, np.ndarray) for x in arrays):
        return False
    _flag().check_finite(step, arrays)
    return True


def take_non_finite() -> tuple[int, int] | None:
    """The step and position of the first array that failed `watch_finite`. This waits for it."""
    found: tuple[int, int] | None = _flag().take_non_finite() if _flag_exists() else None
    return found


def _out_of_range(op: str, what: str, got: int, low: int, high: int) -> IndexError:
    return IndexError(f"{op}: {what} {got} is out of range, expected {low} to {high - 1}")


def _flag_exists() -> bool:
    return "nnlite_kernels.cuda" in sys.modules


@functools.cache
def _flag() -> ModuleType:
    from nnlite_kernels.cuda import flag

    return flag
