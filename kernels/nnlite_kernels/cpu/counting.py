"""Ops on positions and masks, for which NumPy has a quicker way than the plainest one."""

from typing import Any

import numpy as np

from nnlite_kernels import AnyOp, Array, Value, settings


def _is_large(x: Array) -> bool:
    return x.size >= (1 if settings.forced else settings.LARGE) and x.ndim > 0


def _places(x: Array) -> list[Array]:
    """Only a flat mask is searched a word at a time."""
    rest, places = np.flatnonzero(x if x.dtype == bool else x != 0), list[Array]()
    for size in x.shape[:0:-1]:
        outer = rest // size
        rest -= outer * size
        places.insert(0, rest)
        rest = outer
    return [rest, *places]


def nonzero(x: Array) -> Any:
    return (tuple(_places(x)), None) if _is_large(x) else None


def argwhere(x: Array) -> Value | None:
    return (np.stack(_places(x), 1), None) if _is_large(x) else None


def one_hot(labels: Array, *, count: int, dtype: Any) -> Value | None:
    if not _is_large(labels) or labels.min() < 0 or labels.max() >= count:
        return None
    hot = np.zeros((*labels.shape, count), dtype)
    hot.reshape(-1)[np.arange(0, hot.size, count) + labels.reshape(-1).astype(np.int64)] = 1
    return hot, None


def equal(a: Array, b: Array) -> Value | None:
    """Arrays that differ mostly do so from the start."""
    differ = _is_large(a) and a.shape == b.shape and a.flat[0] != b.flat[0]
    return (np.array(False), None) if differ else None


OPS: dict[str, AnyOp] = {
    "argwhere": argwhere,
    "equal": equal,
    "nonzero": nonzero,
    "one_hot": one_hot,
}
