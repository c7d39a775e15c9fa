"""Embedding: a table with one trainable row for each word, item or position."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

from nnlite.core.apply import apply
from nnlite.core.op import Op
from nnlite.core.primitives import WHERE, Shape
from nnlite.core.value_checks import check_range
from nnlite.ops.exporting import export
from nnlite.ops.indexing import PUT
from nnlite.ops.operands import TensorLike, colocated, integers, is_tensor, same_dtype

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


def _onto_rows(g: Any, indices: Any, padding_idx: int | None, input_shape: Shape) -> Any:
    if padding_idx is not None:
        g = WHERE((indices == padding_idx)[..., None], 0, g)
    return PUT(g, indices, dims=(0,), shape=input_shape)


EMBEDDING = Op(
    "embedding",
    lambda weight, indices, *, padding_idx: weight.take(indices, 0),
    _onto_rows,
    None,
    kind="copy",
)


@export
def embedding(
    input: TensorLike,
    weight: TensorLike,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """weight[input], for indices of any shape. The row `padding_idx` gets no gradient.

    The rows that are read are first shortened to `max_norm`, in place. With `scale_grad_by_freq`
    a row's gradient is the mean over its uses. The gradient is dense, whatever `sparse` says.
    """
    (table,) = same_dtype("embedding", weight)
    if table.ndim != 2:
        raise ValueError(f"embedding: got a weight of shape {table.shape}, expected (count, size)")
    indices = integers("embedding", "indices", input)
    check_range("embedding", "index", indices.array, 0, len(table))
    if type(indices.array) is not type(table.array):
        table, indices = colocated(
            "embedding", table, indices if is_tensor(input) else indices.array
        )
    if max_norm is not None:
        _shorten(table.detach(), indices, max_norm, norm_type)
    skipped = padding_row("embedding", padding_idx, len(table))
    rows: Tensor = apply(EMBEDDING, table, indices, padding_idx=skipped)
    if not scale_grad_by_freq:
        return rows
    uses = indices.flatten().bincount()[indices]
    return rows.detach() + (rows - rows.detach()) / uses[..., None]


def _shorten(table: Tensor, indices: Tensor, max_norm: float, p: float) -> None:
    rows = table[indices]
    lengths = rows.norm(p, -1, keepdim=True)
    if (lengths > max_norm).any():  # A needless edit would stop the backward pass of another use.
        table[indices] = (rows * (max_norm / (lengths + 1e-7))).where(lengths > max_norm, rows)


def padding_row(op: str, padding_idx: int | None, count: int) -> int | None:
    """`padding_idx` counted from the front."""
    if padding_idx is None:
        return None
    if not -count <= padding_idx < count:
        raise ValueError(f"{op}: got padding_idx={padding_idx}, expected {-count} to {count - 1}")
    return operator.index(padding_idx) % count
