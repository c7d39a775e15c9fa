"""Ops whose result's shape depends on the values in their input."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from nnlite.core import dtypes
from nnlite.core.apply import apply
from nnlite.core.numerics import module_of
from nnlite.core.op import Op
from nnlite.core.value_checks import check_range
from nnlite.ops.exporting import export
from nnlite.ops.operands import TensorLike, axis, integers, read
from nnlite.ops.spellings import takes_axis

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


NONZERO = Op(
    "nonzero",
    lambda x: tuple([part.astype(np.int64, copy=False) for part in np.atleast_1d(x).nonzero()]),
    kind="copy",
)
ARGWHERE = Op(
    "argwhere", lambda x: np.stack(NONZERO(x), 1)[:, : x.ndim].copy(order="C"), kind="copy"
)
ONE_HOT = Op(
    "one_hot",
    lambda labels, *, count, dtype: (labels[..., None] == module_of(labels).arange(count)).astype(
        dtype
    ),
    kind="copy",
)


def _unique(x: Any, *, dim: int | None, inverse: bool) -> tuple[Any, ...]:
    """The inverse takes most of the time, since only that needs the order of the sort."""
    values, *places, counts = np.unique(  # type: ignore[call-overload]
        x, return_inverse=inverse, return_counts=True, axis=dim, equal_nan=False
    )
    shaped = [part.astype(np.int64).reshape(x.shape if dim is None else -1) for part in places]
    return values, *shaped, counts.astype(np.int64)


UNIQUE = Op("unique", _unique, kind="copy")


@export
def nonzero(input: TensorLike, *, as_tuple: bool = False) -> Any:
    """The positions of the non-zero elements: one a row, or as one tensor for each axis."""
    x = read("nonzero", input)
    return NONZERO(x) if as_tuple else apply(ARGWHERE, x)


@export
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


@export
@takes_axis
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
    values, *inverse, counts = UNIQUE(x, dim=along, inverse=bool(return_inverse))
    results = [values, *inverse, *[counts] * return_counts]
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
    return apply(ONE_HOT, labels, count=num_classes, dtype=dtypes.int64)
