"""Winograd's change of basis, which turns a small convolution into one product for each point.

A convolution multiplies two polynomials, and their values at n points multiply pairwise. Read
backwards, that gives m outputs of an r-tap filter from n = m + r − 1 products instead of m·r:

    y = Aᵀ[(G w) ⊙ (Bᵀ x)]        and, for the filter's gradient,        Gᵀ[(A g) ⊙ (Bᵀ x)]

A and G evaluate polynomials at the points, and B interpolates. In two dimensions each matrix is
applied down the columns of a tile and then along its rows, to a vector of channels at a time.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from nnlite_kernels import Array
from nnlite_kernels.cpu.images.geometry import Images, pixel
from nnlite_kernels.cpu.runtime import (
    LANES,
    Floats,
    combine,
    load,
    load_tile,
    new_tile,
    routine,
    scratch,
    splat,
    store,
    store_tile,
)

#: The first n − 1 of these are used, and infinity. Points near 1 and few of them round least.
POINTS = (1, 0, -1, 2, -1 / 2, -2, 1 / 2)

Coefficients: TypeAlias = tuple[tuple[float, ...], ...]
#: Moves the tile of `images` at (image, row, col), for some channels, to or from planes of points.
Transform: TypeAlias = Callable[[Images, int, int, int, int, int, Floats, int], None]


class Axis(NamedTuple):
    """F(outputs, taps): how a tile is made along one axis."""

    outputs: int
    taps: int

    @property
    def points(self) -> int:
        return self.outputs + self.taps - 1


def _powers(axis: Axis, count: int) -> Array:
    """Evaluates a polynomial of `count` coefficients. Its value at infinity is the last one."""
    finite = np.vander(POINTS[: axis.points - 1], count, increasing=True)
    return np.vstack([finite, np.eye(count)[-1]])


def _gaps(axis: Axis) -> Array:
    """Each point's product of distances to the others. Moving it from B to G leaves B exact."""
    points = POINTS[: axis.points - 1]
    return np.array([[math.prod(p - q for q in points if q != p)] for p in points] + [[1.0]])


def matrix_a(axis: Axis) -> Array:
    return _powers(axis, axis.outputs)


def matrix_g(axis: Axis) -> Array:
    return _powers(axis, axis.taps) / _gaps(axis)


def matrix_b(axis: Axis) -> Array:
    """Bᵀ."""
    return np.round(np.linalg.inv(_powers(axis, axis.points)).T * _gaps(axis), 10)


def _make_sandwich(down: Array, across: Array) -> Callable[..., None]:
    """A routine that writes `down @ tile @ across.T`, for a tile of vectors."""
    (new_rows, rows), cols = down.shape, across.shape[1]
    left, right = (tuple(map(tuple, matrix.tolist())) for matrix in (down, across))
    line, size = cols * LANES, new_rows * cols * LANES

    @routine
    def sandwich(
        tile: Floats, row_stride: int, col_stride: int, out: Floats, out_row: int, out_col: int
    ) -> None:
        half = scratch(Floats, size)
        for j in range(cols):
            column = load_tile(new_tile(rows, 1), tile + j * col_stride, row_stride)
            store_tile(combine(left, column), half + j * LANES, line)
        for i in range(new_rows):
            row = load_tile(new_tile(cols, 1), half + i * line, LANES)
            store_tile(combine(right, row), out + i * out_row, out_col)

    return sandwich


@routine
def _cut_out(
    images: Images, corner: Floats, row: int, col: int, rows: int, cols: int, count: int, to: Floats
) -> None:
    """Copy a tile that overhangs the image or its channels, with zeros where it does."""
    for i in range(rows * cols):
        store(to, i * LANES, splat(0.0))
    for i in range(max(-row, 0), min(rows, images.rows - row)):
        for j in range(max(-col, 0), min(cols, images.cols - col)):
            value = load(corner, i * images.row_stride + j * images.col_stride, count)
            store(to, (i * cols + j) * LANES, value)


@routine
def _paste(
    images: Images, corner: Floats, row: int, col: int, rows: int, cols: int, count: int, of: Floats
) -> None:
    """Copy in the part of a tile that lies inside the image and its channels."""
    for i in range(min(rows, images.rows - row)):
        for j in range(min(cols, images.cols - col)):
            value = load(of, (i * cols + j) * LANES)
            store(corner, i * images.row_stride + j * images.col_stride, value, count)


@functools.cache
def make_transform(
    matrix: Callable[[Axis], Array], down: Axis, across: Axis, to_points: bool
) -> Transform:
    """Apply `matrix` on the way to the points, or else its transpose on the way back."""
    left, right = matrix(down), matrix(across)
    sandwich = _make_sandwich(left, right) if to_points else _make_sandwich(left.T, right.T)
    rows, cols, points_across = left.shape[1], right.shape[1], across.points
    line, size = cols * LANES, rows * cols * LANES

    @routine
    def transform(
        images: Images,
        image: int,
        row: int,
        col: int,
        first: int,
        last: int,
        planes: Floats,
        plane_stride: int,
    ) -> None:
        spare, plane_row = scratch(Floats, size), points_across * plane_stride
        inside = min(row, col, images.rows - rows - row, images.cols - cols - col) >= 0
        for c in range(first, last, LANES):
            corner, values = pixel(images, image, row, col) + c, planes + (c - first)
            whole = inside and last - c >= LANES
            tile, row_stride, col_stride = corner, images.row_stride, images.col_stride
            if not whole:
                tile, row_stride, col_stride = spare, line, LANES
            if to_points:
                if not whole:
                    _cut_out(images, corner, row, col, rows, cols, last - c, spare)
                sandwich(tile, row_stride, col_stride, values, plane_row, plane_stride)
            else:
                sandwich(values, plane_row, plane_stride, tile, row_stride, col_stride)
                if not whole:
                    _paste(images, corner, row, col, rows, cols, last - c, spare)

    return transform
