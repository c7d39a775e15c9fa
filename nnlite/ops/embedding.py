"""Embedding: a table with one trainable row for each word, item or position."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING

from nnlite.core.device import check_range
from nnlite.ops.arithmetic import where
from nnlite.ops.fusion import fused
from nnlite.ops.indexing import _take
from nnlite.ops.operands import TensorLike, alike, colocated, integers, is_tensor

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


@fused
def _embedding(weight: Tensor, indices: Tensor, *, padding_idx: int | None) -> Tensor:
    rows = _take(weight, (indices.array.copy(),))
    if padding_idx is None:
        return rows
    return where((indices == padding_idx)[..., None], rows.detach(), rows)


def embedding(input: TensorLike, weight: TensorLike, padding_idx: int | None = None) -> Tensor:
    """weight[input], for indices of any shape. The row `padding_idx` gets no gradient."""
    (table,) = alike("embedding", weight)
    if table.ndim != 2:
        raise ValueError(f"embedding: got a weight of shape {table.shape}, expected (count, size)")
    indices = integers("embedding", "indices", input)
    check_range("embedding", "index", indices.array, 0, len(table))
    if type(indices.array) is not type(table.array):
        table, indices = colocated(
            "embedding", table, indices if is_tensor(input) else indices.array
        )
    return _embedding(table, indices, padding_idx=padding_row("embedding", padding_idx, len(table)))


def padding_row(op: str, padding_idx: int | None, count: int) -> int | None:
    """`padding_idx` counted from the front."""
    if padding_idx is None:
        return None
    if not -count <= padding_idx < count:
        raise ValueError(f"{op}: got padding_idx={padding_idx}, expected {-count} to {count - 1}")
    return operator.index(padding_idx) % count
