"""Reading a tensor between its pixels, as Pillow does for its images."""

from __future__ import annotations

import enum
import functools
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
        whole = x.contiguous()
        taps = zip(places.T, weights.T[..., None], strict=True)
        x = functools.reduce(nnlite.add, (whole.index_select(-2, at) * w for at, w in taps))
        x = x.transpose(-1, -2)
    return rounded_like(x, img)


@functools.lru_cache(64)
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
    down, across = np.arange(size[0])[:, None] + 0.5, np.arange(size[1]) + 0.5
    x, y, depth = (a * across + (b * down + c) for a, b, c in matrix)
    x, y = (x / depth - 0.5).round(9), (y / depth - 0.5).round(9)
    height, width = img.shape[-2:]
    source = as_floats(img).flatten(-2)
    colour = np.reshape(0.0 if fill is None else fill, (-1, 1, 1) if np.size(fill) > 1 else ())

    def read(row: Array, column: Array) -> tuple[Tensor, Array]:
        """The pixels at those places, and which of them are outside the image."""
        outside = (row < 0) | (row >= height) | (column < 0) | (column >= width)
        places = np.where(outside, 0, row * width + column).astype(np.int64)
        return source.index_select(-1, places.ravel()).unflatten(-1, size), outside

    if mode is InterpolationMode.NEAREST:
        seen, outside = read(np.rint(y), np.rint(x))
        return rounded_like(nnlite.where(outside, colour.astype(seen.dtype), seen), img)
    total: Any = 0
    covered: Any = 0
    for row in (np.floor(y), np.floor(y) + 1):
        for column in (np.floor(x), np.floor(x) + 1):
            seen, outside = read(row, column)
            weight = (1 - abs(y - row)) * (1 - abs(x - column)) * ~outside
            total, covered = total + seen.masked_fill(weight == 0, 0) * weight, covered + weight
    return rounded_like(total if fill is None else total * covered + colour * (1 - covered), img)
