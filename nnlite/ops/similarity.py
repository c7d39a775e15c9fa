"""Comparing vectors: by angle, by distance, and by a learned bilinear form."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from nnlite.ops.arithmetic import where
from nnlite.ops.dense import linear
from nnlite.ops.exporting import export
from nnlite.ops.operands import (
    TensorLike,
    axis,
    broadcast_shape,
    promoted,
    same_dtype,
)
from nnlite.ops.precision import widened

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


def at_least(x: Tensor, least: float) -> Tensor:
    """max(x, least) with the gradient of x, as PyTorch guards a denominator."""
    return where(x < least, x - x.detach() + least, x)


@export
@widened
def cosine_similarity(x1: TensorLike, x2: TensorLike, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`. A length counts as at least `eps`."""
    op = "cosine_similarity"
    a, b = promoted(op, x1, x2, to_float=True)
    shape = broadcast_shape(op, a.shape, b.shape)
    dim = axis(op, dim, len(shape))
    a, b = (
        x / at_least(x.norm(2, dim, keepdim=True), eps) for x in (a.expand(shape), b.expand(shape))
    )
    return (a * b).sum(dim)


@export
@widened
def pairwise_distance(
    x1: TensorLike, x2: TensorLike, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The p-norm of x₁ − x₂ + eps, along the last axis."""
    a, b = promoted("pairwise_distance", x1, x2)
    broadcast_shape("pairwise_distance", a.shape, b.shape)
    return (a - b + float(eps)).norm(p, -1, keepdim=keepdim)


@export
@widened
def pdist(input: TensorLike, p: float = 2) -> Tensor:
    """The distances between all rows of a matrix: 0 and 1, 0 and 2, ..., 1 and 2, and so on."""
    x: Tensor = same_dtype("pdist", input)[0]
    if x.ndim != 2:
        raise ValueError(f"pdist: got shape {x.shape}, expected a matrix")
    first, second = np.triu_indices(len(x), 1)
    return (x.index_select(0, first) - x.index_select(0, second)).norm(p, 1)


@export
@widened
def bilinear(
    input1: TensorLike, input2: TensorLike, weight: TensorLike, bias: TensorLike | None = None
) -> Tensor:
    """x₁ᵀ·W·x₂ + b for each of the matrices W in an (out, in₁, in₂) weight."""
    a, b, w, shift = same_dtype("bilinear", input1, input2, weight, bias)
    if w.ndim != 3 or a.shape[:-1] != b.shape[:-1] or a.shape[-1:] + b.shape[-1:] != w.shape[1:]:
        raise ValueError(
            f"bilinear: got shapes {a.shape}, {b.shape} and {w.shape}, "
            "expected (..., in1), (..., in2) and (out, in1, in2)"
        )
    if shift is not None and shift.shape != w.shape[:1]:
        raise ValueError(f"bilinear: got a bias of shape {shift.shape}, expected {w.shape[:1]}")
    y: Tensor = (linear(b, w.flatten(0, 1)).unflatten(-1, w.shape[:2]) * a.unsqueeze(-2)).sum(-1)
    return y if shift is None else y + shift
