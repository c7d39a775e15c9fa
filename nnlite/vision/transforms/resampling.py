"""Reading a tensor between its pixels, as Pillow does for its images."""

from __future__ import annotations

import enum
from typing import Any

import numpy as np
from PIL import Image

import nnlite
from nnlite.core.device import Array
from nnlite.core.tensor import Tensor
from nnlite.vision.transforms.conversion import brightest


class InterpolationMode(enum.Enum):
    """How values between pixels are found. The last three are for Pillow's images only."""

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"

    @classmethod
    def _missing_(cls, value: Any) -> Any:
        """Older programs pass Pillow's constants."""
        return cls[Image.Resampling(value).name] if isinstance(value, int) else None


def for_pillow(interpolation: Any) -> Image.Resampling:
    return Image.Resampling[InterpolationMode(interpolation).name.removesuffix("_EXACT")]


def as_floats(img: Tensor) -> Tensor:
    return img if img.dtype in (nnlite.float32, nnlite.float64) else img.float()


def rounded_like(values: Tensor, img: Tensor) -> Tensor:
    """The reverse of `as_floats`."""
    if img.dtype.kind in "iu":
        values = values.round().clamp(int(np.iinfo(img.dtype).min), brightest(img.dtype))
    return values.to(img.dtype)


def resized(img: Tensor, size: list[int], mode: InterpolationMode, antialias: bool) -> Tensor:
    """Rows first, then columns."""
    if mode.value.startswith("nearest"):
        half = 0.5 * (mode is InterpolationMode.NEAREST_EXACT)
        rows, columns = (
            ((np.arange(new, dtype="f4") + half) * np.float32(old / new))
            .astype(int)
            .clip(0, old - 1)
            for old, new in zip(img.shape[-2:], size, strict=True)
        )
        return img[..., rows[:, None], columns]
    if mode.value not in ("bilinear", "bicubic"):
        raise ValueError(f"resize: got {mode} for a tensor, expected nearest, bilinear or bicubic")
    x = as_floats(img)
    for new in size:
        places, weights = _taps(x.shape[-2], new, mode is InterpolationMode.BICUBIC, antialias)
        x = (x[..., places, :] * weights[..., None]).sum(-2).transpose(-1, -2)
    return rounded_like(x, img)


def _taps(old: int, new: int, cubic: bool, antialias: bool) -> tuple[Array, Array]:
    """For each new pixel, the old ones that it is made of and their weights."""
    stretch = max(old / new, 1) if antialias else 1
    reach = (1 + cubic) * stretch
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    places = np.floor(centres - reach).astype(int) + 1 + np.arange(np.ceil(2 * reach), dtype=int)
    d = np.abs(places - centres) / stretch
    if cubic:  # Keys's kernel. Pillow's and PyTorch's differ in its one constant.
        a = -0.5 if antialias else -0.75
        weights = np.where(d < 1, ((a + 2) * d - a - 3) * d * d + 1, a * (d - 1) * (d - 2) ** 2)
    else:
        weights = 1 - d
    weights *= d < 1 + cubic
    if antialias:
        weights *= (places >= 0) & (places < old)
    # A tap of no weight reads the nearest pixel, so that it brings in no NaN from further away.
    places = np.where(weights == 0, np.rint(centres).astype(int), places)
    return places.clip(0, old - 1), weights / weights.sum(1, keepdims=True)


def warped(img: Tensor, matrix: Array, size: Any, mode: InterpolationMode, fill: Any) -> Tensor:
    """A (height, width) picture whose point (x, y, 1) shows `img` at `matrix` times that point."""
    if mode.value not in ("nearest", "bilinear"):
        raise ValueError(f"got {mode} for a tensor, expected nearest or bilinear")
    down, across = np.indices(size) + 0.5
    x, y, depth = np.tensordot(matrix, [across, down, np.ones(size)], 1)
    x, y = (x / depth - 0.5).round(9), (y / depth - 0.5).round(9)
    height, width = img.shape[-2:]
    if mode is InterpolationMode.NEAREST:
        corners = [(np.rint(y), np.rint(x), 1.0)]
    else:
        corners = [
            (row, column, (1 - abs(y - row)) * (1 - abs(x - column)))
            for row in (np.floor(y), np.floor(y) + 1)
            for column in (np.floor(x), np.floor(x) + 1)
        ]
    source = as_floats(img)
    total: Any = 0
    covered: Any = 0
    for row, column, weight in corners:
        weight = weight * ((row >= 0) & (row < height) & (column >= 0) & (column < width))
        seen = source[
            ..., row.clip(0, height - 1).astype(int), column.clip(0, width - 1).astype(int)
        ]
        total, covered = total + seen.masked_fill(weight == 0, 0) * weight, covered + weight
    if fill is not None:
        colour = np.reshape(fill, (-1, 1, 1)) if np.size(fill) > 1 else np.reshape(fill, ())
        total = total * covered + colour * (1 - covered)
    return rounded_like(total, img)
