"""Sorting. A float and its position become one integer, and NumPy sorts those with vectors.

No two are equal, so the order is stable, and the top k can be set apart before they are sorted.
"""

import numpy as np

from nnlite_kernels import AnyOp, Array, Value, settings
from nnlite_kernels.cpu.layout import GRAIN, in_c_order, is_large
from nnlite_kernels.cpu.runtime import Ints, Longs, count_tasks, empty, kernel, span

_INT64 = np.dtype(np.int64)
_INFINITY, _POSITION = 0x7F800000, 0xFFFFFFFF


@kernel
def _keys(
    task: int, n_tasks: int, bits: Ints, rows: int, size: int, sign: int, keys: Longs
) -> None:
    """Integers in the order of the floats, with −0 equal to 0 and every NaN the largest."""
    start, stop = span(task, n_tasks, rows, 1)
    for at in range(start * size, stop * size, size):
        for j in range(size):
            magnitude, negative = bits[at + j] & 0x7FFFFFFF, bits[at + j] >> 31
            key = _INFINITY + 1 if magnitude > _INFINITY else (magnitude ^ negative) - negative
            keys[at + j] = sign * key << 32 | j


def argsort(x: Array, *, dim: int, descending: bool, count: int | None = None) -> Value | None:
    if not (x.ndim and is_large(x, x.size * settings.LARGE // settings.SMALL)):
        return None
    rows = in_c_order(x.swapaxes(dim, -1))
    keys, size = empty(rows.shape, _INT64), rows.shape[-1]
    if size > _POSITION:
        return None
    sign = -1 if descending else 1
    _keys.launch(count_tasks(x.size, GRAIN), rows.view(np.int32), x.size // size, size, sign, keys)
    if count is not None and count < size:
        keys.partition(count)
        keys = keys[..., :count].copy()
    keys.sort()
    keys &= _POSITION
    return in_c_order(keys.swapaxes(dim, -1)), None


OPS: dict[str, AnyOp] = {"argsort": argsort}
