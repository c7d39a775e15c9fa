"""Sparse matrices times dense ones, as graph nets need. `nnlite.sparse_coo_tensor` makes them."""

from collections.abc import Sequence
from typing import Any

from nnlite.ops.contractions import addmm
from nnlite.ops.operands import Dims, TensorLike, axis
from nnlite.ops.products import mm
from nnlite.ops.sparse import SparseTensor, sparse_coo_tensor

__all__ = ["FloatTensor", "SparseTensor", "addmm", "mm", "softmax", "sum"]


def FloatTensor(
    indices: TensorLike, values: TensorLike, size: Sequence[int] | None = None
) -> SparseTensor:
    """`sparse_coo_tensor` by its older name. As in PyTorch, the values keep their dtype."""
    return sparse_coo_tensor(indices, values, size)


def sum(input: SparseTensor, dim: Dims | None = None) -> Any:
    """The sum of all the values, or a sparse tensor of the sums along some axes."""
    return input.sum(dim)


def softmax(input: SparseTensor, dim: int) -> SparseTensor:
    """`softmax` over the listed values along an axis, as if the others were −∞."""
    indices, values = (x := input.coalesce()).indices(), x.values()
    others = indices.clone()
    others[axis("softmax", dim, x.ndim)] = 0
    distinct, groups = others.unique(dim=1, return_inverse=True)
    blank = values.new_zeros(distinct.shape[1])
    largest = blank.scatter_reduce(0, groups, values.detach(), "amax", include_self=False)
    powers = (values - largest[groups]).exp()
    return SparseTensor(indices, powers / blank.index_add(0, groups, powers)[groups], x.shape, True)
