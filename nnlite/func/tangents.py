"""The tangent of an op's result, from those of its inputs. No op states a formula for it."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

from nnlite.core.op import Op, Options
from nnlite.core.primitives import CAST, CONTIGUOUS, MATMUL, SUM
from nnlite.core.tensor import Tensor
from nnlite.func.reverse import transposed
from nnlite.ops import indexing, joining, shapes, windows
from nnlite.ops.conv2d import _conv2d
from nnlite.ops.creation import zeros_like
from nnlite.ops.dense import LINEAR
from nnlite.ops.dropout import DROPOUT
from nnlite.ops.operands import TRANSFER

#: Linear in their float inputs, as every view is. Leaving an op out here only costs time.
_LINEAR = {
    *(CAST, CONTIGUOUS, SUM, TRANSFER, DROPOUT, shapes.CLONE, joining.CAT, joining.STACK),
    *(indexing.TAKE, indexing.PUT, indexing.GATHER, indexing.SCATTER),
    *(windows.WINDOWS, windows.OVERLAP_ADD),
}
#: Linear in each of two factors. A third input is a bias, for the axis that is given here.
PRODUCTS: dict[Any, int] = {MATMUL: 0, LINEAR: -1, _conv2d: -3}


def push(
    op: Op, inputs: Sequence[Any], tangents: Sequence[Any], options: Options, results: list[Tensor]
) -> Sequence[Tensor | None]:
    """A tangent for each result. It may be None, or need broadcasting, as gradients may."""
    if op.kind == "view" or op in _LINEAR:
        pairs = zip(inputs, tangents, strict=True)
        moved = op(*[_or_zeros(x, t) for x, t in pairs], **options)
        return moved if isinstance(moved, tuple) else [moved]
    if op in PRODUCTS:
        return [_product_rule(op, inputs, tangents, options)]
    needs = [t is not None for t in tangents]
    known = {"input_shape": getattr(inputs[0], "shape", None), **options}
    known |= op.save(needs, [*inputs, *results])
    if op.kind == "elementwise" and len(results) == 1:
        return [_elementwise(op, tangents, known, results[0])]
    return _transposed(op, tangents, known, results)


def _or_zeros(x: Any, tangent: Tensor | None) -> Any:
    if tangent is None:
        return zeros_like(x) if x.is_floating_point() else x
    return tangent


def _total(terms: Sequence[Tensor | None]) -> Tensor | None:
    present = [term for term in terms if term is not None]
    return functools.reduce(operator.add, present) if present else None


def _elementwise(op: Op, tangents: Sequence[Any], known: Options, y: Tensor) -> Tensor | None:
    """The Jacobian is diagonal, and so its own transpose: a derivative serves both directions."""
    terms = []
    for i, t in enumerate(tangents):
        if t is not None:
            alone = [i == j for j in range(len(tangents))]
            stretched = t if t.shape == y.shape else t.expand(y.shape)
            terms.append(op.backward(alone, [stretched], dict(known))[i])
    return _total(terms)


def _product_rule(op: Op, inputs: Sequence[Any], tangents: Sequence[Any], options: Options) -> Any:
    (a, b, *bias), (da, db, *d_bias) = inputs, tangents
    no_bias = [None] * len(bias)
    terms = [
        None if da is None else op(da, b, *no_bias, **options),
        None if db is None else op(a, db, *no_bias, **options),
    ]
    after = [1] * (-1 - PRODUCTS[op])
    return _total(terms + [t.reshape(len(t), *after) for t in d_bias if t is not None])


def _transposed(
    op: Op, tangents: Sequence[Any], known: Options, results: list[Tensor]
) -> Sequence[Tensor | None]:
    needs, seeds = [t is not None for t in tangents], []
    places = [i for i, y in enumerate(results) if y.is_floating_point()]

    def backward(grads: list[Tensor]) -> list[Tensor]:
        given = dict(zip(places, grads, strict=True))
        filled = [given[i] if i in given else zeros_like(y) for i, y in enumerate(results)]
        found = op.backward(needs, filled, known)
        pairs = [
            (g, t) for g, t in zip(found, tangents, strict=False) if g is not None and t is not None
        ]
        seeds.extend([t.expand(g.shape) for g, t in pairs])
        return [g for g, _ in pairs]

    if not any(need and d for need, d in zip(needs, op.derivatives or needs, strict=False)):
        return [None] * len(results)
    pullback = transposed(op.name, backward, [results[i] for i in places])
    moved = dict(zip(places, pullback(seeds, retain=False), strict=True))
    return [moved.get(i) for i in range(len(results))]
