"""Arrays in memory that several processes see."""

import ctypes
from typing import Any

import numpy as np

from nnlite.core.device import Array


def copy_of(array: Array) -> Array:
    from multiprocessing.heap import Arena  # A mapped file that has no name, and can be sent.

    copy = _view(Arena(max(array.nbytes, 1)), array.shape, array.dtype)
    copy[...] = array
    return copy


def _view(arena: Any, *layout: Any) -> Array:
    """An array over the arena, which it keeps alive. `layout` is shape, dtype, offset, strides."""
    block: Any = (ctypes.c_char * arena.size).from_buffer(arena.buffer)
    block.arena = arena
    return np.ndarray(layout[0], layout[1], block, *layout[2:])


def block_of(array: Any) -> Any:
    """The shared bytes that the array lies in, or None."""
    while isinstance(array, np.ndarray):
        array = array.base
    return array if hasattr(array, "arena") else None


def send_by_reference(kind: type) -> None:
    """Have `multiprocessing` send the shared tensors of this class, and their views, uncopied."""
    from multiprocessing.reduction import ForkingPickler

    for each in kind.__mro__[:-1]:
        ForkingPickler.register(each, _reduce)


def _reduce(x: Any) -> Any:
    if (block := block_of(x.array)) is None:
        return x.__reduce_ex__(4)
    offset = x.array.ctypes.data - ctypes.addressof(block)
    layout = x.array.shape, x.array.dtype, offset, x.array.strides
    state = {name: value for name, value in x.__getstate__().items() if name != "array"}
    return _rebuild, (type(x), block.arena, layout), state


def _rebuild(kind: type, arena: Any, layout: Any) -> Any:
    send_by_reference(kind)
    x: Any = object.__new__(kind)
    x.array = _view(arena, *layout)
    return x
