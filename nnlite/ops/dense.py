"""The dense layer, and the ReLU that follows it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from nnlite.core.apply import apply
from nnlite.core.op import Op
from nnlite.core.primitives import ADD, MATMUL, SUM, WHERE
from nnlite.ops.exporting import export
from nnlite.ops.in_place import edited
from nnlite.ops.operands import Operand, TensorLike, read, same_dtype

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


def _rows(x: Any) -> Any:
    """A matrix with a row for each sample, however many axes the batch has."""
    return x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _linear(x: Any, weight: Any, bias: Any) -> Any:
    y = MATMUL(_rows(x), weight.T)
    y = y if bias is None else y + bias
    return y if x.ndim == 2 else y.reshape(*x.shape[:-1], len(weight))


# The weight and the bias serve every sample, so their gradients are sums over the rows.
LINEAR = Op(
    "linear",
    _linear,
    lambda g, weight: _linear(g, weight.T, None),
    lambda g, x: MATMUL(_rows(g).T, _rows(x)),
    lambda g: SUM(_rows(g), dims=(0,), keepdim=False),
    kind="product",
)


@export
def linear(input: TensorLike, weight: TensorLike, bias: TensorLike | None = None) -> Tensor:
    """input @ weightᵀ + bias, for a weight of shape (out, in)."""
    x, w, b = same_dtype("linear", input, weight, bias)
    shape = w.array.shape
    if len(shape) != 2 or x.array.shape[-1:] != shape[1:]:
        raise ValueError(
            f"linear: got an input of shape {x.shape} and a weight of shape {shape}, "
            "expected (..., in) and (out, in)"
        )
    if b is not None and b.array.shape != shape[:1]:
        if b.array.shape[-1:] == shape[:1] or b.array.size == 1:  # Such as (1, out).
            return apply(ADD, apply(LINEAR, x, w, None), b)
        raise ValueError(f"linear: got a bias of shape {b.shape}, expected {shape[:1]}")
    return apply(LINEAR, x, w, b)


RELU = Op("relu", lambda x: np.maximum(x, 0), lambda g, result: WHERE(result <= 0, 0, g))


@export
def relu(input: Operand, inplace: bool = False) -> Tensor:
    """max(x, 0). Its gradient at 0 is 0."""
    return edited("relu_", relu, input) if inplace else apply(RELU, read("relu", input))
