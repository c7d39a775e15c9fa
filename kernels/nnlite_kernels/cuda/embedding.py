"""Embeddings. embedding.cu has the idea."""

from collections.abc import Sequence

import cupy
import numpy as np

from nnlite_kernels import Array, Result
from nnlite_kernels.cuda import grids
from nnlite_kernels.cuda.launcher import ByWidth
from nnlite_kernels.cuda.layout import dense, empty

#: Each owner searches all the positions before it, so long lists are taken this many at a time.
SEGMENT = 1 << 14

_kernels = ByWidth("embedding.cu")


def embedding(weight: Array, indices: Array, *, padding_idx: int | None) -> Result:
    (rows, length), indices, count = weight.shape, dense(indices), indices.size
    (kernels, columns), y = _kernels(length), empty(*indices.shape, length)
    kernels.look_up(grids.tiles(count, columns), dense(weight), indices, y, count, rows, columns)

    def backward(needs: Sequence[bool], grad: Array) -> list[Array | None]:
        table, owners = cupy.zeros((rows, length), np.float32), cupy.zeros(rows, np.uint64)
        grad, padding = dense(grad), -1 if padding_idx is None else padding_idx
        for start in range(0, count, SEGMENT):
            stop = min(start + SEGMENT, count)
            kernels.find_owners(grids.line(stop - start), indices, owners, start, stop, rows)
            blocks = grids.ceil_div(columns, grids.WARP), min(stop - start, grids.MAX_BLOCKS)
            where = start, stop, rows, columns, padding
            kernels.add_rows((blocks, grids.WARPS), grad, indices, owners, table, *where)
        return [table, None]

    return y, backward
