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
        grad, dx = dense(np.moveaxis(grad, dim, -1)), empty(*y.shape)
        _kernels.backward(grids.by_row(*shape), y, grad, dx, *shape, logarithm)
        return [np.moveaxis(dx, -1, dim)]

    return np.moveaxis(y, -1, dim), backward


def log_softmax(x: Array, *, dim: int) -> Result | None:
    return softmax(x, dim=dim, logarithm=True)
