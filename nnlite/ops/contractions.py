"""Products beyond `matmul`: with a term added, over several axes, and Kronecker's."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nnlite.core import dtypes
from nnlite.core.apply import apply
from nnlite.core.op import Op
from nnlite.core.primitives import (
    MATMUL,
)
from nnlite.ops.exporting import export
from nnlite.ops.operands import (
    TensorLike,
    axes,
    axis,
    broadcast_shape,
    colocated,
    is_tensor,
    promoted,
    read,
    same_dtype,
    tensor_pair,
)
from nnlite.ops.precision import autocast_as, widened
from nnlite.ops.products import bmm, matmul, mm, outer
from nnlite.ops.spellings import factors_by_position

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


def _added(op: str, input: TensorLike, product: Tensor, beta: float, alpha: float) -> Tensor:
    x, product = promoted(op, input, product)
    if broadcast_shape(op, x.shape, product.shape) != product.shape:
        raise ValueError(
            f"{op}: got shape {x.shape}, expected one that stretches to {product.shape}"
        )
    if x.dtype.kind not in "fV":
        beta, alpha = x.dtype.type(beta).item(), x.dtype.type(alpha).item()
    if beta == 0:  # x may then hold anything, even NaN.
        x = x.masked_fill(x.new_ones((), dtype=dtypes.bool_), 0)
    return (product if alpha == 1 else product * alpha).add(x, alpha=beta)


@export
@factors_by_position("beta", "alpha")
@widened
def addmm(
    input: TensorLike, mat1: TensorLike, mat2: TensorLike, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    """beta·x + alpha·mm(mat1, mat2)."""
    return _added("addmm", input, mm(mat1, mat2), beta, alpha)


@export
@factors_by_position("beta", "alpha")
@widened
def addmv(
    input: TensorLike, mat: TensorLike, vec: TensorLike, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    """beta·x + alpha·mv(mat, vec)."""
    return _added("addmv", input, mv(mat, vec), beta, alpha)


@export
@factors_by_position("beta", "alpha")
@widened
def addr(
    input: TensorLike, vec1: TensorLike, vec2: TensorLike, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    """beta·x + alpha·outer(vec1, vec2)."""
    return _added("addr", input, outer(vec1, vec2), beta, alpha)


@export
@factors_by_position("beta", "alpha")
@widened
def baddbmm(
    input: TensorLike, batch1: TensorLike, batch2: TensorLike, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    """beta·x + alpha·bmm(batch1, batch2)."""
    return _added("baddbmm", input, bmm(batch1, batch2), beta, alpha)


@export
@factors_by_position("beta", "alpha")
@widened
def addbmm(
    input: TensorLike, batch1: TensorLike, batch2: TensorLike, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    """`baddbmm`, with the products summed over the batch."""
    products = bmm(batch1, batch2)
    return _added("addbmm", input, products.sum(0, dtype=products.dtype), beta, alpha)


@export
@autocast_as("mv")
def mv(input: TensorLike, vec: TensorLike) -> Tensor:
    """A matrix times a vector."""
    a, b = read("mv", input), read("mv", vec)
    if a.ndim != 2 or b.shape != a.shape[1:]:
        raise ValueError(f"mv: got shapes {a.shape} and {b.shape}, expected (m, k) and (k,)")
    return matmul(input, vec)


@export
def tensordot(a: TensorLike, b: TensorLike, dims: int | Sequence[Sequence[int]] = 2) -> Tensor:
    """The sum of products over a's last and b's first `dims` axes, or over two lists of axes."""
    x, y = same_dtype("tensordot", a, b, kinds="fiu")
    given: Any = dims.tolist() if is_tensor(dims) else dims
    if not isinstance(given, Sequence):
        if not 0 <= given <= min(x.ndim, y.ndim):
            raise ValueError(f"tensordot: got dims={dims}, expected 0 to {min(x.ndim, y.ndim)}")
        given = range(-given, 0), range(given)
    left, right = axes("tensordot", given[0], x.ndim), axes("tensordot", given[1], y.ndim)
    pairs = [(x.shape[i], y.shape[j]) for i, j in zip(left, right, strict=False)]
    if len(left) != len(right) or any(m != n and 1 not in (m, n) for m, n in pairs):
        raise ValueError(
            f"tensordot: got shapes {x.shape} and {y.shape}, expected equal sizes along {dims}"
        )
    summed, count = [n if m == 1 else m for m, n in pairs], len(pairs)
    x, y = x.movedim(left, range(-count, 0)), y.movedim(right, range(count))
    rows, columns, k = x.shape[: x.ndim - count], y.shape[count:], math.prod(summed)
    x = x.expand(*rows, *summed).reshape(math.prod(rows), k)
    y = y.expand(*summed, *columns).reshape(k, math.prod(columns))
    return apply(MATMUL, x, y).view((*rows, *columns))


@export
def inner(input: TensorLike, other: TensorLike) -> Tensor:
    """The inner product of each vector along x's last axis with each along that of `other`."""
    a, b = promoted("inner", input, other)
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"inner: got shapes {a.shape} and {b.shape}, expected one last size")
    return tensordot(a, b, ([-1], [-1]))


@export
def kron(input: TensorLike, other: TensorLike) -> Tensor:
    """Kronecker's product: a copy of `other` for each element of x, scaled by it."""
    a, b = colocated("kron", input, other)
    pairs = list(itertools.zip_longest(a.shape[::-1], b.shape[::-1], fillvalue=1))[::-1]
    a = a.reshape([size for m, _ in pairs for size in (m, 1)])
    b = b.reshape([size for _, n in pairs for size in (1, n)])
    return (a * b).reshape([m * n for m, n in pairs])


def _cross(a: Any, b: Any, *, dim: int) -> Any:
    x, y = np.moveaxis(a, dim, 0), np.moveaxis(b, dim, 0)
    return np.stack([x[i - 2] * y[i - 1] - x[i - 1] * y[i - 2] for i in range(3)], dim)


CROSS: Op = Op(
    "cross",
    _cross,
    lambda g, b, dim: CROSS(b, g, dim=dim),
    lambda g, a, dim: CROSS(g, a, dim=dim),
    kind="along_dim",
)


@export
def cross(input: TensorLike, other: TensorLike, dim: int | None = None) -> Tensor:
    """The cross products of the vectors along `dim`, or along the first axis of size 3."""
    a, b = tensor_pair("cross", input, other)
    dim = axis("cross", (a.shape.index(3) if 3 in a.shape else 0) if dim is None else dim, a.ndim)
    if not a.ndim or a.ndim != b.ndim or not a.shape[dim] == b.shape[dim] == 3:
        raise ValueError(f"cross: got shapes {a.shape} and {b.shape}, expected size 3 along a dim")
    return apply(CROSS, a, b, dim=dim)


@export
def trace(input: TensorLike) -> Tensor:
    """The sum of a matrix's diagonal."""
    x = read("trace", input)
    if x.ndim != 2:
        raise ValueError(f"trace: got shape {x.shape}, expected a matrix")
    return x.diagonal().sum()
