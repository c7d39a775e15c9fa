"""Attention: two batched products, with one kernel between them."""

from collections.abc import Sequence

from nnlite_kernels import Array, Result
from nnlite_kernels.cuda import grids
from nnlite_kernels.cuda.blas import product
from nnlite_kernels.cuda.dropout import drop
from nnlite_kernels.cuda.launcher import Module
from nnlite_kernels.cuda.layout import dense
from nnlite_kernels.cuda.linear import batch

_kernels = Module("attention.cu")
_AXES = "sample", "head", "query", "key"


def attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None,
    *,
    causal: bool,
    scale: float,
    p: float,
    key: tuple[int, int] | None,
) -> Result:
    def dropped(x: Array) -> Array:
        return x if key is None else drop(x, p, key)

    def by_head(x: Array) -> Array:
        return x.reshape(*q.shape[:2], *x.shape[1:])

    queries, keys, values = batch(q), batch(k), batch(v)
    weights = product(queries, keys.mT)
    allowed, added, steps = _read_mask(mask)
    rows, length = weights.size // k.shape[2], k.shape[2]
    grid, layout = grids.by_row(rows, length), (steps, rows, *q.shape[1:3], length, causal)
    _kernels.weigh(grid, weights, allowed, added, *layout, scale)

    def backward(needs: Sequence[bool], grad: Array) -> list[Array | None]:
        grad = batch(grad)
        scores = dropped(product(grad, values.mT))
        _kernels.unweigh(grid, scores, allowed, weights, *layout)
        return [
            by_head(product(scores, keys, scale=scale)) if needs[0] else None,
            by_head(product(scores.mT, queries, scale=scale)) if needs[1] else None,
            by_head(product(dropped(weights).mT, grad)) if needs[2] else None,
            by_head(scores) if needs[3] else None,
        ]

    return by_head(product(dropped(weights), values)), backward


def _read_mask(mask: Array | None) -> tuple[Array | None, Array | None, dict[str, int]]:
    """A boolean mask, or else one to add, and its steps along each axis."""
    steps, allowed, added = dict.fromkeys(_AXES, 0), None, None
    if mask is not None:
        # A broadcast mask is read where it lies, not written out in full.
        mask = dense(mask[tuple(slice(None if stride else 1) for stride in mask.strides)])
        for axis, size, stride in zip(_AXES, mask.shape, mask.strides, strict=True):
            steps[axis] = stride // mask.itemsize if size > 1 else 0
        allowed, added = (mask, None) if mask.dtype == bool else (None, mask)
    return allowed, added, steps
