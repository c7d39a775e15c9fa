"""Reading images at any places, with a gradient for the places too (Jaderberg et al., 2015)."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from nnlite.ops.arithmetic import where
from nnlite.ops.creation import arange, as_tensor
from nnlite.ops.embedding import embedding
from nnlite.ops.exporting import export
from nnlite.ops.fusion import fused
from nnlite.ops.interpolation import cubic
from nnlite.ops.joining import cat
from nnlite.ops.operands import (
    TensorLike,
    same_dtype,
    sizes,
)
from nnlite.ops.piecewise_linear import hardtanh
from nnlite.ops.precision import widened

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor

#: Along one axis, the cells that each place reads, with their weights.
Taps: TypeAlias = "list[tuple[Tensor, Tensor]]"


@export
@widened
def affine_grid(
    theta: TensorLike, size: Sequence[int], align_corners: bool | None = None
) -> Tensor:
    """The grid for `grid_sample` that applies (N, 2, 3) or (N, 3, 4) affine maps.

    `size` is that of the output: (N, C, H, W), or (N, C, D, H, W).
    """
    matrices: Tensor = same_dtype("affine_grid", theta)[0]
    shape = sizes("affine_grid", [size])
    extent, axes = shape[2:], len(shape) - 2
    if axes not in (2, 3) or min(shape) < 1 or matrices.shape != (shape[0], axes, axes + 1):
        raise ValueError(
            f"affine_grid: got theta of shape {matrices.shape} and size={shape}, "
            "expected (N, 2, 3) and (N, C, H, W), or (N, 3, 4) and (N, C, D, H, W)"
        )
    lines = [(2 * np.arange(n) + 1 - n) / (max(n - 1, 1) if align_corners else n) for n in extent]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(extent)], -1)
    rows = as_tensor(points.reshape(-1, axes + 1), dtype=matrices.dtype, device=matrices.device)
    return (rows @ matrices.mT).reshape(shape[0], *extent, axes)


@export
@widened
def grid_sample(
    input: TensorLike,
    grid: TensorLike,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """(N, C, H, W) images at the (x, y) places of an (N, h, w, 2) grid, where ±1 are the edges.

    Volumes take (x, y, z). `mode` is "bilinear", "nearest" or "bicubic". Outside are "zeros", the
    "border" or a "reflection".
    """
    op = "grid_sample"
    x, places = same_dtype(op, input, grid)
    extent = x.shape[2:]
    if (
        len(extent) not in (2, 3)
        or 0 in extent
        or places.ndim != x.ndim
        or (len(places), places.shape[-1]) != (len(x), len(extent))
    ):
        raise ValueError(
            f"{op}: got shapes {x.shape} and {places.shape}, "
            "expected (N, C, H, W) and (N, h, w, 2), or (N, C, D, H, W) and (N, d, h, w, 3)"
        )
    for what, given, known in [
        ("mode", mode, ("bilinear", "nearest", "bicubic")),
        ("padding_mode", padding_mode, ("zeros", "border", "reflection")),
    ]:
        if given not in known:
            raise ValueError(f"{op}: got {what}={given!r}, expected one of {known}")
    along = [
        _in_cells(places[..., -1 - i], size, bool(align_corners)) for i, size in enumerate(extent)
    ]
    padded = [
        functools.partial(_padded, size=size, mode=padding_mode, corners=bool(align_corners))
        for size in extent
    ]
    if mode == "bicubic":
        return _weighed(x, list(map(_cubic_taps, along, padded)))
    along = [pad(place) for pad, place in zip(padded, along, strict=True)]
    if mode == "nearest":  # The weight is 1, and gives the grid a gradient of 0.
        return _weighed(x, [[(place.detach().round(), place**0)] for place in along])
    return _between_pixels(x, *along)


@fused("between_pixels", saves_result=False)
def _between_pixels(x: Tensor, *along: Tensor) -> Tensor:
    pairs = [(place.detach().floor(), place) for place in along]
    return _weighed(x, [[(i, i + 1 - place), (i + 1, place - i)] for i, place in pairs])


def _weighed(x: Tensor, taps: Sequence[Taps]) -> Tensor:
    extent = x.shape[2:]
    # A row for each pixel, then one of zeros for all that is outside.
    pixels = cat([x.movedim(1, -1).flatten(0, -2), x.new_zeros(1, x.shape[1])])
    images = arange(len(x), device=x.device).reshape(len(x), *[1] * len(extent))
    terms = []
    for corner in itertools.product(*taps):
        row, inside, share = images, images >= 0, x.new_ones(())
        for size, (cell, weight) in zip(extent, corner, strict=True):
            inside = inside & (cell >= 0) & (cell < size)
            row, share = row * size + where(inside, cell, 0).long(), share * weight
        values = embedding(where(inside, row, len(pixels) - 1), pixels)
        terms.append(values * where(inside, share, 0)[..., None])
    return sum(terms[1:], terms[0]).movedim(-1, 1)


def _in_cells(unit: Tensor, size: int, corners: bool) -> Tensor:
    return (unit + 1) / 2 * (size - 1) if corners else ((unit + 1) * size - 1) / 2


def _padded(place: Tensor, size: int, mode: str, corners: bool) -> Tensor:
    if mode == "reflection" and size > 1:
        low, width = (0, size - 1) if corners else (-0.5, size)
        place = low + width - ((place - low) % (2 * width) - width).abs()
    return place if mode == "zeros" else hardtanh(place, 0, size - 1)


def _cubic_taps(place: Tensor, padded: Callable[[Tensor], Tensor]) -> Taps:
    below = place.detach().floor()
    distances = {i: (place - below - i) * (1 if i <= 0 else -1) for i in range(-1, 3)}
    return [(padded(below + i), cubic(far, -0.75)) for i, far in distances.items()]
