"""Cross-entropy and the squared error. The loss and its gradient never leave the GPU."""

from collections.abc import Sequence

from nnlite_kernels import Array, Result
from nnlite_kernels.cuda import grids
from nnlite_kernels.cuda.columns import sum_parts
from nnlite_kernels.cuda.launcher import ByWidth, Module
from nnlite_kernels.cuda.layout import dense, dense_or_none, empty, memory_order

_cross_entropy = Module("cross_entropy.cu")
_squared_error = ByWidth("squared_error.cu")


def cross_entropy(
    logits: Array,
    labels: Array,
    weight: Array | None,
    *,
    ignore_index: int,
    label_smoothing: float,
    reduction: str,
) -> Result:
    (rows, classes), divisor = logits.shape, None
    inputs = dense(logits), dense(labels), dense_or_none(weight)
    options = rows, classes, ignore_index, label_smoothing
    loss = losses = empty(rows)
    shares, saved = empty(rows), empty(rows, 3)
    _cross_entropy.forward(grids.by_row(rows, classes), *inputs, losses, shares, saved, *options)
    if reduction != "none":
        loss, divisor = empty(), empty()
        mean = reduction == "mean"
        _cross_entropy.total(grids.blocks(1), losses, shares, loss, divisor, rows, mean)

    def backward(needs: Sequence[bool], grad: Array) -> list[Array | None]:
        dx, grid = empty(rows, classes), grids.tiles(rows, classes)
        _cross_entropy.backward(grid, *inputs, saved, dense(grad), divisor, dx, *options)
        return [dx, None, None]  # Class weights are never on the tape.

    return loss, backward


def mse_loss(x: Array, target: Array, *, reduction: str) -> Result | None:
    if reduction == "none":
        return None
    pack, unpack = memory_order(x)
    x, target, (kernels, count) = pack(x), pack(target), _squared_error(x.size)
    grid, scale = grids.line(count), 1 / x.size if reduction == "mean" else 1
    kernels.forward(grid, x, target, parts := empty(grid[0][0], 1), count, scale)

    def backward(needs: Sequence[bool], grad: Array) -> list[Array | None]:
        def gradient(sign: int) -> Array:
            kernels.backward(grid, x, target, grad, dx := empty(*x.shape), count, sign * scale)
            return unpack(dx)

        return [gradient(1) if needs[0] else None, gradient(-1) if needs[1] else None]

    return sum_parts(parts).reshape(()), backward
