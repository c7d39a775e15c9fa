"""Sparse matrices times dense ones, as graph nets need. `nnlite.sparse_coo_tensor` makes them."""

from collections.abc import Sequence
from typing import Any

from nnlite.ops.operands import Dims, TensorLike
from nnlite.ops.products import mm
from nnlite.ops.sparse import SparseTensor, sparse_coo_tensor

__all__ = ["FloatTensor", "SparseTensor", "mm", "sum"]


def FloatTensor(
    indices: TensorLike, values: TensorLike, size: Sequence[int] | None = None
) -> SparseTensor:
    """`sparse_coo_tensor` by its older name. As in PyTorch, the values keep their dtype."""
    return sparse_coo_tensor(indices, values, size)


def sum(input: SparseTensor, dim: Dims | None = None) -> Any:
    """The sum of all the values, or a sparse tensor of the sums along some axes."""
    return input.sum(dim)
