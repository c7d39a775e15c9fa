"""Functions that move pixels. Sizes are (height, width), and points are (x, y)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

import nnlite
import nnlite.nn.functional as F
from nnlite.core.device import Array
from nnlite.core.tensor import Tensor
from nnlite.vision.transforms.conversion import Picture, get_size, is_pil
from nnlite.vision.transforms.resampling import InterpolationMode, for_pillow, resized, warped

Ints: TypeAlias = int | Sequence[int]
Interpolation: TypeAlias = InterpolationMode | str | int
Fill: TypeAlias = float | Sequence[float] | None
Points: TypeAlias = Sequence[Sequence[float]]

NEAREST, BILINEAR = InterpolationMode.NEAREST, InterpolationMode.BILINEAR


def pair(op: str, size: Any) -> tuple[int, int]:
    """One or two whole numbers, as two."""
    values = [int(x) for x in size] if isinstance(size, Sequence) else [int(size)]
    if len(values) not in (1, 2):
        raise ValueError(f"{op}: got {size}, expected one or two numbers")
    return values[0], values[-1]


def margins(padding: Ints) -> Sequence[int]:
    """One, two or four widths, as (left, top, right, bottom)."""
    return (
        padding if isinstance(padding, Sequence) and len(padding) == 4 else pair("pad", padding) * 2
    )


def resize(
    img: Picture,
    size: Ints | None,
    interpolation: Interpolation = BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Picture:
    """To (height, width). One number sets the shorter side, with the longer at most `max_size`."""
    old = get_size(img)
    if isinstance(size, Sequence) and len(size) != 1:
        if max_size is not None:
            raise ValueError(f"resize: got size={size} and max_size, expected one side's size")
        new = list(pair("resize", size))
    else:
        short, long = sorted(old)
        new = [] if size is None else [(side := pair("resize", size)[0]), side * long // short]
        if max_size is not None and (not new or new[1] > max_size):
            was = new or (short, long)
            new = [max_size * was[0] // was[1], max_size]
        new = new if old[0] < old[1] else new[::-1]
    if min(new, default=0) < 1:
        raise ValueError(f"resize: got size={size}, expected at least one pixel each way")
    if new == old:
        return img
    if is_pil("resize", img):
        return img.resize(new[::-1], for_pillow(interpolation))
    return resized(img, new, InterpolationMode(interpolation), bool(antialias))


def pad(img: Picture, padding: Ints, fill: Fill = 0, padding_mode: str = "constant") -> Picture:
    """A border of one width, of (sides, ends), or of (left, top, right, bottom). Below 0 it crops.

    `padding_mode` is "constant", "edge", "reflect" or "symmetric", as for `np.pad`.
    """
    left, top, right, bottom = margins(padding)
    height, width = get_size(img)
    if padding_mode not in ("constant", "edge", "reflect", "symmetric"):
        raise ValueError(f"pad: got padding_mode={padding_mode!r}, expected e.g. 'edge'")
    if padding_mode != "constant":
        rows = _padded_places(height, top, bottom, padding_mode)[:, None]
        columns = _padded_places(width, left, right, padding_mode)
        if not is_pil("pad", img):
            return img[..., rows, columns]
        result = img.resize((len(columns), len(rows)), Image.Resampling.NEAREST)  # Keeps a palette.
        result.frombytes(Image.fromarray(np.asarray(img)[rows, columns]).tobytes())
        return result
    if is_pil("pad", img):
        result = Image.new(
            img.mode, (left + width + right, top + height + bottom), _colour(img, fill)
        )
        if img.palette is not None:
            result.putpalette(img.palette)
        result.paste(img, (left, top))
        return result
    sides, colours = (left, right, top, bottom), np.ravel(0 if fill is None else fill).tolist()
    if len(colours) == 1:
        return F.pad(img, sides, value=colours[0])
    planes = zip(img.unbind(-3), colours, strict=True)
    return nnlite.stack([F.pad(plane, sides, value=colour) for plane, colour in planes], -3)


def _padded_places(size: int, before: int, after: int, mode: Any) -> Array:
    kept = np.arange(max(-before, 0), size - max(-after, 0))
    return np.pad(kept, (max(before, 0), max(after, 0)), mode)


def _colour(img: Image.Image, fill: Fill) -> Any:
    values = np.broadcast_to(0 if fill is None else fill, len(img.getbands()))
    colour = values.astype(float if img.mode == "F" else int).tolist()
    return tuple(colour) if len(colour) > 1 else colour[0]


def crop(img: Picture, top: int, left: int, height: int, width: int) -> Picture:
    """That rectangle. What lies outside the image is 0."""
    top, left, height, width = int(top), int(left), int(height), int(width)
    if is_pil("crop", img):
        return img.crop((left, top, left + width, top + height))
    rows, columns = img.shape[-2:]
    outside = [max(x, 0) for x in (-left, -top, left + width - columns, top + height - rows)]
    if any(outside):
        img, top, left = pad(img, outside), max(top, 0), max(left, 0)
    return img[..., top : top + height, left : left + width]


def center_crop(img: Picture, output_size: Ints) -> Picture:
    """The middle, of that size."""
    size = pair("center_crop", output_size)
    spare = [old - new for old, new in zip(get_size(img), size, strict=True)]
    top, left = (round(x / 2) if x > 0 else -(-x // 2) for x in spare)
    return crop(img, top, left, *size)


def resized_crop(
    img: Picture,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Ints,
    interpolation: Interpolation = BILINEAR,
    antialias: bool | None = True,
) -> Picture:
    """`crop`, then `resize`."""
    return resize(crop(img, top, left, height, width), size, interpolation, None, antialias)


def five_crop(img: Picture, size: Ints) -> tuple[Picture, ...]:
    """The four corners, row by row, and the middle."""
    (height, width), (rows, columns) = pair("five_crop", size), get_size(img)
    if height > rows or width > columns:
        raise ValueError(f"five_crop: got size={size} for an image of {(rows, columns)}")
    corners = [(top, left) for top in (0, rows - height) for left in (0, columns - width)]
    return *(crop(img, *at, height, width) for at in corners), center_crop(img, size)


def ten_crop(img: Picture, size: Ints, vertical_flip: bool = False) -> tuple[Picture, ...]:
    """`five_crop` of the image and of its mirror image."""
    return five_crop(img, size) + five_crop(vflip(img) if vertical_flip else hflip(img), size)


def hflip(img: Picture) -> Picture:
    """Left for right."""
    return img.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if is_pil("hflip", img) else img.flip(-1)


def vflip(img: Picture) -> Picture:
    """Upside down."""
    return img.transpose(Image.Transpose.FLIP_TOP_BOTTOM) if is_pil("vflip", img) else img.flip(-2)


def erase(img: Tensor, i: int, j: int, h: int, w: int, v: Any, inplace: bool = False) -> Tensor:
    """The tensor with `v` in the h × w rectangle at row i, column j."""
    if is_pil("erase", img):
        raise TypeError("erase: got a PIL image, expected a tensor. Use ToTensor first")
    result = img if inplace else img.clone()
    result[..., i : i + h, j : j + w] = v.to(img) if isinstance(v, Tensor) else v
    return result


def affine(
    img: Picture,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: float | Sequence[float],
    interpolation: Interpolation = NEAREST,
    fill: Fill = None,
    center: Sequence[float] | None = None,
) -> Picture:
    """Shear, turn clockwise and scale about `center`, and then move. Angles are in degrees."""
    if scale <= 0:
        raise ValueError(f"affine: got scale={scale}, expected more than 0")
    slants = (np.resize(shear, 2) if np.ndim(shear) else np.array([shear, 0])).tolist()
    matrix = _inverse(img, angle, translate, scale, slants, center)
    if is_pil("affine", img):
        return _transformed(img, Image.Transform.AFFINE, matrix.flat[:6], interpolation, fill)
    return warped(img, matrix, get_size(img), InterpolationMode(interpolation), fill)


def _inverse(img: Picture, angle: float, move: Any, scale: float, shear: Any, center: Any) -> Array:
    """From a point of the result to the point of the image that it shows."""
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    x, y = np.tan(np.radians(shear))
    linear = np.array([[1, x], [0, 1]]) @ [[1, 0], [y, 1]] @ [[cos, sin], [-sin, cos]] / scale
    pivot = np.array(get_size(img)[::-1]) / 2 if center is None else np.array(center, float)
    return np.vstack([np.column_stack([linear, pivot - linear @ (pivot + move)]), [0, 0, 1]])


def _transformed(img: Any, kind: Any, numbers: Any, interpolation: Any, fill: Fill) -> Picture:
    resample = for_pillow(interpolation)
    return img.transform(img.size, kind, numbers.tolist(), resample, fillcolor=_colour(img, fill))


def rotate(
    img: Picture,
    angle: float,
    interpolation: Interpolation = NEAREST,
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: Fill = None,
) -> Picture:
    """Turn anticlockwise, in degrees. `expand` makes room for the corners."""
    if is_pil("rotate", img):
        resample, colour = for_pillow(interpolation), _colour(img, fill)
        return img.rotate(float(angle), resample, expand, center, fillcolor=colour)
    matrix, old = _inverse(img, -angle, (0, 0), 1, (0, 0), center), np.array(get_size(img)[::-1])
    new = old
    if expand:
        corners = (matrix @ [[0, 0, old[0], old[0]], [0, old[1], 0, old[1]], [1] * 4])[:2].round(4)
        new = (np.ceil(corners.max(1)) - np.floor(corners.min(1))).astype(int)
        matrix[:2, 2] += matrix[:2, :2] @ (old - new) / 2
    return warped(img, matrix, new[::-1].tolist(), InterpolationMode(interpolation), fill)


def perspective(
    img: Picture,
    startpoints: Points,
    endpoints: Points,
    interpolation: Interpolation = BILINEAR,
    fill: Fill = None,
) -> Picture:
    """The view in which four points have moved to four others."""
    equations = []
    for (u, v), (x, y) in zip(startpoints, endpoints, strict=True):
        equations += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    numbers = np.linalg.lstsq(np.array(equations, float), np.ravel(startpoints))[0]
    if is_pil("perspective", img):
        return _transformed(img, Image.Transform.PERSPECTIVE, numbers, interpolation, fill)
    matrix = np.append(numbers, 1).reshape(3, 3)
    return warped(img, matrix, get_size(img), InterpolationMode(interpolation), fill)
