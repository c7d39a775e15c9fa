"""Making images and sequences larger or smaller: by a border, or by resampling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from nnlite.core.device import Array
from nnlite.ops.exporting import export
from nnlite.ops.indexing import embed, index_select
from nnlite.ops.joining import cat
from nnlite.ops.operands import Dims, TensorLike, read, same_dtype, sizes
from nnlite.ops.precision import widened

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


@export
@widened
def interpolate(
    input: TensorLike,
    size: Dims | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """Resample (N, C, L) or (N, C, H, W) to a `size`, or by a `scale_factor`.

    `mode` is "nearest", or else "linear" for sequences and "bilinear" for images. With
    `align_corners` the first and last samples keep their places; without, the outer edges do.
    """
    op = "interpolate"
    x: Tensor = same_dtype(op, input)[0]
    old = x.shape[2:]
    if len(old) not in (1, 2) or 0 in old:
        raise ValueError(f"{op}: got shape {x.shape}, expected (N, C, L) or (N, C, H, W)")
    if mode not in ("nearest", smooth := ("linear", "bilinear")[len(old) - 1]):
        raise ValueError(f"{op}: got mode={mode!r} for {x.shape}, expected 'nearest' or {smooth!r}")
    if mode == "nearest" and align_corners is not None:
        raise ValueError(f"{op}: got align_corners with mode='nearest', expected {smooth!r}")
    for dim, (count, step) in enumerate(_grid(old, size, scale_factor), 2):
        if mode == "nearest":
            x = _nearest(x, dim, count, step)
        elif align_corners:
            x = _linear(x, dim, np.linspace(0, x.shape[dim] - 1, count))
        else:
            x = _linear(x, dim, ((np.arange(count) + 0.5) * step - 0.5).clip(0, x.shape[dim] - 1))
    return x


def _grid(
    old: Sequence[int], size: Dims | None, scale_factor: float | Sequence[float] | None
) -> list[tuple[int, float]]:
    """For each axis, the number of new samples, and the distance between them in old ones."""
    given = size if scale_factor is None else scale_factor
    got = f"interpolate: got size={size} and scale_factor={scale_factor} for the size {old}"
    if given is None or (size is not None and scale_factor is not None):
        raise ValueError(f"{got}, expected exactly one of them")
    each = given if isinstance(given, Sequence) else [given] * len(old)
    if len(each) != len(old):
        raise ValueError(f"{got}, expected one number, or one for each axis")
    pairs = list(zip(old, each, strict=True))
    new = sizes("interpolate", each) if size is not None else [int(n * f) for n, f in pairs]
    if min(new) < 1:
        raise ValueError(f"{got}, expected at least one sample along each axis")
    steps = [1 / f if size is None else n / f for n, f in pairs]
    return list(zip(new, steps, strict=True))


def _nearest(x: Tensor, dim: int, count: int, step: float) -> Tensor:
    times = count // x.shape[dim]
    if (
        times * x.shape[dim] == count and times * step == 1
    ):  # The usual case has a cheaper gradient.
        copies = x.unsqueeze(dim + 1).expand(*x.shape[: dim + 1], times, *x.shape[dim + 1 :])
        return copies.clone().flatten(dim, dim + 1)
    # PyTorch finds these places in float32, and its rounding decides between neighbours.
    places = (np.arange(count, dtype=np.float32) * np.float32(step)).astype(np.int64)
    return index_select(x, dim, places.clip(max=x.shape[dim] - 1))


def _linear(x: Tensor, dim: int, places: Array) -> Tensor:
    below = places.astype(np.int64)
    above = (below + 1).clip(max=x.shape[dim] - 1)
    share: Array = (places - below).reshape(-1, *[1] * (x.ndim - 1 - dim))
    return index_select(x, dim, below).lerp(index_select(x, dim, above), share)
