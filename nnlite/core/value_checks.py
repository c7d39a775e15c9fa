"""Checks of an array's values, which must not wait for a GPU."""

import functools
import sys
from collections.abc import Sequence
from types import ModuleType

import numpy as np

from nnlite.core.events import event
from nnlite_kernels import Array, settings


@event("check")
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
        indices = np.asarray(indices.get())
    if 0 in indices.strides:
        indices = indices[without_repeats(indices)]
    # On a few indices, argmin and argmax take a fraction of the time that min and max do.
    if indices.item(indices.argmin()) >= low and indices.item(indices.argmax()) < high:
        return
    outside = (indices < low) | (indices >= high)
    if ignore is not None:
        outside &= indices != ignore
    if outside.any():
        raise _out_of_range(op, what, int(indices[outside][0]), low, high)


def without_repeats(array: Array) -> tuple[slice, ...]:
    """The index of the part of an expanded array that the rest repeats."""
    return tuple([slice(None if stride else 1) for stride in array.strides])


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
