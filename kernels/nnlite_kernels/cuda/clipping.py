"""Gradient clipping."""

from collections.abc import Sequence
from typing import NoReturn

from nnlite_kernels import Array, Result
from nnlite_kernels.cuda import grids
from nnlite_kernels.cuda.launcher import Module
from nnlite_kernels.cuda.layout import dense, empty
from nnlite_kernels.cuda.tables import tables
from nnlite_kernels.cuda.updates import can_edit

_kernels = Module("clipping.cu")


def norms(*arrays: Array, order: float) -> Result | None:
    if order != 2:
        return None
    entries = [[x if x.flags.c_contiguous else dense(x)] for x in arrays]
    batches = list(tables(entries))
    count, offset = sum(table.chunks for table in batches), 0
    parts, each, total = empty(count), empty(len(arrays)), empty()
    for table in batches:
        _kernels.chunk_norms(table.grid, table.fields, parts, offset)
        grid = grids.blocks(table.fields["count"] + (table is batches[-1]))
        _kernels.tensor_norms(grid, table.fields, parts, offset, each, table.first, total, count)
        offset += table.chunks
    return (each, total), _no_backward


def clip_norm(grads: list[Array], *, norm: Array, limit: float, eps: float) -> bool:
    if not can_edit(grads):
        return False
    norm = dense(norm)
    for table in tables([[grad] for grad in grads]):
        _kernels.shrink(table.grid, table.fields, norm, norm.ndim, table.first, limit, eps)
    return True


def clip_value(grads: list[Array], *, limit: float) -> bool:
    if not can_edit(grads):
        return False
    for table in tables([[grad] for grad in grads]):
        _kernels.clamp(table.grid, table.fields, limit)
    return True


def _no_backward(needs: Sequence[bool], *grads: Array) -> NoReturn:
    raise NotImplementedError("norms: it runs only under no_grad, and has no gradient")
