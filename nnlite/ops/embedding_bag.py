"""One vector for each bag of indices, whatever its length."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from nnlite.core.device import Array
from nnlite.ops.arithmetic import where
from nnlite.ops.creation import as_tensor
from nnlite.ops.embedding import embedding, padding_row
from nnlite.ops.exporting import export
from nnlite.ops.joining import cat
from nnlite.ops.operands import (
    Shape,
    TensorLike,
    integers,
    same_dtype,
)
from nnlite.ops.precision import widened

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


@export
def embedding_bag(
    input: TensorLike,
    weight: TensorLike,
    offsets: TensorLike | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: TensorLike | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The "mean", "sum" or "max" of weight[i] over each bag. An empty bag gives zeros.

    Bags are the rows of a matrix of indices, or the stretches of a vector that begin at `offsets`.
    """
    op = "embedding_bag"
    indices, (table, shares) = (
        integers(op, "indices", input),
        same_dtype(op, weight, per_sample_weights),
    )
    if mode not in ("mean", "sum", "max"):
        raise ValueError(f"{op}: got mode={mode!r}, expected 'mean', 'sum' or 'max'")
    if shares is not None and (mode != "sum" or shares.shape != indices.shape):
        raise ValueError(
            f"{op}: got per_sample_weights of shape {shares.shape} with mode={mode!r}, "
            f"expected {indices.shape} and 'sum'"
        )
    lengths = _lengths(op, indices.shape, offsets, include_last_offset)
    bags = as_tensor(np.repeat(np.arange(len(lengths)), lengths), device=table.device)
    indices = indices.flatten()[: len(bags)].to(table.device)
    rows = embedding(indices, table, None, max_norm, norm_type, scale_grad_by_freq)
    counted = (
        indices != (-1 if padding_idx is None else padding_row(op, padding_idx, len(table)))
    )[:, None]
    shares = None if shares is None else shares.flatten()[: len(bags), None]
    return _pooled(rows, shares, counted, bags, lengths, mode)


@widened
def _pooled(
    rows: Tensor, shares: Tensor | None, counted: Tensor, bags: Tensor, lengths: Array, mode: str
) -> Tensor:
    rows = rows if shares is None else rows * shares
    counts = rows.new_zeros(len(lengths), 1).index_add(0, bags, counted.to(rows.dtype))
    if mode == "max" and len(bags):
        return where(counts == 0, 0, _largest(where(counted, rows, -math.inf), lengths))
    sums = rows.new_zeros(len(lengths), rows.shape[1]).index_add(0, bags, where(counted, rows, 0))
    return sums / counts.clamp(min=1) if mode == "mean" else sums


def _lengths(op: str, shape: Shape, offsets: TensorLike | None, has_end: bool) -> Array:
    if len(shape) == 2 and offsets is None:
        return np.full(shape[0], shape[1])
    if len(shape) != 1 or offsets is None or (given := integers(op, "offsets", offsets)).ndim != 1:
        raise ValueError(
            f"{op}: got indices of shape {shape}, "
            "expected a matrix with no offsets, or a vector with a vector of offsets"
        )
    starts = given.tolist()
    lengths = np.diff(np.array([*starts, shape[0]], np.int64))
    if any(starts[:1]) or (lengths < 0).any():
        raise ValueError(f"{op}: got offsets {given}, expected them to rise from 0 to {shape[0]}")
    return lengths[:-1] if has_end else lengths


def _largest(rows: Tensor, lengths: Array) -> Tensor:
    """Bags of one length form a block, so that a long bag makes no short one cost more."""
    starts, found = lengths.cumsum() - lengths, []
    for length in np.unique(lengths):
        cells = starts[lengths == length, None] + np.arange(max(length, 1))
        found.append(rows[cells.clip(max=len(rows) - 1)].max(1).values)
    return cat(found)[lengths.argsort(kind="stable").argsort()]
