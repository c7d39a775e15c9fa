"""Ops that only move elements. Each is some threaded copies into one buffer from the pool."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnlite_kernels import AnyOp, Array, Result, Value, settings
from nnlite_kernels.cpu import halves
from nnlite_kernels.cpu.elementwise import Loop
from nnlite_kernels.cpu.layout import FLOAT32, copy_into, empty_in_order, is_large
from nnlite_kernels.cpu.runtime import empty, empty_like
from nnlite_kernels.expressions import MASK, trace
from nnlite_kernels.orders import Shape

_FROM_MASK = Loop(*trace(lambda mask: [mask.astype(FLOAT32)], [MASK]))
_KEPT = Loop(*trace(lambda mask, x: [np.where(mask, x, 0)], [MASK, FLOAT32]))


def contiguous(x: Array) -> Result | None:
    """A copy in C order, whose gradient goes back to the order of `x`."""
    if not is_large(x):
        return None
    shape, strides = x.shape, x.strides

    def backward(needs: Sequence[bool], grad: Array) -> list[Array]:
        model = np.lib.stride_tricks.as_strided(grad, shape, strides)  # It is never read.
        return [copy_into(empty_in_order(shape, model), grad)]

    return copy_into(empty(shape), x), backward


def clone(x: Array) -> Value | None:
    if is_large(x):
        return copy_into(empty_like(x), x), None
    if x.size < settings.LARGE or x.itemsize % 4 or not x.flags.c_contiguous:
        return None
    y = empty(x.shape, x.dtype)  # Indices, for instance, whose bits can travel as floats.
    copy_into(y.view(FLOAT32), x.view(FLOAT32))
    return y, None


def cast(x: Array, *, dtype: Any) -> Value | None:
    if "V" in (x.dtype.kind, dtype.kind) or np.float16 in (x.dtype, dtype):
        return halves.cast(x, dtype)
    if x.size < settings.LARGE or x.dtype != MASK or dtype != FLOAT32:
        return None
    return _FROM_MASK(x)[0], None


def flip(x: Array, *, dims: Shape) -> Value | None:
    return (copy_into(empty(x.shape), np.flip(x, dims)), None) if dims and is_large(x) else None


def embed(x: Array, *, index: Any, shape: Shape, fill: float) -> Value | None:
    if not is_large(x, math.prod(shape)):
        return None
    whole = copy_into(empty(shape), np.array(fill, FLOAT32))
    if (part := whole[index]).ndim:
        copy_into(part, x)
    else:
        whole[index] = x
    return whole, None


def cat(*parts: Array, lengths: Sequence[int], dim: int) -> Value | None:
    """The result keeps the layout that its parts share, or else is channels-last if one is."""
    first, total = parts[0], sum(lengths)
    if not is_large(first, first.size // (lengths[0] or 1) * total):
        return None
    shape = (*first.shape[:dim], total, *first.shape[dim + 1 :])
    models = {_order(x): x for x in parts} if len(parts) < 64 else {}
    model = first if len(models) == 1 else models.get((0, 2, 3, 1))
    whole = empty(shape) if model is None else empty_in_order(shape, model)
    if whole.size < 4 * len(parts) * settings.LARGE and not settings.forced:
        return np.concatenate(parts, dim, whole), None
    start, before = 0, (slice(None),) * dim
    for x, length in zip(parts, lengths, strict=True):
        copy_into(whole[(*before, slice(start, start + length))], x)
        start += length
    return whole, None


def _order(x: Array) -> Shape:
    axes = range(x.ndim)
    return tuple(axes if x.flags.c_contiguous else sorted(axes, key=lambda i: -abs(x.strides[i])))


def stack(*parts: Array, dim: int) -> Value | None:
    if not is_large(parts[0], parts[0].size * len(parts)) or not parts[0].ndim:
        return None
    whole = empty((*parts[0].shape[:dim], len(parts), *parts[0].shape[dim:]))
    for place, x in zip(np.moveaxis(whole, dim, 0), parts, strict=True):
        copy_into(place, x)
    return whole, None


def roll(x: Array, *, shifts: Shape, dims: Shape) -> Value | None:
    if not is_large(x) or not dims:
        return None
    for shift, dim in zip(shifts, dims, strict=True):
        y, cut = empty_like(x), -shift % x.shape[dim]
        source, target = x.swapaxes(0, dim), y.swapaxes(0, dim)
        copy_into(target[: len(source) - cut], source[cut:])
        copy_into(target[len(source) - cut :], source[:cut])
        x = y
    return x, None


def tril(x: Array, *, diagonal: int) -> Value | None:
    return _masked(x, np.tri(x.shape[-2], x.shape[-1], diagonal, MASK)) if is_large(x) else None


def triu(x: Array, *, diagonal: int) -> Value | None:
    return (
        _masked(x, ~np.tri(x.shape[-2], x.shape[-1], diagonal - 1, MASK)) if is_large(x) else None
    )


def _masked(x: Array, kept: Array) -> Value:
    _KEPT.into(y := empty(x.shape), kept, x)
    return y, None


OPS: dict[str, AnyOp] = {
    "cast": cast,
    "cat": cat,
    "clone": clone,
    "contiguous": contiguous,
    "embed": embed,
    "flip": flip,
    "roll": roll,
    "stack": stack,
    "tril": tril,
    "triu": triu,
}
