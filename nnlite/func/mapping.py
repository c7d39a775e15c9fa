"""`vmap` as users call it: which axes are mapped, in how many chunks, and where results go."""

import contextlib
import functools
from typing import Any, get_args

from nnlite.core.nested import leaves
from nnlite.core.random import default_generator
from nnlite.core.tensor import Tensor
from nnlite.func.arguments import Func, matching, nested_like, tensors_in
from nnlite.func.batching import Batching, Randomness
from nnlite.ops.joining import cat
from nnlite.ops.operands import axis


def vmap(
    func: Func,
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: Randomness = "error",
    *,
    chunk_size: int | None = None,
) -> Func:
    """The function that maps `func` over an axis of its arguments, and stacks the results.

    `in_dims` and `out_dims` give that axis, or None, for all items or for each. Keyword arguments
    are not mapped. Samples draw the "same" random numbers or "different" ones, or drawing is an
    "error". To save memory, `chunk_size` runs so many samples at a time.
    """
    if randomness not in get_args(Randomness):
        raise ValueError(f"vmap: got randomness={randomness!r}, expected {get_args(Randomness)}")
    if chunk_size is not None and chunk_size < 1:
        raise ValueError(f"vmap: got chunk_size={chunk_size}, expected at least 1, or None")

    @functools.wraps(func, updated=())
    def transformed(*args: Any, **kwargs: Any) -> Any:
        items, dims = leaves(args), matching("vmap", "in_dims", args, in_dims, one_for_all=True)
        places = [i for i, dim in enumerate(dims) if dim is not None]
        mapped = tensors_in("vmap", "the mapped arguments", [items[i] for i in places])
        batches = [_in_front(x, dims[i]) for i, x in zip(places, mapped, strict=True)]
        size = len(batches[0])
        if not size or any(len(x) != size for x in batches):
            sizes = list(map(len, batches))
            raise ValueError(f"vmap: got mapped axes of sizes {sizes}, expected one size above 0")

        state, chunks = default_generator.get_state(), []
        for start in range(0, size, step := chunk_size or size):
            if start and randomness == "same":
                default_generator.set_state(state)
            part = [x[start : start + step] if step < size else x for x in batches]
            with contextlib.closing(Batching(len(part[0]), randomness)) as batching:
                for i, batch in zip(places, part, strict=True):
                    items[i] = batching.input_for(batch)
                with batching:
                    output = func(*nested_like(args, items), **kwargs)
                targets = _out_dims(output, out_dims)
                pairs = zip(leaves(output), targets, strict=True)
                chunks.append([_result(batching, y, dim) for y, dim in pairs])
        return nested_like(output, map(_joined, targets, *chunks))

    return transformed


def _in_front(x: Tensor, dim: int) -> Tensor:
    if x.ndim == 0:
        raise ValueError(
            "vmap: got a tensor with no axes to map over, expected in_dims=None for it"
        )
    return x.movedim(dim, 0) if axis("vmap", dim, x.ndim) else x


def _out_dims(output: Any, out_dims: Any) -> list[int | None]:
    if isinstance(output, Tensor) and isinstance(out_dims, tuple) and len(out_dims) == 1:
        (out_dims,) = out_dims
    return matching("vmap", "out_dims", output, out_dims, one_for_all=True)


def _result(batching: Batching, y: Any, dim: int | None) -> Any:
    if dim is None:
        if batching.batches.get(y) is not None:
            raise ValueError("vmap: got out_dims=None for a batched result, expected an axis")
        return y
    if not isinstance(y, Tensor):
        raise TypeError(f"vmap: got {type(y).__name__} from the function, expected tensors")
    return batching.batch_of(y)


def _joined(dim: int | None, *parts: Any) -> Any:
    if dim is None:
        return parts[0]
    whole = cat(parts) if len(parts) > 1 else parts[0]
    return whole.movedim(0, dim) if axis("vmap", dim, whole.ndim) else whole
