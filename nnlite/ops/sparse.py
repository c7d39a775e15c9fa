"""Sparse tensors, for graphs: a list of positions, and a dense tensor of the values at them.

Gradients flow through those values. Every cost but `to_dense`'s follows their number.
"""

from __future__ import annotations

import builtins
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nnlite.core import dtypes
from nnlite.core.apply import apply
from nnlite.core.device import DeviceLike
from nnlite.core.dtypes import DType
from nnlite.core.memory_formats import layout as Layout, sparse_coo
from nnlite.core.numerics import module_of
from nnlite.core.op import Op
from nnlite.core.primitives import (
    SUM,
)
from nnlite.core.value_checks import check_range
from nnlite.ops.creation import arange, as_tensor, shape_from
from nnlite.ops.exporting import export
from nnlite.ops.indexing import PUT, TAKE
from nnlite.ops.joining import cat, stack
from nnlite.ops.operands import (
    Dims,
    Operand,
    Shape,
    Size,
    TensorLike,
    axes,
    axis,
    read,
    same_dtype,
)
from nnlite.ops.searching import searchsorted

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


def _product(values: Any, rows: Any, columns: Any, dense: Any, *, shape: Shape) -> Any:
    if module_of(dense) is not np:
        terms = values[:, None] * dense[columns]
        return PUT(terms, rows, dims=(0,), shape=(shape[0], dense.shape[1]))
    from scipy.sparse import coo_matrix

    return coo_matrix((values, (rows, columns)), shape) @ dense


SPARSE_PRODUCT: Op = Op(
    "sparse_product",
    _product,
    lambda g, rows, columns, dense: SUM(
        TAKE(g, rows, dims=(0,)) * TAKE(dense, columns, dims=(0,)), dims=(1,), keepdim=False
    ),
    None,
    None,
    lambda g, values, rows, columns, shape: SPARSE_PRODUCT(
        values, columns, rows, g, shape=shape[::-1]
    ),
    kind="product",
)


class SparseTensor:
    """Zeros, but for some values at listed positions. Values at one position add up.

    Make one with `sparse_coo_tensor` or `to_sparse`. It multiplies matrices and numbers, and
    adds to its like. For anything else, take `to_dense()`.
    """

    is_sparse = True
    layout: Layout = sparse_coo

    def __init__(
        self, indices: Tensor, values: Tensor, shape: Shape, coalesced: bool = False
    ) -> None:
        self._positions, self._entries, self._coalesced = indices, values, coalesced
        self.shape, self.ndim = Size(shape), len(shape)
        self.dtype, self.device, self.is_cuda = values.dtype, values.device, values.is_cuda

    def _with(self, values: Tensor) -> SparseTensor:
        return SparseTensor(self._positions.to(values.device), values, self.shape, self._coalesced)

    def size(self, dim: builtins.int | None = None) -> Any:
        return self.shape if dim is None else self.shape[axis("size", dim, self.ndim)]

    def dim(self) -> builtins.int:
        return self.ndim

    def __len__(self) -> builtins.int:
        return builtins.int(self.shape[0])

    def _nnz(self) -> builtins.int:
        return len(self._entries)

    def _indices(self) -> Tensor:
        return self._positions

    def _values(self) -> Tensor:
        return self._entries.detach()

    def indices(self) -> Tensor:
        """A column for each position, in row-major order."""
        return self.coalesce()._positions

    def values(self) -> Tensor:
        """The value at each of `indices()`."""
        return self.coalesce()._entries

    def is_coalesced(self) -> bool:
        return self._coalesced

    def coalesce(self) -> SparseTensor:
        """The same tensor, with each position listed once, and in order."""
        if self._coalesced:
            return self
        order, positions = arange(self._nnz(), device=self.device), self._positions
        for dim in reversed(range(self.ndim)):
            order = order[positions[dim, order].argsort(stable=True)]
        distinct, runs = positions[:, order].unique_consecutive(return_inverse=True, dim=1)
        totals = self._entries.new_zeros(distinct.shape[1]).index_add(0, runs, self._entries[order])
        return SparseTensor(distinct, totals, self.shape, coalesced=True)

    def to_dense(self) -> Tensor:
        """The same values, with the zeros stored too."""
        return apply(
            PUT, self._entries, *self._positions, dims=tuple(range(self.ndim)), shape=self.shape
        )

    def to_sparse(self) -> SparseTensor:
        return self

    @property
    def requires_grad(self) -> bool:
        return self._entries.requires_grad

    def requires_grad_(self, requires_grad: bool = True) -> SparseTensor:
        if requires_grad and not self.requires_grad:  # A position has one gradient.
            vars(self).update(vars(self.coalesce().clone()))
        self._entries.requires_grad_(requires_grad)
        return self

    @property
    def grad(self) -> SparseTensor | None:
        """The gradient at the listed positions."""
        return None if self._entries.grad is None else self._with(self._entries.grad)

    def detach(self) -> SparseTensor:
        return self._with(self._entries.detach())

    def clone(self) -> SparseTensor:
        return self._with(self._entries.clone())

    def to(self, *targets: Any, **options: Any) -> SparseTensor:
        return self._with(self._entries.to(*targets, **options))

    def cpu(self) -> SparseTensor:
        return self.to("cpu")

    def cuda(self) -> SparseTensor:
        return self.to("cuda")

    def float(self) -> SparseTensor:
        return self.to(dtypes.float32)

    def double(self) -> SparseTensor:
        return self.to(dtypes.float64)

    def transpose(self, dim0: builtins.int, dim1: builtins.int) -> SparseTensor:
        order = list(range(self.ndim))
        i, j = axis("transpose", dim0, self.ndim), axis("transpose", dim1, self.ndim)
        order[i], order[j] = j, i
        return SparseTensor(
            self._positions[order], self._entries, tuple(self.shape[k] for k in order)
        )

    def t(self) -> SparseTensor:
        return self.transpose(0, -1)

    T = property(t)

    def sum(self, dim: Dims | None = None) -> Any:
        """The sum of all the values, or a sparse tensor of the sums along some axes."""
        summed = range(self.ndim) if dim is None else axes("sum", dim, self.ndim)
        if not (kept := [i for i in range(self.ndim) if i not in summed]):
            return self._entries.sum()
        return SparseTensor(
            self._positions[kept], self._entries, tuple(self.shape[i] for i in kept)
        ).coalesce()

    def __mul__(self, other: Operand) -> SparseTensor:
        if (factors := read("mul", other)).ndim:
            other = factors.expand(self.shape)[tuple(self._positions)]
        return self._with(self._entries * other)

    __rmul__ = __mul__

    def __truediv__(self, other: builtins.float) -> SparseTensor:
        return self * (1 / other)

    def __neg__(self) -> SparseTensor:
        return self._with(-self._entries)

    def __add__(self, other: SparseTensor) -> SparseTensor:
        if not isinstance(other, SparseTensor) or other.shape != self.shape:
            raise TypeError(
                f"add: got {type(other).__name__} of shape {getattr(other, 'shape', ())}, "
                f"expected a sparse tensor of shape {self.shape}. Take to_dense() first"
            )
        positions = cat([self._positions, other._positions], 1)
        return SparseTensor(positions, cat([self._entries, other._entries]), self.shape)

    def __sub__(self, other: SparseTensor) -> SparseTensor:
        return self + -other

    def _times_sparse(self, other: SparseTensor) -> SparseTensor:
        """Each value meets those in the row of `other` that its column names."""
        if self.ndim != 2 or other.shape[:-1] != self.shape[1:]:
            raise ValueError(
                f"matmul: got shapes {self.shape} and {other.shape}, expected (m, k) and (k, n)"
            )
        (rows, inner), (their_rows, columns) = (
            self._positions,
            (right := other.coalesce())._positions,
        )
        starts = searchsorted(their_rows, inner)
        counts = searchsorted(their_rows, inner, right=True) - starts
        ours = counts.repeat_interleave()
        theirs = arange(len(ours), device=self.device) + (starts + counts - counts.cumsum(0))[ours]
        positions, values = (
            stack([rows[ours], columns[theirs]]),
            self._entries[ours] * right._entries[theirs],
        )
        return SparseTensor(positions, values, (len(self), other.shape[1])).coalesce()

    def matmul(self, other: TensorLike | SparseTensor) -> Any:
        """This matrix times a dense vector, matrix or batch of matrices, or a sparse matrix."""
        if isinstance(other, SparseTensor):
            return self._times_sparse(other)
        values, dense = same_dtype("matmul", self._entries, other, kinds="fiu")
        inner = max(dense.ndim - 2, 0)
        if self.ndim != 2 or dense.shape[inner:][:1] != self.shape[1:]:
            raise ValueError(
                f"matmul: got shapes {self.shape} and {dense.shape}, "
                "expected (m, k) and (..., k, n)"
            )
        moved = dense.movedim(inner, 0)
        rest = moved.shape[1:]
        flat = moved.reshape(len(moved), math.prod(rest))
        result = apply(SPARSE_PRODUCT, values, *self._positions, flat, shape=self.shape)
        return result if dense.ndim == 2 else result.view(len(self), *rest).movedim(0, inner)

    __matmul__ = mm = mv = matmul

    def __rmatmul__(self, other: TensorLike) -> Any:
        dense = read("matmul", other)
        return self.t() @ dense if dense.ndim < 2 else (self.t() @ dense.mT).mT

    def __repr__(self) -> str:
        return (
            f"tensor(indices={self._positions},\n       values={self._values()},\n"
            f"       size={tuple(self.shape)}, nnz={self._nnz()}, layout=sparse_coo)"
        )


@export
def sparse_coo_tensor(
    indices: Any,
    values: Any,
    size: Sequence[int] | None = None,
    *,
    dtype: DType | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
) -> SparseTensor:
    """A sparse tensor from a column of indices for each value. `size` defaults to just enough."""
    op = "sparse_coo_tensor"
    entries = as_tensor(values, dtype, device)
    positions = as_tensor(indices, dtypes.int64, entries.device).clone()
    if (
        positions.ndim != 2
        or entries.shape != positions.shape[1:]
        or (size is not None and len(size) != len(positions))
    ):
        raise ValueError(
            f"{op}: got indices of shape {positions.shape} and values of shape {entries.shape}, "
            "expected (axes, count) and (count,)"
        )
    if size is None:
        size = (positions.amax(1) + 1).tolist() if len(entries) else [0] * len(positions)
    shape = shape_from(op, [size])
    for row, length in zip(positions, shape, strict=True):
        check_range(op, "index", row.array, 0, length)
    result = SparseTensor(positions, entries, shape, bool(is_coalesced))
    return result.requires_grad_() if requires_grad else result


def to_sparse(input: TensorLike) -> SparseTensor:
    """The non-zero elements, as a sparse tensor."""
    x = read("to_sparse", input)
    if x.ndim == 0:
        raise ValueError("to_sparse: got shape (), expected at least 1 axis")
    found = x.nonzero(as_tuple=True)
    return SparseTensor(stack(found), x[found], x.shape, coalesced=True)
