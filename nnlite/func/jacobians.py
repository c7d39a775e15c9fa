"""Whole Jacobians: `vmap` over the rows that reverse mode finds, or the columns of forward mode.

A Jacobian is nested as the output is, and each of its items as the input is. A block has the shape
(*output's, *input's).
"""

import functools
from collections.abc import Sequence
from typing import Any

from nnlite.core.nested import leaves
from nnlite.core.tensor import Tensor
from nnlite.func.arguments import (
    Argnums,
    Func,
    map_tensors,
    nested_like,
    of_chosen,
    split_aux,
    tensors_in,
)
from nnlite.func.batching import Randomness
from nnlite.func.forward import jvp
from nnlite.func.mapping import vmap
from nnlite.func.reverse import Pullback
from nnlite.ops.creation import arange
from nnlite.ops.joining import cat


def _unit_vectors(
    tensors: Sequence[Tensor], start: int = 0, step: int | None = None
) -> list[Tensor]:
    """Rows of the identity, over the elements of all these, as a batch like each of them."""
    total, found, first = sum(x.numel() for x in tensors), [], 0
    stop = max(total, 1) if step is None else min(start + step, max(total, 1))
    for x in tensors:
        rows = arange(start, stop, device=x.device)[:, None]
        hits = rows == arange(first, first + x.numel(), device=x.device)
        found.append(hits.to(x.dtype).reshape(stop - start, *x.shape))
        first += x.numel()
    return found


def _split(batch: Tensor, tensors: Sequence[Tensor], dim: int) -> Sequence[Tensor]:
    sizes = [x.numel() for x in tensors]
    return batch.narrow(dim, 0, sum(sizes)).split(sizes, dim)


def jacrev(
    func: Func, argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Func:
    """The function that gives `func`'s Jacobian, by reverse mode. Best for few outputs.

    With `has_aux`, `func` returns (output, aux), and the new function (Jacobian, aux).
    `chunk_size` finds so many rows at a time.
    """
    if chunk_size is not None and chunk_size < 1:
        raise ValueError(f"jacrev: got chunk_size={chunk_size}, expected at least 1, or None")

    @functools.wraps(func, updated=())
    def transformed(*args: Any, **kwargs: Any) -> Any:
        partial, primal = of_chosen("jacrev", func, argnums, args, kwargs)
        pullback = Pullback("jacrev", partial, primal, has_aux)
        xs, ys = pullback.variables, pullback.results
        total = max(sum(y.numel() for y in ys), 1)
        starts = range(0, total, chunk_size or total)
        chunks = [vmap(pullback)(_unit_vectors(ys, start, starts.step)) for start in starts]
        columns = [_split(cat(p) if p[1:] else p[0], ys, 0) for p in zip(*chunks, strict=True)]
        rows = [
            nested_like(
                primal, [b.reshape(y.shape + x.shape) for x, b in zip(xs, row, strict=True)]
            )
            for y, *row in zip(ys, *columns, strict=True)
        ]
        jacobian = nested_like(pullback.output, rows)
        return (jacobian, pullback.released(pullback.aux)) if has_aux else jacobian

    return transformed


def jacfwd(
    func: Func, argnums: Argnums = 0, has_aux: bool = False, *, randomness: Randomness = "error"
) -> Func:
    """`jacrev`, by forward mode. Best for few inputs. `randomness` is as in `vmap`."""

    @functools.wraps(func, updated=())
    def transformed(*args: Any, **kwargs: Any) -> Any:
        partial, primal = of_chosen("jacfwd", func, argnums, args, kwargs)
        xs = tensors_in("jacfwd", "the inputs", primal, floats=True)

        def column(*tangents: Tensor) -> Any:
            direction = nested_like(primal, tangents)
            found = jvp(
                lambda x: split_aux("jacfwd", partial(x), has_aux),
                (primal,),
                (direction,),
                has_aux=True,
            )
            return found[1:]

        out_dims = (-1, 0 if randomness == "different" and has_aux else None)
        output, aux = vmap(column, 0, out_dims, randomness)(*_unit_vectors(xs))
        rows = []
        for y in leaves(output):
            pairs = zip(xs, _split(y, xs, -1), strict=True)
            rows.append(nested_like(primal, [b.reshape(y.shape[:-1] + x.shape) for x, b in pairs]))
        jacobian = nested_like(output, rows)
        if out_dims[1] == 0:
            aux = map_tensors(lambda y: y[0], aux)
        return (jacobian, aux) if has_aux else jacobian

    return transformed


def hessian(func: Func, argnums: Argnums = 0) -> Func:
    """The function that gives `func`'s second derivatives: `jacfwd` of `jacrev`."""
    return jacfwd(jacrev(func, argnums), argnums)
