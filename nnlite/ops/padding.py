"""Adding a border to a tensor, or cutting one off."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from nnlite.ops.exporting import export
from nnlite.ops.indexing import embed
from nnlite.ops.joining import cat
from nnlite.ops.operands import TensorLike, read, sizes

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


@export
def pad(
    input: TensorLike, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Add cells at both ends of the last axes: `pad` is (left, right, top, bottom, ...).

    Two cells before `a b c` are `value value` in the mode "constant", `c b` in "reflect", `a a` in
    "replicate" and `b c` in "circular". A negative number removes cells.
    """
    x, amounts = read("pad", input), sizes("pad", [pad])
    if len(amounts) % 2 or len(amounts) > 2 * x.ndim:
        raise ValueError(f"pad: got pad={amounts}, expected at most {x.ndim} pairs for {x.shape}")
    if mode not in ("constant", "reflect", "replicate", "circular"):
        raise ValueError(
            f"pad: got mode={mode!r}, expected 'constant', 'reflect', 'replicate' or 'circular'"
        )
    if value and mode != "constant":
        raise ValueError(f"pad: got value={value} with mode={mode!r}, expected mode='constant'")
    if not any(amounts):
        return x.clone()
    for i, ends in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        if any(ends):
            x = _pad_axis(x, x.ndim - 1 - i, *ends, mode, value or 0)
    return x


def _pad_axis(x: Tensor, dim: int, before: int, after: int, mode: str, value: float) -> Tensor:
    def cells(start: int, stop: int) -> tuple[slice, ...]:
        return (slice(None),) * dim + (slice(start, stop),)

    size = x.shape[dim]
    start, stop, left, right = max(-before, 0), size + min(after, 0), max(before, 0), max(after, 0)
    if start > stop:
        raise ValueError(f"pad: got {(before, after)}, expected to remove at most {size} cells")
    kept = x if stop - start == size else x[cells(start, stop)]
    if mode == "constant":
        shape = (*x.shape[:dim], before + size + after, *x.shape[dim + 1 :])
        return embed(kept, cells(left, left + stop - start), shape, value)
    most = {"reflect": size - 1, "replicate": size and math.inf, "circular": stop - start}[mode]
    if max(left, right) > most:
        raise ValueError(
            f"pad: got {(before, after)} for an axis of size {size}, "
            f"expected at most {most} in the mode {mode!r}"
        )
    if mode == "reflect":
        head, tail = x[cells(1, left + 1)].flip(dim), x[cells(size - 1 - right, size - 1)].flip(dim)
    elif mode == "replicate":
        head = x[cells(0, 1)].expand(*x.shape[:dim], left, *x.shape[dim + 1 :])
        tail = x[cells(size - 1, size)].expand(*x.shape[:dim], right, *x.shape[dim + 1 :])
    else:
        head, tail = x[cells(stop - left, stop)], x[cells(start, start + right)]
    return cat([head, kept, tail], dim)
