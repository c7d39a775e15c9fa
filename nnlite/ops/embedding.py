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
def embedding(input: TensorLike, weight: TensorLike, padding_idx: int | None = None) -> Tensor:
    """weight[input], for indices of any shape. The row `padding_idx` gets no gradient."""
    (table,) = same_dtype("embedding", weight)
    if table.ndim != 2:
        raise ValueError(f"embedding: got a weight of shape {table.shape}, expected (count, size)")
    indices = integers("embedding", "indices", input)
    check_range("embedding", "index", indices.array, 0, len(table))
    if type(indices.array) is not type(table.array):
        table, indices = colocated(
            "embedding", table, indices if is_tensor(input) else indices.array
        )
    return apply(
        EMBEDDING, table, indices, padding_idx=padding_row("embedding", padding_idx, len(table))
    )


def padding_row(op: str, padding_idx: int | None, count: int) -> int | None:
    """`padding_idx` counted from the front."""
    if padding_idx is None:
        return None
    if not -count <= padding_idx < count:
        raise ValueError(f"{op}: got padding_idx={padding_idx}, expected {-count} to {count - 1}")
    return operator.index(padding_idx) % count
