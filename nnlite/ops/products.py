"""Matrix products, and the dense layer."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nnlite.ops.fusion import fused
from nnlite.ops.operands import TensorLike, alike, promoted
from nnlite.ops.recording import quiet, record

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


@fused
@quiet
def _matmul(a: Tensor, b: Tensor) -> Tensor:
    return record("matmul", a.array @ b.array, (a, lambda g: g @ b.mT), (b, lambda g: a.mT @ g))


def matmul(input: TensorLike, other: TensorLike) -> Tensor:
    """x @ other. Axes before the last two broadcast, and a vector acts as a row or a column."""
    a, b = alike("matmul", input, other, kinds="fiu")
    if a.ndim == 0 or b.ndim == 0 or a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise ValueError(
            f"matmul: got shapes {a.shape} and {b.shape}, expected (..., m, k) and (..., k, n)"
        )
    if a.ndim == 1:
        return matmul(a.unsqueeze(0), b).squeeze(-1 if b.ndim == 1 else -2)
    if b.ndim == 1:
        return matmul(a, b.unsqueeze(1)).squeeze(-1)
    if a.ndim > 2 and b.ndim == 2:
        # One tall product, so that b's gradient needs no copy for each matrix of the batch.
        return _matmul(a.flatten(0, -2), b).reshape(*a.shape[:-1], b.shape[1])
    batch_sizes = zip(reversed(a.shape[:-2]), reversed(b.shape[:-2]), strict=False)
    if any(m != n and 1 not in (m, n) for m, n in batch_sizes):
        raise ValueError(
            f"matmul: got shapes {a.shape} and {b.shape}, expected batch axes that broadcast"
        )
    return _matmul(a, b)


def mm(input: TensorLike, mat2: TensorLike) -> Tensor:
    """The product of two matrices."""
    return matmul(*_with_axes("mm", 2, input, mat2))


def bmm(input: TensorLike, mat2: TensorLike) -> Tensor:
    """The products of two equally long batches of matrices."""
    return matmul(*_with_axes("bmm", 3, input, mat2))


def dot(input: TensorLike, other: TensorLike) -> Tensor:
    """The inner product of two vectors."""
    return matmul(*_with_axes("dot", 1, input, other))


def outer(input: TensorLike, vec2: TensorLike) -> Tensor:
    """The matrix of all products of an element of x with one of `vec2`."""
    a, b = promoted("outer", input, vec2)
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError(f"outer: got shapes {a.shape} and {b.shape}, expected two vectors")
    return a[:, None] * b


def _with_axes(op: str, count: int, x: TensorLike, other: TensorLike) -> tuple[Tensor, Tensor]:
    a, b = alike(op, x, other, kinds="fiu")
    if (
        not a.ndim == b.ndim == count
        or a.shape[:-2] != b.shape[:-2]
        or a.shape[-1] != b.shape[max(count - 2, 0)]
    ):
        expected = ["(k,) and (k,)", "(m, k) and (k, n)", "(b, m, k) and (b, k, n)"][count - 1]
        raise ValueError(f"{op}: got shapes {a.shape} and {b.shape}, expected {expected}")
    return a, b


@fused
def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    y = x @ weight.T
    return y if bias is None else y + bias


def linear(input: TensorLike, weight: TensorLike, bias: TensorLike | None = None) -> Tensor:
    """input @ weightᵀ + bias, for a weight of shape (out, in)."""
    x, w, b = alike("linear", input, weight, bias)
    shape = w.array.shape
    if len(shape) != 2 or x.array.shape[-1:] != shape[1:]:
        raise ValueError(
            f"linear: got an input of shape {x.shape} and a weight of shape {shape}, "
            "expected (..., in) and (out, in)"
        )
    if b is not None and b.array.shape != shape[:1]:
        raise ValueError(f"linear: got a bias of shape {b.shape}, expected {shape[:1]}")
    return _linear(x, w, b)
