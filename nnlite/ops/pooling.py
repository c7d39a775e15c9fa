"""Pooling: the largest or the average value of each window."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from nnlite.ops.fusion import fused
from nnlite.ops.indexing import take_along
from nnlite.ops.joining import stack
from nnlite.ops.operands import Shape, TensorLike, alike
from nnlite.ops.windows import (
    Padding,
    Pair,
    PairLike,
    as_pair,
    check_fit,
    pad_images,
    resolve_padding,
    span,
    windows,
)

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


@fused
def _max_pool2d(
    x: Tensor, *, kernel: Pair, stride: Pair, padding: Padding, dilation: Pair
) -> Tensor:
    def cells(images: Tensor, fill: float) -> Tensor:
        return windows(pad_images(images, padding, fill), kernel, stride, dilation).flatten(2, 3)

    values = cells(x, -math.inf)
    best = values.array.argmax(2, keepdims=True)
    # If a window holds only −∞, the gradient must still go to a real cell and not to the padding.
    first_real = cells(x.new_ones(1, 1, *x.shape[2:]), 0).array.argmax(2, keepdims=True)
    return take_along(values, 2, np.maximum(best, first_real)).squeeze(2)


def max_pool2d(
    input: TensorLike,
    kernel_size: PairLike,
    stride: PairLike | None = None,
    padding: PairLike | str = 0,
    dilation: PairLike = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest value in each window. Of several equal ones, the first gets the gradient."""
    x = _images("max_pool2d", input)
    return _max_pool("max_pool2d", x, kernel_size, stride, padding, dilation, ceil_mode)


def _max_pool(
    op: str,
    x: Tensor,
    kernel: PairLike,
    stride: PairLike | None,
    padding: PairLike | str,
    dilation: PairLike,
    ceil_mode: bool,
) -> Tensor:
    if x.ndim == 3:
        return _max_pool(op, x[None], kernel, stride, padding, dilation, ceil_mode).squeeze(0)
    dilation = as_pair(op, "dilation", dilation)
    kernel, stride, _, border = _geometry(
        op, x.shape[2:], kernel, stride, padding, dilation, ceil_mode
    )
    return _max_pool2d(x, kernel=kernel, stride=stride, padding=border, dilation=dilation)


def max_pool1d(
    input: TensorLike,
    kernel_size: PairLike,
    stride: PairLike | None = None,
    padding: PairLike | str = 0,
    dilation: PairLike = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """`max_pool2d` for (N, C, L) sequences."""
    (x,) = alike("max_pool1d", input)
    if x.ndim not in (2, 3):
        raise ValueError(f"max_pool1d: got shape {x.shape}, expected (N, C, L) or (C, L)")
    kernel = (1, as_pair("max_pool1d", "kernel_size", kernel_size)[1])
    if not isinstance(padding, str):
        padding = (0, as_pair("max_pool1d", "padding", padding, least=0)[1])
    images = x.unsqueeze(-2)
    return _max_pool("max_pool1d", images, kernel, stride, padding, dilation, ceil_mode).squeeze(-2)


@fused
def _avg_pool2d(x: Tensor, *, kernel: Pair, stride: Pair, padding: Padding, divisor: int) -> Tensor:
    return windows(pad_images(x, padding), kernel, stride, (1, 1)).sum((2, 3)) / divisor


def avg_pool2d(
    input: TensorLike,
    kernel_size: PairLike,
    stride: PairLike | None = None,
    padding: PairLike | str = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The average of each window. Padding counts as zeros unless `count_include_pad` is False."""
    x = _images("avg_pool2d", input)
    if x.ndim == 3:
        options = (kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)
        return avg_pool2d(x.unsqueeze(0), *options).squeeze(0)
    if divisor_override == 0:
        raise ValueError("avg_pool2d: got divisor_override=0, expected another number or None")
    kernel, stride, asked, border = _geometry(
        "avg_pool2d", x.shape[2:], kernel_size, stride, padding, (1, 1), ceil_mode
    )
    pool = functools.partial(_avg_pool2d, kernel=kernel, stride=stride)
    if divisor_override or border == (asked if count_include_pad else ((0, 0), (0, 0))):
        return pool(x, padding=border, divisor=divisor_override or math.prod(kernel))
    # Windows at the edge count fewer cells. Pooling an image of ones finds how many.
    counted = pad_images(x.new_ones(1, 1, *x.shape[2:]), asked, fill=count_include_pad)
    overhang = ((0, border[0][1] - asked[0][1]), (0, border[1][1] - asked[1][1]))
    return pool(x, padding=border, divisor=1) / pool(counted, padding=overhang, divisor=1)


def adaptive_avg_pool2d(input: TensorLike, output_size: int | Sequence[int | None]) -> Tensor:
    """Averages over a grid of windows, chosen to give `output_size`. None keeps a size."""
    op = "adaptive_avg_pool2d"
    x = _images(op, input)
    if isinstance(output_size, Sequence) and len(output_size) == 2:
        output_size = [x.shape[i - 2] if n is None else n for i, n in enumerate(output_size)]
    rows, columns = as_pair(op, "output_size", output_size)  # type: ignore[arg-type]
    height, width = x.shape[-2:]
    check_fit(op, (height, width), (1, 1), ((0, 0), (0, 0)), (1, 1))
    if height % rows == 0 and width % columns == 0:
        return avg_pool2d(x, (height // rows, width // columns))
    for dim, count in ((-2, rows), (-1, columns)):
        x, size = x.movedim(dim, 0), x.shape[dim]
        means = [x[i * size // count : -(-(i + 1) * size // count)].mean(0) for i in range(count)]
        x = stack(means, dim)
    return x


def _images(op: str, input: TensorLike) -> Tensor:
    x: Tensor = alike(op, input)[0]
    if x.ndim not in (3, 4):
        raise ValueError(f"{op}: got shape {x.shape}, expected (N, C, H, W) or (C, H, W)")
    return x


def _geometry(
    op: str,
    size: Shape,
    kernel_size: PairLike,
    stride: PairLike | None,
    padding: PairLike | str,
    dilation: Pair,
    ceil_mode: bool,
) -> tuple[Pair, Pair, Padding, Padding]:
    """The kernel, the stride, the padding asked for, and that padding with `ceil_mode`'s extra."""
    kernel = as_pair(op, "kernel_size", kernel_size)
    stride = kernel if stride is None else as_pair(op, "stride", stride)
    asked = resolve_padding(op, padding, size, kernel, stride, dilation)
    if padding != "same" and any(2 * asked[i][0] > kernel[i] for i in (0, 1)):
        raise ValueError(f"{op}: got padding={padding}, expected at most half the kernel {kernel}")

    def rounded_up(i: int) -> Pair:
        before, after = asked[i]
        slack = size[i] + before + after - span(kernel[i], dilation[i])
        extra = -slack % stride[i]
        # One more window, as long as it starts before the image ends.
        return before, after + (extra if slack + extra < size[i] + before else 0)

    border = (rounded_up(0), rounded_up(1)) if ceil_mode else asked
    check_fit(op, size, kernel, border, dilation)
    return kernel, stride, asked, border
