"""Average pools, and the way from one or three axes to the two that every pool's kernel takes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from nnlite.core.apply import apply
from nnlite.core.op import Op
from nnlite.core.primitives import EXPAND, SUM, Shape
from nnlite.ops.arithmetic import where
from nnlite.ops.exporting import export
from nnlite.ops.joining import stack
from nnlite.ops.max_pool import max_pool, pool_geometry
from nnlite.ops.operands import (
    Dims,
    TensorLike,
    same_dtype,
)
from nnlite.ops.per_axis import per_axis
from nnlite.ops.precision import widened
from nnlite.ops.resampling import resample
from nnlite.ops.windows import OVERLAP_ADD, WINDOWS, Padding, Pair, pad_images

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor

OutputSize: TypeAlias = int | Sequence[int | None]
#: Along one axis: the kernel's size, the stride, the padding (a number or a name) and the dilation.
Window: TypeAlias = tuple[int, int, Any, int]


def checked_batch(op: str, input: TensorLike, axes: int) -> Tensor:
    x: Tensor = same_dtype(op, input)[0]
    if x.ndim - axes not in (1, 2):
        extent = ("L", "H, W", "D, H, W")[axes - 1]
        raise ValueError(f"{op}: got shape {x.shape}, expected (N, C, {extent}) or (C, {extent})")
    return x


def pool_windows(
    op: str, axes: int, kernel_size: Dims, stride: Dims | None, padding: Dims | str, dilation: Dims
) -> list[Window]:
    kernel = per_axis(op, "kernel_size", kernel_size, axes)
    steps = kernel if stride in (None, (), []) else per_axis(op, "stride", stride, axes)
    border = (
        [padding] * axes
        if isinstance(padding, str)
        else per_axis(op, "padding", padding, axes, least=0)
    )
    return list(zip(kernel, steps, border, per_axis(op, "dilation", dilation, axes), strict=True))


def _in_planes(x: Tensor, windows: list[Window], pool: Callable[..., Tensor]) -> Tensor:
    """Pool the last axes by `pool(images, kernel, stride, padding, dilation)`.

    A sequence is an image one row high. A volume is pooled plane by plane, then along its depth.
    """

    def along(images: Tensor, rows: Window, columns: Window) -> Tensor:
        kernel, stride, padding, dilation = zip(rows, columns, strict=True)
        named = [each for each in padding if isinstance(each, str)]
        return pool(images, kernel, stride, named[0] if named else padding, dilation)

    keep = (1, 1, 0, 1)
    if len(windows) == 1:
        return along(x.unsqueeze(-2), keep, windows[0]).squeeze(-2)
    if len(windows) == 2:
        return along(x, *windows)
    planes = along(x.flatten(-4, -3), *windows[1:])
    stacks = planes.flatten(-2).unflatten(-2, x.shape[-4:-2])
    return along(stacks, windows[0], keep).unflatten(-1, planes.shape[-2:])


def largest(op: str, x: Tensor, windows: list[Window], ceil_mode: bool) -> Tensor:
    def pool(images: Tensor, kernel: Pair, stride: Pair, padding: Any, dilation: Pair) -> Tensor:
        return max_pool(op, images, kernel, stride, padding, dilation, ceil_mode)

    return _in_planes(x, windows, pool)


def _window_means(x: Any, *, kernel: Pair, stride: Pair, padding: Padding, divisor: int) -> Any:
    cells = WINDOWS(pad_images(x, padding), kernel=kernel, stride=stride, dilation=(1, 1))
    return SUM(cells, dims=(2, 3), keepdim=False) / divisor


def _spread_over_windows(
    g: Any, input_shape: Shape, kernel: Pair, stride: Pair, padding: Padding, divisor: int
) -> Any:
    (top, bottom), (left, right), (height, width) = *padding, input_shape[2:]
    cells = EXPAND((g / divisor)[:, :, None, None], shape=(*g.shape[:2], *kernel, *g.shape[2:]))
    size = (top + height + bottom, left + width + right)
    padded = OVERLAP_ADD(cells, size=size, stride=stride, dilation=(1, 1))
    return padded[..., top : top + height, left : left + width]


AVG_POOL2D = Op("avg_pool2d", _window_means, _spread_over_windows, kind="reduction")


def _average_images(
    op: str,
    x: Tensor,
    kernel_size: Dims,
    stride: Dims | None,
    padding: Dims | str,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int | None,
) -> Tensor:
    if x.ndim == 3:
        options = kernel_size, stride, padding, ceil_mode, count_include_pad, divisor
        return _average_images(op, x[None], *options).squeeze(0)
    if divisor == 0:
        raise ValueError(f"{op}: got divisor_override=0, expected another number or None")
    kernel, stride, asked, border = pool_geometry(
        op, x.shape[2:], kernel_size, stride, padding, (1, 1), ceil_mode
    )
    pool = functools.partial(apply, AVG_POOL2D, kernel=kernel, stride=stride)
    if divisor or border == (asked if count_include_pad else ((0, 0), (0, 0))):
        return pool(x, padding=border, divisor=divisor or math.prod(kernel))
    # Windows at the edge count fewer cells. Pooling an image of ones finds how many.
    counted = pad_images(x.new_ones(1, 1, *x.shape[2:]), asked, fill=count_include_pad)
    overhang = ((0, border[0][1] - asked[0][1]), (0, border[1][1] - asked[1][1]))
    return pool(x, padding=border, divisor=1) / pool(counted, padding=overhang, divisor=1)


def _average(
    op: str,
    x: Tensor,
    windows: list[Window],
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> Tensor:
    def pool(images: Tensor, kernel: Pair, stride: Pair, padding: Any, _: Pair) -> Tensor:
        options = ceil_mode, count_include_pad, divisor and 1
        return _average_images(op, images, kernel, stride, padding, *options)

    y = _in_planes(x, windows, pool)
    return y / divisor if divisor else y


@export
@widened
def avg_pool1d(
    input: TensorLike,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims | str = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """`avg_pool2d` for (N, C, L) sequences."""
    op = "avg_pool1d"
    x, windows = checked_batch(op, input, 1), pool_windows(op, 1, kernel_size, stride, padding, 1)
    return _average(op, x, windows, ceil_mode, count_include_pad)


@export
@widened
def avg_pool2d(
    input: TensorLike,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims | str = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The average of each window. Padding counts as zeros unless `count_include_pad` is False."""
    options = kernel_size, stride or None, padding, ceil_mode, count_include_pad, divisor_override
    return _average_images("avg_pool2d", checked_batch("avg_pool2d", input, 2), *options)


@export
@widened
def avg_pool3d(
    input: TensorLike,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims | str = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """`avg_pool2d` for (N, C, D, H, W) volumes."""
    op = "avg_pool3d"
    x, windows = checked_batch(op, input, 3), pool_windows(op, 3, kernel_size, stride, padding, 1)
    return _average(op, x, windows, ceil_mode, count_include_pad, divisor_override)


def adaptive_sizes(op: str, x: Tensor, axes: int, output_size: OutputSize) -> list[Pair]:
    """For each of the last axes, its size and the number of windows along it."""
    extent = x.shape[-axes:]
    if 0 in extent:
        raise ValueError(
            f"{op}: got shape {x.shape}, expected at least 1 along the last {axes} axes"
        )
    if isinstance(output_size, Sequence) and len(output_size) == axes:
        output_size = [extent[i] if n is None else n for i, n in enumerate(output_size)]
    return list(zip(extent, per_axis(op, "output_size", output_size, axes), strict=True))


def adaptive_average(op: str, axes: int, input: TensorLike, output_size: OutputSize) -> Tensor:
    x = checked_batch(op, input, axes)
    pairs = adaptive_sizes(op, x, axes, output_size)
    if all(size % count == 0 for size, count in pairs):
        return _average(op, x, [(size // count, size // count, 0, 1) for size, count in pairs])
    for dim, (size, count) in enumerate(pairs, x.ndim - axes):
        if count == 1:
            x = x.mean(dim, keepdim=True)
            continue
        if count == 2:  # Halves need no tables, so an exported graph follows a dynamic size.
            halves = x.narrow(dim, 0, -(-size // 2)), x.narrow(dim, size // 2, size - size // 2)
            x = stack([half.mean(dim) for half in halves], dim)
            continue
        windows = np.arange(count)[:, None]
        starts, stops = windows * size // count, -(-(windows + 1) * size // count)
        # A short window lists its last cell twice, at half the weight.
        cells = np.minimum(starts + np.arange((stops - starts).max()), stops - 1)
        repeats = np.where(cells == stops - 1, (cells == stops - 1).sum(1, keepdims=True), 1)
        x = resample(x, dim=dim, cells=cells, weights=1 / ((stops - starts) * repeats))
    return x


@export
@widened
def adaptive_avg_pool1d(input: TensorLike, output_size: OutputSize) -> Tensor:
    """`adaptive_avg_pool2d` for sequences."""
    return adaptive_average("adaptive_avg_pool1d", 1, input, output_size)


@export
@widened
def adaptive_avg_pool2d(input: TensorLike, output_size: OutputSize) -> Tensor:
    """Averages over a grid of windows, chosen to give `output_size`. None keeps a size."""
    return adaptive_average("adaptive_avg_pool2d", 2, input, output_size)


@export
@widened
def adaptive_avg_pool3d(input: TensorLike, output_size: OutputSize) -> Tensor:
    """`adaptive_avg_pool2d` for volumes."""
    return adaptive_average("adaptive_avg_pool3d", 3, input, output_size)


def _power_pool(
    op: str,
    axes: int,
    input: TensorLike,
    p: float,
    kernel_size: Dims,
    stride: Dims | None,
    ceil_mode: bool,
) -> Tensor:
    x, windows = checked_batch(op, input, axes), pool_windows(op, axes, kernel_size, stride, 0, 1)
    if p == 0:
        raise ValueError(f"{op}: got norm_type=0, expected another number")
    if math.isinf(p):
        sign = math.copysign(1, p)
        return sign * largest(op, sign * x.abs(), windows, ceil_mode)
    total = _average(op, x**p, windows, ceil_mode) * math.prod(window[0] for window in windows)
    return where(
        total == 0, 0, where(total == 0, 1, total) ** (1 / p)
    )  # The root's slope at 0 is ∞.


@export
@widened
def lp_pool1d(
    input: TensorLike,
    norm_type: float,
    kernel_size: Dims,
    stride: Dims | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """`lp_pool2d` for sequences."""
    return _power_pool("lp_pool1d", 1, input, norm_type, kernel_size, stride, ceil_mode)


@export
@widened
def lp_pool2d(
    input: TensorLike,
    norm_type: float,
    kernel_size: Dims,
    stride: Dims | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """(Σ xᵖ)^(1/p) over each window, where p is `norm_type`."""
    return _power_pool("lp_pool2d", 2, input, norm_type, kernel_size, stride, ceil_mode)


@export
@widened
def lp_pool3d(
    input: TensorLike,
    norm_type: float,
    kernel_size: Dims,
    stride: Dims | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """`lp_pool2d` for volumes."""
    return _power_pool("lp_pool3d", 3, input, norm_type, kernel_size, stride, ceil_mode)
