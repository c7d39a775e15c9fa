"""Softmax and log-softmax. Their axis is moved last, which is free for the channels of images."""

from collections.abc import Sequence

import numpy as np

from nnlite_kernels import Array, Result
from nnlite_kernels.cuda import grids
from nnlite_kernels.cuda.launcher import Module
from nnlite_kernels.cuda.layout import dense, empty

_kernels = Module("softmax.cu")


def softmax(x: Array, *, dim: int, logarithm: bool = False) -> Result | None:
    if x.ndim == 0:
        return None
    x = dense(np.moveaxis(x, dim, -1))
    shape = x.size // x.shape[-1], x.shape[-1]
    _kernels.forward(grids.by_row(*shape), x, y := empty(*x.shape), *shape, logarithm)

    def backward(needs: Sequence[bool], grad: Array) -> list[Array]:
        dx = gradient(y, dense(np.moveaxis(grad, dim, -1)), logarithm)
        return [np.moveaxis(dx, -1, dim)]

    return np.moveaxis(y, -1, dim), backward


def log_softmax(x: Array, *, dim: int) -> Result | None:
    return softmax(x, dim=dim, logarithm=True)


def gradient(y: Array, grad: Array, logarithm: bool = False) -> Array:
    """The gradient of the logits, from the dense result and its gradient."""
    shape = y.size // y.shape[-1], y.shape[-1]
    _kernels.backward(grids.by_row(*shape), y, grad, dx := empty(*y.shape), *shape, logarithm)
    return dx
