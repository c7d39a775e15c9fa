"""Checks that do not wait.

The host runs ahead of the GPU, and reading one number back would stall it until the GPU has caught
up. So a check on the GPU only sets a flag there. Updates do nothing while it is set, which keeps
the weights as they were, and the host looks at it when it has to wait anyway.
"""

import functools
import threading
from collections.abc import Sequence
from typing import NamedTuple

import cupy
import numpy as np

from nnlite_kernels import Array
from nnlite_kernels.cuda import grids
from nnlite_kernels.cuda.launcher import Module
from nnlite_kernels.cuda.layout import dense
from nnlite_kernels.cuda.tables import tables

_kernels = Module("flag.cu")
_INDEX_WORDS, _FINITE_WORDS = slice(0, 4), slice(4, 5)
_ARRAYS_PER_STEP = 2**20

#: The (op, what) of each range check. The flag holds a position in this list, counted from 1.
_sites: list[tuple[str, str]] = []
_naming = threading.Lock()
#: The kinds of check that were launched since the host last looked.
_unread: set[str] = set()


class BadIndex(NamedTuple):
    op: str
    what: str
    got: int
    low: int
    high: int


@functools.cache
def words() -> Array:
    """The flag itself, laid out as flag.cuh says."""
    flag: Array = cupy.zeros(5, np.uint64)
    return flag


def check_range(op: str, what: str, indices: Array, low: int, high: int, ignore: int) -> None:
    """Set the flag unless each index is in [low, high) or equals `ignore`."""
    with _naming:
        if (op, what) not in _sites:
            _sites.append((op, what))
    indices, site = dense(indices.astype(np.int64, copy=False)), _sites.index((op, what)) + 1
    count = indices.size
    _kernels.check_range(grids.line(count), indices, count, low, high, ignore, site, words())
    _unread.add("index")


def check_finite(step: int, arrays: Sequence[Array]) -> None:
    """Set the flag if any of the arrays holds a NaN or an infinity."""
    entries = [[_as_float32(array)] for array in arrays]
    for table in tables(entries):
        first = step * _ARRAYS_PER_STEP + table.first
        _kernels.check_finite(table.grid, table.fields, first, words())
    _unread.add("finite")


def take_bad_index() -> BadIndex | None:
    """The first index that was out of range since the last call. It waits if any was checked."""
    site, *numbers = _take("index", _INDEX_WORDS).view(np.int64).tolist()
    return BadIndex(*_sites[site - 1], *numbers) if site else None


def take_non_finite() -> tuple[int, int] | None:
    """The step and the position of the first array that failed `check_finite`, likewise."""
    (inverted,) = _take("finite", _FINITE_WORDS)
    return divmod(int(~inverted), _ARRAYS_PER_STEP) if inverted else None


def is_set() -> bool:
    """Whether updates are held. It waits if anything was checked."""
    return bool(_unread) and bool(cupy.asnumpy(words()).any())


def _take(kind: str, part: slice) -> Array:
    if kind not in _unread:
        return np.zeros(1, np.uint64)
    _unread.discard(kind)
    found: Array = cupy.asnumpy(words()[part])
    if found.any():
        words()[part].fill(0)
    return found


def _as_float32(array: Array) -> Array:
    if array.dtype == np.float32 and array.size:
        return dense(array)
    zero_or_nan: Array = (array * 0).sum().astype(np.float32)
    return zero_or_nan
