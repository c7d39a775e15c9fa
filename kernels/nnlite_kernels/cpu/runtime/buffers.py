"""Reused, aligned memory for large arrays, because fresh pages cost more than filling them.

An array is built on a block that is not itself an array. NumPy then makes that array the base of
all its views, so it dies only when the last of them does, and its block goes back on a stack. The
block that was freed last, and is likeliest to be in the cache, is the next one used.
"""

import ctypes
import functools
import math
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnlite_kernels import Array

FLOAT32 = np.dtype(np.float32)
ALIGNMENT = 64
#: Below this many bytes the system's allocator is faster, and reuses memory well.
SMALLEST = 1 << 15
#: The pool never holds more bytes than this, in use and idle together.
CAP = 2 << 30

_idle: dict[int, list[Any]] = {}
_lent: dict[int, tuple[weakref.ref[Array], Any, list[Any]]] = {}
_held: dict[int, int] = {}  # how many blocks of each size, the size that grew longest ago first
_peak = 0


def empty(shape: Sequence[int], dtype: np.dtype[Any] = FLOAT32) -> Array:
    """An uninitialised array in C order."""
    size = math.prod(shape) * dtype.itemsize
    if size < SMALLEST:
        return np.empty(shape, dtype)
    sizes = _sizes_for(size)
    for size in sizes:
        if stack := _idle.get(size):
            try:
                block: Any = stack.pop()
                break
            except IndexError:  # another thread was faster
                pass
    else:
        size = sizes[0]
        raw = np.empty(size + ALIGNMENT, np.uint8)
        block = (ctypes.c_char * size).from_buffer(raw.data, -raw.ctypes.data % ALIGNMENT)
        stack = _idle.setdefault(size, [])
        if not _make_room(size):
            return np.ndarray(shape, dtype, block)
    array: Array = np.ndarray(shape, dtype, block)
    watcher = weakref.ref(array, _take_back)
    _lent[id(watcher)] = watcher, block, stack
    return array


def zeros(shape: Sequence[int], dtype: np.dtype[Any] = FLOAT32) -> Array:
    """An array of zeros in C order."""
    array = empty(shape, dtype)
    array.fill(0)
    return array


def empty_like(array: Array) -> Array:
    """An uninitialised array without gaps, whose axes lie in memory in the order of `array`'s."""
    if array.flags.c_contiguous:
        return (np.empty if array.nbytes < SMALLEST else empty)(array.shape, array.dtype)
    shape, axes = _in_memory_order(array.shape, array.strides)
    return empty(shape, array.dtype).transpose(axes)


@functools.lru_cache(1024)
def _in_memory_order(
    shape: tuple[int, ...], strides: tuple[int, ...]
) -> tuple[list[int], list[int]]:
    """The shape with the slowest axis first, and the transpose that undoes that."""
    order = sorted(range(len(shape)), key=lambda axis: -abs(strides[axis]))
    return [shape[axis] for axis in order], [order.index(axis) for axis in range(len(shape))]


@functools.lru_cache(1024)
def _sizes_for(size: int) -> list[int]:
    """The sizes of block that may serve, best first. There are eight to an octave."""
    sizes: list[int] = []
    while len(sizes) < 8:
        size += -size % (1 << size.bit_length() - 4)
        sizes.append(size)
        size += 1
    return sizes


def _take_back(watcher: weakref.ref[Array], lent: dict[int, Any] = _lent) -> None:
    _, block, stack = lent.pop(id(watcher))  # bound early: globals are cleared at exit
    stack.append(block)


def _make_room(size: int) -> bool:
    """Count a new block in if it fits, freeing idle ones beyond twice the most ever in use.

    There is no lock, because a block may come back at any moment. Threads that race here can only
    miscount a little.
    """
    global _peak
    counts = _held.copy()
    held = size + sum(each * count for each, count in counts.items())
    _peak = max(_peak, held - sum(each * len(_idle[each]) for each in counts))
    for each in counts:
        while held > min(2 * _peak, CAP) and _idle[each]:
            del _idle[each][:1]
            _held[each] = _held.get(each, 1) - 1
            held -= each
    if held > CAP:
        return False
    _held[size] = _held.pop(size, 0) + 1
    return True
