"""Dropout, in either memory order. dropout.cu has the idea."""

from nnlite_kernels import Array, Result
from nnlite_kernels.cuda import grids
from nnlite_kernels.cuda.launcher import ByWidth
from nnlite_kernels.cuda.layout import empty, is_channels_last, memory_order

_kernels = ByWidth("dropout.cu")


def dropout(x: Array, *, p: float, key: tuple[int, int]) -> Result:
    return drop(x, p, key), lambda needs, grad: [drop(grad, p, key, like=x)]


def drop(x: Array, p: float, key: tuple[int, int], like: Array | None = None) -> Array:
    """x times its mask, in the memory order of `like`."""
    like = x if like is None else like
    images, pixels = (len(x), x.shape[2] * x.shape[3]) if is_channels_last(like) else (1, 1)
    pack, unpack = memory_order(like)
    x, (kernels, columns) = pack(x), _kernels(x.size // (images * pixels))
    grid, y = grids.tiles(images * pixels, columns), empty(*x.shape)
    kernels.dropout(grid, x, y, images, pixels, columns, *key, int(p * 2**32), 1 / (1 - p))
    return unpack(y)
