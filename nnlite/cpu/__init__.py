"""The CPU, under the names that programs use for any device."""

from nnlite.core.device import DeviceLike
from nnlite.cpu import amp

__all__ = ["amp", "device_count", "is_available", "synchronize"]


def is_available() -> bool:
    return True


def device_count() -> int:
    return 1


def synchronize(device: DeviceLike | None = None) -> None:
    """Nothing to wait for: an op on the CPU is done when it returns."""
