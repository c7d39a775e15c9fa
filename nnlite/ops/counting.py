"""Ops whose result's shape depends on the values in their input."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from nnlite.core import dtypes
from nnlite.core.device import check_range
from nnlite.ops.operands import TensorLike, axis, integers, read
from nnlite.ops.recording import wrap

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


def nonzero(input: TensorLike, *, as_tuple: bool = False) -> Any:
    """The positions of the non-zero elements: one a row, or as one tensor for each axis."""
    x = read("nonzero", input)
    found = [part.astype(np.int64) for part in np.atleast_1d(x.array).nonzero()]
    return tuple(map(wrap, found)) if as_tuple else wrap(np.stack(found, 1)[:, : x.ndim])


def bincount(input: TensorLike, weights: TensorLike | None = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2, ... occurs in a vector, or the sum of its weights."""
    x = integers("bincount", "input", input)
    amounts = x.new_ones(x.shape) if weights is None else read("bincount", weights)
    if x.ndim != 1 or amounts.shape != x.shape:
        raise ValueError(
            f"bincount: got shapes {x.shape} and {amounts.shape}, expected vectors of one length"
        )
    if weights is not None and amounts.dtype != dtypes.float32:
        amounts = amounts.double()
    size = max(int(x.max()) + 1 if len(x) else 0, minlength, 0)
    check_range("bincount", "value", x.array, 0, max(size, 1))
    return amounts.new_zeros(size).scatter_add(0, x, amounts)


def unique(
    input: TensorLike,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements or slices, in order; on request, each one's place and their counts."""
    x = read("unique", input)
    along = None if dim is None else axis("unique", dim, x.ndim)
    values, inverse, counts = np.unique(
        x.array, return_inverse=True, return_counts=True, axis=along, equal_nan=False
    )
    results = [wrap(values)]
    if return_inverse:
        results.append(wrap(inverse.astype(np.int64).reshape(x.shape if dim is None else -1)))
    if return_counts:
        results.append(wrap(counts.astype(np.int64)))
    return tuple(results) if len(results) > 1 else results[0]


def one_hot(tensor: TensorLike, num_classes: int = -1) -> Tensor:
    """A new last axis with a 1 at each label. By default it just fits the largest label."""
    labels = integers("one_hot", "labels", tensor)
    if num_classes == -1:
        if labels.numel() == 0:
            raise ValueError(
                "one_hot: got no labels to count the classes from, expected num_classes"
            )
        num_classes = max(int(labels.max()), 0) + 1
    check_range("one_hot", "label", labels.array, 0, num_classes)
    return wrap((labels.array[..., None] == labels.xp.arange(num_classes)).astype(np.int64))
