"""The GPU, under the names that do not say whose it is."""

from nnlite import cuda
from nnlite.core.device import Device, DeviceLike
from nnlite.cuda import (
    current_device as current_device_index,
    device_count,
    empty_cache,
    is_available,
    max_memory_allocated,
    memory_allocated,
    set_device as set_device_index,
)

__all__ = [
    "current_accelerator",
    "current_device_index",
    "device_count",
    "empty_cache",
    "is_available",
    "max_memory_allocated",
    "memory_allocated",
    "set_device_index",
    "synchronize",
]


def current_accelerator(check_available: bool = False) -> Device | None:
    """`device("cuda")`, or None if there is no GPU."""
    return Device("cuda") if is_available() else None


def synchronize(device: DeviceLike | int | None = None, /) -> None:
    """Wait for the GPU, if there is one."""
    if is_available():
        cuda.synchronize(device)
