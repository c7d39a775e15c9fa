"""Matrix products and the dense layer. Transposes cost nothing: cuBLAS reads them in place."""

from collections.abc import Sequence

from nnlite_kernels import Array, Result
from nnlite_kernels.cuda.blas import product
from nnlite_kernels.cuda.columns import add_bias, sum_columns
from nnlite_kernels.cuda.layout import dense


def linear(x: Array, weight: Array, bias: Array | None) -> Result:
    outputs, inputs = weight.shape
    rows = x if x.ndim == 2 else dense(x).reshape(-1, inputs)
    y = add_bias(product(rows, weight.T), bias)

    def backward(needs: Sequence[bool], grad: Array) -> list[Array | None]:
        grad = dense(grad).reshape(-1, outputs)
        return [
            product(grad, weight).reshape(x.shape) if needs[0] else None,
            product(grad.T, rows) if needs[1] else None,
            sum_columns(grad) if needs[2] else None,
        ]

    return y.reshape(*x.shape[:-1], outputs), backward


def matmul(a: Array, b: Array) -> Result | None:
    if a.shape[:-2] != b.shape[:-2]:
        return None
    left, right = batch(a), batch(b)

    def backward(needs: Sequence[bool], grad: Array) -> list[Array | None]:
        grad = batch(grad)
        return [
            product(grad, right.mT).reshape(a.shape) if needs[0] else None,
            product(left.mT, grad).reshape(b.shape) if needs[1] else None,
        ]

    return product(left, right).reshape(*a.shape[:-1], b.shape[-1]), backward


def batch(matrices: Array) -> Array:
    """With at most one axis before the matrices' own."""
    return matrices if matrices.ndim <= 3 else matrices.reshape(-1, *matrices.shape[-2:])
