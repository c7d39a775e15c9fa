"""Reused, aligned memory for large arrays, because fresh pages cost more than filling them.

An array is built on a block that is not itself an array. NumPy then makes that array the base of
all its views, so it dies only when the last of them does, and its block goes back on a stack. The
block that was freed last, and is likeliest to be in the cache, is the next one used. A block that
has lain idle through a whole period of requests goes back to the system.
"""

import contextlib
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
#: The requests in a period at first. It doubles whenever it proves shorter than the program's loop.
PERIOD = 512


class _Loan(weakref.ref[Array]):
    """Watches the array on a block, and when that dies, is put on the stack of idle ones.

    Its callback is the stack's own `append`. One written in Python would swallow a Ctrl-C.
    """

    __slots__ = ("block", "was_idle")
    block: Any
    was_idle: bool


#: By size of block: the loans that have ended, and each block's latest loan under the block's id.
_idle: dict[int, list[Any]] = {}
_held: dict[int, dict[int, _Loan]] = {}  # the size that grew longest ago first
_peak = 0
_period = _requests_left = PERIOD
_just_freed: set[int] = set()


def empty(shape: Sequence[int], dtype: np.dtype[Any] = FLOAT32) -> Array:
    """An uninitialised array in C order."""
    count_request()
    size = math.prod(shape) * dtype.itemsize
    if size < SMALLEST:
        return np.empty(shape, dtype)
    sizes = _sizes_for(size)
    for size in sizes:
        if stack := _idle.get(size):
            try:
                block: Any = stack.pop().block
                break
            except IndexError:  # another thread was faster
                pass
    else:
        size = sizes[0]
        raw = np.empty(size + ALIGNMENT, np.uint8)
        block = _block_class(size).from_buffer(raw.data, -raw.ctypes.data % ALIGNMENT)
        stack = _idle.setdefault(size, [])
        if not _make_room(size):
            return np.ndarray(shape, dtype, block)
    array: Array = np.ndarray(shape, dtype, block)
    loan = _Loan(array, stack.append)
    loan.block, loan.was_idle = block, False
    _held.setdefault(size, {})[id(block)] = loan
    return array


@functools.cache
def _block_class(size: int) -> Any:
    """Sizes are few, and a class that was let go would wait for the cycle collector."""
    return ctypes.c_char * size


def zeros(shape: Sequence[int], dtype: np.dtype[Any] = FLOAT32) -> Array:
    """An array of zeros in C order."""
    array = empty(shape, dtype)
    array.fill(0)
    return array


def empty_like(array: Array, dtype: np.dtype[Any] | None = None) -> Array:
    """An uninitialised array without gaps, whose axes lie in memory in the order of `array`'s."""
    dtype = array.dtype if dtype is None else dtype
    if array.flags.c_contiguous:
        return (np.empty if array.nbytes < SMALLEST else empty)(array.shape, dtype)
    shape, axes = _in_memory_order(array.shape, array.strides)
    return empty(shape, dtype).transpose(axes)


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


def count_request() -> None:
    """Move the pool's clock on. Work that is too small to need the pool counts too."""
    global _requests_left
    _requests_left -= 1
    if _requests_left <= 0:
        _requests_left = _period
        _free_unused()


def _free_unused() -> None:
    """Free the blocks that were idle when the last period ended, and still are."""
    global _peak
    _just_freed.clear()
    for size, stack in _idle.copy().items():
        for _ in range(sum(loan.was_idle for loan in stack.copy())):
            _free_oldest(size)
            _just_freed.add(size)
            _peak = 0
        for loan in stack.copy():
            loan.was_idle = True


def _free_oldest(size: int) -> None:
    with contextlib.suppress(LookupError):  # another thread was faster
        del _held[size][id(_idle[size].pop(0).block)]


def _make_room(size: int) -> bool:
    """Whether a new block fits, after freeing idle ones beyond twice the most that was in use.

    There is no lock, because a block may come back at any moment. Threads that race here can only
    miscount a little.
    """
    global _peak, _period
    if size in _just_freed:
        _just_freed.clear()
        _period *= 2
    blocks = _held.copy()
    held = size + sum(each * len(loans) for each, loans in blocks.items())
    _peak = max(_peak, held - sum(each * len(_idle[each]) for each in blocks))
    for each in blocks:
        while held > min(2 * _peak, CAP) and _idle[each]:
            _free_oldest(each)
            held -= each
    _held[size] = _held.pop(size, {})
    return held <= CAP
