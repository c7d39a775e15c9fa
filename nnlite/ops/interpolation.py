"""Resampling sequences, images and volumes to another size, one axis after another."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nnlite.core.device import Array
from nnlite.ops.exporting import export
from nnlite.ops.operands import (
    Dims,
    Shape,
    TensorLike,
    read,
    same_dtype,
    sizes,
)
from nnlite.ops.pooling import adaptive_average
from nnlite.ops.precision import widened
from nnlite.ops.resampling import resample

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor

#: The modes that pick or average samples, and those that blend them, by the number of axes.
_PLAIN = ("nearest", "nearest-exact", "area")
_SMOOTH = {1: ("linear",), 2: ("bilinear", "bicubic", "lanczos"), 3: ("trilinear",)}


@export
@widened
def interpolate(
    input: TensorLike,
    size: Dims | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resample (N, C, L), (N, C, H, W) or (N, C, D, H, W) to a `size`, or by a `scale_factor`.

    `mode` is "nearest", "nearest-exact" or "area", or else "linear" for sequences, "bilinear",
    "bicubic" or "lanczos" for images, and "trilinear" for volumes. With `align_corners` the first
    and last samples keep their places; without, the outer edges do. With `antialias`, an image
    that shrinks is blurred as Pillow does it.
    """
    op = "interpolate"
    x: Tensor = same_dtype(op, input, kinds="fu" if mode.startswith("nearest") else "f")[0]
    _check_mode(x.shape, mode, align_corners, antialias)
    grid = _grid(x.shape[2:], size, scale_factor, bool(recompute_scale_factor))
    if mode == "area":
        return adaptive_average(op, len(grid), x, [count for count, _ in grid])
    for dim, (count, step) in reversed(list(enumerate(grid, 2))):
        last = x.shape[dim] - 1
        if align_corners:
            step = last / (count - 1) if count > 1 else 0
        elif antialias and count == last + 1:
            step = 1
        elif mode == "nearest" and x.ndim == 4 and count in (last + 1, 2 * (last + 1)):
            step = (last + 1) / count  # PyTorch's shortcut, whatever factor gave this size.
        centres = (np.arange(count) + 0.5) * step
        places = np.arange(count) * step if align_corners else centres - 0.5
        if mode in _PLAIN:
            x = _nearest(x, dim, count, step, 0.5 if mode == "nearest-exact" else 0)
        elif antialias:
            x = _blurred(x, dim, centres, max(step, 1), mode)
        elif mode == "bicubic":
            cells = np.floor(places)[:, None] + np.arange(-1, 3)
            x = _blend(x, dim, cells, cubic(abs(cells - places[:, None]), -0.75))
        else:
            x = _linear(x, dim, np.arange(count) if count == last + 1 else places.clip(0, last))
    return x


def _check_mode(shape: Shape, mode: str, align_corners: bool | None, antialias: bool) -> None:
    op, smooth = "interpolate", _SMOOTH.get(len(shape) - 2)
    if smooth is None or 0 in shape[2:]:
        raise ValueError(
            f"{op}: got shape {shape}, expected (N, C, L), (N, C, H, W) or (N, C, D, H, W)"
        )
    if mode not in _PLAIN + smooth:
        raise ValueError(f"{op}: got mode={mode!r} for {shape}, expected one of {_PLAIN + smooth}")
    if mode in _PLAIN and align_corners is not None:
        raise ValueError(f"{op}: got align_corners with mode={mode!r}, expected one of {smooth}")
    if antialias and mode not in _SMOOTH[2]:
        raise ValueError(f"{op}: got antialias with mode={mode!r}, expected one of {_SMOOTH[2]}")
    if mode == "lanczos" and (align_corners or not antialias):
        raise ValueError(f"{op}: got mode='lanczos', expected antialias and no align_corners")


def _grid(
    old: Shape, size: Dims | None, scale_factor: float | Sequence[float] | None, recompute: bool
) -> list[tuple[int, float]]:
    """For each axis, the number of new samples, and the distance between them in old ones."""
    given = size if scale_factor is None else scale_factor
    got = f"interpolate: got size={size} and scale_factor={scale_factor} for the size {old}"
    if given is None or (size is not None and scale_factor is not None):
        raise ValueError(f"{got}, expected exactly one of them")
    each = given if isinstance(given, Sequence) else [given] * len(old)
    if len(each) != len(old):
        raise ValueError(f"{got}, expected one number, or one for each axis")
    if size is None:
        new = tuple(int(n * factor) for n, factor in zip(old, each, strict=True))
    else:
        new = sizes("interpolate", each)
    if min(new) < 1:
        raise ValueError(f"{got}, expected at least one sample along each axis")
    if size is None and not recompute:
        return [(count, 1 / factor) for count, factor in zip(new, each, strict=True)]
    return [(count, n / count) for count, n in zip(new, old, strict=True)]


def _nearest(x: Tensor, dim: int, count: int, step: float, offset: float) -> Tensor:
    times = count // x.shape[dim]
    if times * x.shape[dim] == count and times * step == 1:
        return _blend(x, dim, np.arange(count)[:, None] // times, None)
    # PyTorch finds these places in float32, and its rounding decides between neighbours.
    places = (np.arange(count, dtype=np.float32) + offset) * np.float32(step)
    return _blend(x, dim, places[:, None], None)


def _linear(x: Tensor, dim: int, places: Array) -> Tensor:
    cells = np.floor(places)[:, None] + np.arange(2)
    return _blend(x, dim, cells, 1 - abs(cells - places[:, None]))


def cubic(distance: Any, a: float) -> Any:
    """Keys's cubic: the weight of a sample at a distance of up to 2. It takes arrays or tensors."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return near * (distance <= 1) + far * (distance > 1)


def _blurred(x: Tensor, dim: int, centres: Array, width: float, mode: str) -> Tensor:
    """Each new sample is an average under the mode's filter, stretched by `width`."""
    reach = {"bilinear": 1, "bicubic": 2, "lanczos": 3}[mode]
    cells = np.floor(centres - reach * width + 0.5)[:, None] + np.arange(
        math.ceil(2 * reach * width)
    )
    distance = abs(cells + 0.5 - centres[:, None]) / width
    if mode == "lanczos":
        weights = np.sinc(distance) * np.sinc(distance / reach)
    else:
        weights = 1 - distance if mode == "bilinear" else cubic(distance, -0.5)
    weights *= (distance < reach) & (cells >= 0) & (cells < x.shape[dim])
    total = weights.sum(1, keepdims=True)
    return _blend(x, dim, cells, weights / np.where(total == 0, 1, total))


def _blend(x: Tensor, dim: int, cells: Array, weights: Array | None) -> Tensor:
    """Past the edge, the last cell stands in."""
    inside = np.minimum(np.maximum(cells.astype(np.int64), 0), x.shape[dim] - 1)
    return resample(x, dim=dim, cells=inside, weights=weights)


@export
def upsample(
    input: TensorLike,
    size: Dims | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """PyTorch's older name for `interpolate`."""
    return interpolate(read("upsample", input), size, scale_factor, mode, align_corners)


@export
def upsample_nearest(
    input: TensorLike, size: Dims | None = None, scale_factor: float | Sequence[float] | None = None
) -> Tensor:
    """`interpolate` in the mode "nearest"."""
    return interpolate(read("upsample_nearest", input), size, scale_factor)


@export
def upsample_bilinear(
    input: TensorLike, size: Dims | None = None, scale_factor: float | Sequence[float] | None = None
) -> Tensor:
    """`interpolate` in the mode "bilinear", with `align_corners`."""
    return interpolate(read("upsample_bilinear", input), size, scale_factor, "bilinear", True)
