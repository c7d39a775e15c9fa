"""Dropout of whole channels."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nnlite.ops.dropout import check_probability, dropout
from nnlite.ops.exporting import export
from nnlite.ops.operands import TensorLike, read

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


@export
def dropout2d(
    input: TensorLike, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Dropout of whole channels of (N, C, H, W) images."""
    check_probability("dropout2d", p)
    x = read("dropout2d", input)
    if x.ndim not in (3, 4):
        raise ValueError(f"dropout2d: got shape {x.shape}, expected (N, C, H, W) or (N, C, L)")
    if not training or p == 0:
        return x
    kept = dropout(x.new_ones(x.shape[:2] + (1,) * (x.ndim - 2)), p)
    return x.mul_(kept) if inplace else x * kept
