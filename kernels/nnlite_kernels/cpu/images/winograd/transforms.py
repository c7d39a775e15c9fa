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
from nnlite_kernels.cpu.images.geometry import Images, fill_zeros, pixel
from nnlite_kernels.cpu.runtime import (
    LANES,
    Floats,
    Vec,
    combine,
    helper,
    load,
    load_tile,
    new_tile,
    routine,
    scratch,
    store,
    store_tile,
)

#: The first n − 1 of these are used, and infinity. Points near 1 and few of them round least.
POINTS = (1, 0, -1, 2, -1 / 2, -2, 1 / 2)


class Place(NamedTuple):
    """Where a tile starts, and how many pixels apart its cells are."""

    image: int
    row: int
    col: int
    row_step: int
    col_step: int


#: Moves some channels of a tile of the images to, or from, one plane for each point.
Transform: TypeAlias = Callable[[Images, Place, int, int, Floats, int], None]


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


def _make_step(matrix: Array, to_points: bool) -> Callable[[Vec], Vec]:
    """A helper that multiplies a column of vectors by `matrix`, or else by its transpose.

    A polynomial at p and at −p is its even part plus and minus its odd part. Finding those parts
    first, with a sparser matrix, saves a third of the work.
    """
    points, pairs = POINTS[: len(matrix) - 1], np.eye(len(matrix))
    for i, point in enumerate(points):
        if point > 0 and -point in points:
            both = i, points.index(-point)
            pairs[np.ix_(both, both)] = [[1, 1], [1, -1]]
    parts = np.round(np.linalg.inv(pairs) @ matrix, 12)
    factors = (parts, pairs) if to_points else (pairs.T, parts.T)
    first, second = (tuple(map(tuple, factor.tolist())) for factor in factors)

    @helper
    def step(column: Vec) -> Vec:
        return combine(second, combine(first, column))

    return step


def _make_sandwich(down: Array, across: Array, to_points: bool) -> Callable[..., None]:
    """A routine that writes `down @ tile @ across.T`, or else `down.T @ tile @ across`."""
    (new_rows, rows), (_, cols) = (m.shape if to_points else m.T.shape for m in (down, across))
    left, right = _make_step(down, to_points), _make_step(across, to_points)
    line, size = cols * LANES, new_rows * cols * LANES

    @routine
    def sandwich(
        tile: Floats, row_stride: int, col_stride: int, out: Floats, out_row: int, out_col: int
    ) -> None:
        half = scratch(Floats, size)
        for j in range(cols):
            column = load_tile(new_tile(rows, 1), tile + j * col_stride, row_stride)
            store_tile(left(column), half + j * LANES, line)
        for i in range(new_rows):
            row = load_tile(new_tile(cols, 1), half + i * line, LANES)
            store_tile(right(row), out + i * out_row, out_col)

    return sandwich


@helper
def cells_inside(start: int, step: int, cells: int, size: int) -> tuple[int, int]:
    """The range of a tile's cells that lie inside the image, along one axis."""
    first, last = 0, cells
    while first < last and start + first * step < 0:
        first += 1
    while first < last and start + (last - 1) * step >= size:
        last -= 1
    return first, last


@functools.cache
def make_transform(
    matrix: Callable[[Axis], Array], down: Axis, across: Axis, to_points: bool
) -> Transform:
    """Apply `matrix` on the way to the points, or else its transpose on the way back."""
    left, right = matrix(down), matrix(across)
    sandwich = _make_sandwich(left, right, to_points)
    rows, cols, points_across = left.shape[1], right.shape[1], across.points
    line, size = cols * LANES, rows * cols * LANES

    @routine
    def transform(
        images: Images, place: Place, first: int, last: int, planes: Floats, plane_stride: int
    ) -> None:
        # A tile that overhangs the image or its channels goes by way of a whole spare one.
        spare, plane_row = scratch(Floats, size), points_across * plane_stride
        top, bottom = cells_inside(place.row, place.row_step, rows, images.rows)
        start, stop = cells_inside(place.col, place.col_step, cols, images.cols)
        inside = (bottom - top) * (stop - start) == rows * cols
        row_stride = place.row_step * images.row_stride
        col_stride = place.col_step * images.col_stride
        if to_points and not inside:
            fill_zeros(spare, size)
        for c in range(first, last, LANES):
            corner = pixel(images, place.image, place.row, place.col) + c
            values = planes + (c - first)
            whole = inside and last - c >= LANES
            tile = (corner, row_stride, col_stride) if whole else (spare, line, LANES)
            if not to_points:
                sandwich(values, plane_row, plane_stride, *tile)
            for i in range(top, top if whole else bottom):
                for j in range(start, stop):
                    cell, copy = i * row_stride + j * col_stride, i * line + j * LANES
                    if to_points:
                        store(spare, copy, load(corner, cell, last - c))
                    else:
                        store(corner, cell, load(spare, copy), last - c)
            if to_points:
                sandwich(tile[0], tile[1], tile[2], values, plane_row, plane_stride)

    return transform
