"""The ONNX nodes for ops that move, pick and reduce. A rule has the signature of the op's value.

A rule uses the sizes of this run as plain numbers, and `sizes.py` finds later which are dynamic.
For that they must go into a node's inputs: its attributes cannot be computed.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnlite.core.numerics import Function
from nnlite.core.primitives import Shape
from nnlite.onnx.graph import Graph, Value, constant

RULES: dict[str, Callable[..., Any]] = {}
_END = 2**63 - 1


def rule(*names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


# Copies and views.


@rule("alias", "clone", "contiguous", "transfer")
def _same(g: Graph, x: Value, **_: Any) -> Value:
    return x


@rule("full")
def _full(g: Graph, value: Any, *, shape: Shape, dtype: Any, **_: Any) -> Value:
    return g.add("Expand", g.cast(value, dtype), shape)


@rule("expand")
def _expand(g: Graph, x: Value, *, shape: Shape) -> Value:
    # ONNX Runtime takes an Expand from 1 to 0 for one that does nothing, and drops it.
    cuts = [(0, 0, dim) for dim in range(-x.ndim, 0) if (x.shape[dim], shape[dim]) == (1, 0)]
    return g.add("Expand", g.add("Slice", x, *zip(*cuts, strict=True)) if cuts else x, shape)


@rule("transpose")
def _transpose(g: Graph, x: Value, *, dims: Shape) -> Value:
    order = list(range(x.ndim))
    order[dims[0]], order[dims[1]] = order[dims[1]], order[dims[0]]
    return g.add("Transpose", x, perm=order)


def _spelled_out(index: Sequence[Any], ndim: int) -> list[Any]:
    """The index with an item for each axis, in place of `...`."""
    used = sum(item is not None and item is not ... for item in index)
    at = index.index(...) if ... in index else len(index)
    return [*index[:at], *[slice(None)] * (ndim - used), *index[at + 1 :]]


@rule("slice")
def _slice(g: Graph, x: Value, *, index: Sequence[Any]) -> Value:
    """Cut, then drop the axes that integers pick from, then add those that None asks for."""
    items = _spelled_out(index, x.ndim)
    old = [item for item in items if item is not None]
    cuts = []
    for dim, item in enumerate(old):
        if isinstance(item, slice) and item != slice(None):
            step = item.step or 1
            first, last = (0, _END) if step > 0 else (-1, -_END)
            start = first if item.start is None else item.start
            stop = last if item.stop is None else item.stop
            if step < 0 and start < -x.shape[dim]:  # ONNX would start at 0, and not before it.
                start = stop = 0
            cuts.append((start, stop, dim, step))
    y = g.add("Slice", x, *zip(*cuts, strict=True)) if cuts else x
    for dim, item in reversed(list(enumerate(old))):
        if not isinstance(item, slice):
            y = g.add("Gather", y, constant(item, np.int64), axis=dim)
    kept = [item for item in items if item is None or isinstance(item, slice)]
    new = [dim for dim, item in enumerate(kept) if item is None]
    return g.add("Unsqueeze", y, axes=new) if new else y


@rule("split")
def _split(g: Graph, x: Value, *, lengths: Sequence[int], dim: int) -> list[Value]:
    return g.add_several("Split", len(lengths), x, split=list(lengths), axis=dim)


@rule("unbind")
def _unbind(g: Graph, x: Value, *, dim: int) -> list[Value]:
    return [g.add("Gather", x, constant(i, np.int64), axis=dim) for i in range(x.shape[dim])]


@rule("stack")
def _stack(g: Graph, *parts: Value, dim: int) -> Value:
    return g.add("Concat", *[g.add("Unsqueeze", x, axes=[dim]) for x in parts], axis=dim)


@rule("flip")
def _flip(g: Graph, x: Value, *, dims: Shape) -> Value:
    n = len(dims)
    return g.add("Slice", x, [-1] * n, [-_END] * n, dims, [-1] * n) if dims else x


@rule("roll")
def _roll(g: Graph, x: Value, *, shifts: Shape, dims: Shape) -> Value:
    y = x
    for shift, dim in zip(shifts, dims, strict=True):
        places = g.add("Mod", g.add("Sub", g.range(x.shape[dim]), shift), x.shape[dim])
        y = g.add("Gather", y, places, axis=dim)
    return y


@rule("embed")
def _embed(g: Graph, x: Value, *, index: Sequence[Any], shape: Shape, fill: float) -> Value:
    items = _spelled_out(index, len(shape))
    if x.dtype.kind == "f" and all(type(s) is slice and s.step in (None, 1) for s in items):
        before = [item.indices(size)[0] for item, size in zip(items, shape, strict=True)]
        after = [whole - first - n for whole, first, n in zip(shape, before, x.shape, strict=True)]
        return g.add("Pad", x, before + after, fill)
    whole = _full(g, fill, shape=shape, dtype=x.dtype)
    return scattered(g, whole, shape, _slice(g, positions(g, shape), index=index), x)


def _triangle(g: Graph, x: Value, *, diagonal: int, upper: bool) -> Value:
    return g.where(triangle(g, x.shape[-2:], diagonal, upper), x, g.cast(0, x.dtype))


def triangle(g: Graph, size: Shape, diagonal: int, upper: bool) -> Value:
    """A mask of a diagonal and all that is above it, or below."""
    offsets = g.add("Sub", g.range(size[1]), g.add("Unsqueeze", g.range(size[0]), axes=[1]))
    if upper:
        return g.add("Greater", offsets, diagonal - 1, dtype=bool)
    return g.add("Less", offsets, diagonal + 1, dtype=bool)


@rule("diagonal")
def _diagonal(g: Graph, x: Value) -> Value:
    places = g.range(min(x.shape[-2:]))
    return take(g, x, places, places, dims=(x.ndim - 2, x.ndim - 1))


@rule("on_diagonal")
def _on_diagonal(g: Graph, x: Value, *, size: Shape) -> Value:
    shape = (*x.shape[:-1], *size)
    zeros = _full(g, 0, shape=shape, dtype=x.dtype)
    return scattered(g, zeros, shape, _diagonal(g, positions(g, shape)), x)


def window_cells(g: Graph, length: int, size: int, step: int, gap: int = 1) -> Value:
    """The (windows, size) positions that a window covers as it slides along an axis."""
    starts = g.add("Range", constant(0, np.int64), length - (size - 1) * gap, step)
    return g.add("Add", g.add("Unsqueeze", starts, axes=[1]), g.add("Mul", g.range(size), gap))


@rule("unfold")
def _unfold(g: Graph, x: Value, *, dim: int, size: int, step: int) -> Value:
    windows = g.add("Gather", x, window_cells(g, x.shape[dim], size, step), axis=dim)
    return g.add("Transpose", windows, perm=[*range(dim + 1), *range(dim + 2, x.ndim + 1), dim + 1])


# Picking and placing by position.


def positions(g: Graph, shape: Shape) -> Value:
    """0, 1, 2 and so on, in this shape. Any view of it tells which elements that view shows."""
    places = g.reshape(g.range(math.prod(shape)), shape)
    places.shape = shape
    return places


def scattered(g: Graph, x: Value, shape: Shape, places: Value, new: Value, **how: str) -> Value:
    """x, of this shape, with new values at these flat positions."""
    new = g.add("Expand", new, g.add("Shape", places, dtype=np.int64))
    flat = [g.add("Reshape", each, [-1]) for each in (x, places, new)]
    return g.reshape(g.add("ScatterElements", *flat, **how), shape)


@rule("take")
def take(g: Graph, x: Value, *indices: Value, dims: Shape) -> Value:
    """Several indexed axes are made one. They go first unless they are neighbours, as in NumPy."""
    if len(dims) == 1:
        return g.add("Gather", x, indices[0], axis=dims[0])
    rest = [dim for dim in range(x.ndim) if dim not in dims]
    at = dims[0] if dims[-1] - dims[0] == len(dims) - 1 else 0
    sizes = [x.shape[dim] for dim in rest]
    sizes.insert(at, math.prod(x.shape[dim] for dim in dims))
    merged = g.reshape(g.add("Transpose", x, perm=[*rest[:at], *dims, *rest[at:]]), sizes)
    flat = indices[0]
    for dim, index in zip(dims[1:], indices[1:], strict=True):
        from_front = g.add("Mod", index, max(x.shape[dim], 1))
        flat = g.add("Add", g.add("Mul", flat, x.shape[dim]), from_front)
    return g.add("Gather", merged, flat, axis=at)


@rule("put")
def _put(g: Graph, x: Value, *indices: Value, dims: Shape, shape: Shape) -> Value:
    places = take(g, positions(g, shape), *indices, dims=dims)
    return scattered(g, _full(g, 0, shape=shape, dtype=x.dtype), shape, places, x, reduction="add")


@rule("scatter")
def _scatter(g: Graph, x: Value, index: Value, *, dim: int, shape: Shape) -> Value:
    zeros = _full(g, 0, shape=shape, dtype=x.dtype)
    return g.add("ScatterElements", zeros, index, x, axis=dim, reduction="add")


@rule("last_writer")
def _last_writer(g: Graph, index: Value, *, dim: int, shape: Shape) -> Value:
    nobody, writers = _full(g, -1, shape=shape, dtype=np.int64), positions(g, index.shape)
    return g.add("ScatterElements", nobody, index, writers, axis=dim, reduction="max")


@rule("scatter_extreme", "scatter_product")
def _scatter_reduce(g: Graph, x: Value, src: Value, index: Value, *, dim: int, ufunc: Any) -> Value:
    how = {"maximum": "max", "minimum": "min", "multiply": "mul"}[getattr(ufunc, "__name__", ufunc)]
    return g.add(
        "ScatterElements", _numbers(g, x), index, _numbers(g, src), axis=dim, reduction=how
    )


@rule("one_hot")
def _one_hot(g: Graph, labels: Value, *, count: int, dtype: Any) -> Value:
    return g.add("Equal", g.add("Unsqueeze", labels, axes=[-1]), g.range(count), dtype=bool)


@rule("argsort")
def _argsort(g: Graph, x: Value, *, dim: int, descending: bool, count: int | None = None) -> Value:
    if not x.ndim:
        return constant(0, np.int64)
    k = [x.shape[dim] if count is None else count]
    options = {"axis": dim, "largest": int(descending), "dtype": np.int64}
    return g.add_several("TopK", 2, _numbers(g, x), k, **options)[1]


# Reductions.


def _numbers(g: Graph, x: Value) -> Value:
    """Masks and narrow integers as int64, on which runtimes can compute."""
    return x if x.dtype.kind == "f" else g.cast(x, np.int64)


def reduce(type: str, g: Graph, x: Value, *, dims: Shape, keepdim: bool) -> Value:
    return g.add(type, _numbers(g, x), axes=list(dims), keepdims=int(keepdim)) if dims else x


def _position(type: str, g: Graph, x: Value, *, dim: int | None, keepdim: bool) -> Value:
    if dim is not None and x.ndim:
        return g.add(type, _numbers(g, x), axis=dim, keepdims=int(keepdim), dtype=np.int64)
    found = g.add(type, g.add("Reshape", _numbers(g, x), [-1]), dtype=np.int64)
    return g.reshape(found, [1] * x.ndim * keepdim)


@rule("any")
def _any(g: Graph, x: Value, **options: Any) -> Value:
    return reduce("ReduceSum", g, g.cast(x, bool), **options)


@rule("all")
def _all(g: Graph, x: Value, **options: Any) -> Value:
    return g.add("Not", g.cast(_any(g, g.add("Not", g.cast(x, bool)), **options), bool))


@rule("var")
def _var(g: Graph, x: Value, *, dims: Shape, keepdim: bool, divisor: float) -> Value:
    centred = g.add("Sub", x, reduce("ReduceMean", g, x, dims=dims, keepdim=True))
    total = reduce("ReduceSum", g, g.add("Mul", centred, centred), dims=dims, keepdim=keepdim)
    return g.add("Div", total, divisor)


def _softmax(type: str, g: Graph, x: Value, *, dim: int) -> Value:
    if not x.ndim:
        return g.reshape(g.add(type, g.reshape(x, [1]), axis=0), [])
    if g.opset >= 13 or dim == x.ndim - 1:
        return g.add(type, x, axis=dim)
    y = g.add(type, _transpose(g, x, dims=(dim, -1)), axis=-1)  # It used to span all later axes.
    y.shape = x.shape
    return _transpose(g, y, dims=(dim, -1))


RULES |= {
    "cast": lambda g, x, *, dtype: g.cast(x, dtype),
    "zeros_like": lambda g, x: _full(g, 0, shape=x.shape, dtype=x.dtype),
    "reshape": lambda g, x, *, shape: g.reshape(x, shape),
    "permute": lambda g, x, *, dims: g.add("Transpose", x, perm=list(dims)) if dims else x,
    "cat": lambda g, *parts, lengths, dim: g.add("Concat", *parts, axis=dim),
    "tril": functools.partial(_triangle, upper=False),
    "triu": functools.partial(_triangle, upper=True),
    "embedding": lambda g, weight, indices, **_: g.add("Gather", weight, indices),
    "gather": lambda g, x, index, *, dim: g.add("GatherElements", x, index, axis=dim),
    "matmul": lambda g, a, b: g.add("MatMul", _numbers(g, a), _numbers(g, b)),
    "cumsum": lambda g, x, *, dim: g.add("CumSum", _numbers(g, x), constant(dim, np.int64)),
    "sum": functools.partial(reduce, "ReduceSum"),
    "mean": functools.partial(reduce, "ReduceMean"),
    "prod": functools.partial(reduce, "ReduceProd"),
    "amax": functools.partial(reduce, "ReduceMax"),
    "amin": functools.partial(reduce, "ReduceMin"),
    "logsumexp": functools.partial(reduce, "ReduceLogSumExp"),
    "argmax": functools.partial(_position, "ArgMax"),
    "argmin": functools.partial(_position, "ArgMin"),
    "softmax": functools.partial(_softmax, "Softmax"),
    "log_softmax": functools.partial(_softmax, "LogSoftmax"),
}
