"""Moving the values of images about: between pixels, channels and columns."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from nnlite.ops.exporting import export
from nnlite.ops.operands import (
    Dims,
    Shape,
    TensorLike,
    read,
)
from nnlite.ops.windows import (
    OVERLAP_ADD,
    WINDOWS,
    Padding,
    Pair,
    as_pair,
    check_fit,
    pad_images,
    span,
)

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


def _window(
    op: str, size: Shape, kernel_size: Dims, dilation: Dims, padding: Dims, stride: Dims
) -> tuple[Pair, Pair, Padding, Pair]:
    kernel, gap = as_pair(op, "kernel_size", kernel_size), as_pair(op, "dilation", dilation)
    rows, columns = as_pair(op, "padding", padding, least=0)
    border = (rows, rows), (columns, columns)
    check_fit(op, size, kernel, border, gap)
    return kernel, gap, border, as_pair(op, "stride", stride)


@export
def unfold(
    input: TensorLike, kernel_size: Dims, dilation: Dims = 1, padding: Dims = 0, stride: Dims = 1
) -> Tensor:
    """Every window of (N, C, H, W) images, as a column of (N, C·kH·kW, windows)."""
    x = read("unfold", input)
    if x.ndim not in (3, 4):
        raise ValueError(f"unfold: got shape {x.shape}, expected (N, C, H, W) or (C, H, W)")
    if x.ndim == 3:
        return unfold(x[None], kernel_size, dilation, padding, stride).squeeze(0)
    kernel, gap, border, step = _window(
        "unfold", x.shape[2:], kernel_size, dilation, padding, stride
    )
    windows: Tensor = WINDOWS(pad_images(x, border), kernel=kernel, stride=step, dilation=gap)
    return windows.flatten(4).flatten(1, 3)


@export
def fold(
    input: TensorLike,
    output_size: Dims,
    kernel_size: Dims,
    dilation: Dims = 1,
    padding: Dims = 0,
    stride: Dims = 1,
) -> Tensor:
    """Put the columns of `unfold` back into images of `output_size`, adding where they overlap."""
    x, size = read("fold", input), as_pair("fold", "output_size", output_size)
    kernel, gap, border, step = _window("fold", size, kernel_size, dilation, padding, stride)
    padded = tuple(size[i] + sum(border[i]) for i in (0, 1))
    grid = [(padded[i] - span(kernel[i], gap[i])) // step[i] + 1 for i in (0, 1)]
    cells, count = math.prod(kernel), math.prod(grid)
    if x.ndim not in (2, 3) or x.shape[-2] % cells or x.shape[-1] != count:
        raise ValueError(f"fold: got shape {x.shape}, expected (N, C·{cells}, {count})")
    windows = x.reshape(math.prod(x.shape[:-2]), x.shape[-2] // cells, *kernel, *grid)
    y: Tensor = OVERLAP_ADD(windows, size=padded, stride=step, dilation=gap)
    y = y.narrow(2, border[0][0], size[0]).narrow(3, border[1][0], size[1]).contiguous()
    return y if x.ndim == 3 else y.squeeze(0)


def _permuted(x: Tensor, split: Shape, order: Shape, shape: Shape) -> Tensor:
    """A copy of x with its axes split and reordered, in a new shape."""
    y = x.reshape(split).permute(order)
    return (y.clone() if y.is_contiguous() else y.contiguous()).reshape(shape)


@export
def pixel_shuffle(input: TensorLike, upscale_factor: int) -> Tensor:
    """(..., C·r², H, W) as (..., C, H·r, W·r): r² channels become a square of pixels."""
    x, r = read("pixel_shuffle", input), upscale_factor
    if r < 1 or x.ndim < 3 or x.shape[-3] % r**2:
        raise ValueError(
            f"pixel_shuffle: got shape {x.shape} and the factor {r}, expected (..., C·{r}², H, W)"
        )
    *batch, channels, height, width = x.shape
    split = (math.prod(batch), channels // r**2, r, r, height, width)
    return _permuted(x, split, (0, 1, 4, 2, 5, 3), (*batch, split[1], height * r, width * r))


@export
def pixel_unshuffle(input: TensorLike, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    x, r = read("pixel_unshuffle", input), downscale_factor
    if r < 1 or x.ndim < 3 or x.shape[-2] % r or x.shape[-1] % r:
        raise ValueError(
            f"pixel_unshuffle: got shape {x.shape} and the factor {r}, "
            f"expected (..., C, H·{r}, W·{r})"
        )
    *batch, channels = x.shape[:-2]
    height, width = x.shape[-2] // r, x.shape[-1] // r
    split = (math.prod(batch), channels, height, r, width, r)
    return _permuted(x, split, (0, 1, 3, 5, 2, 4), (*batch, channels * r**2, height, width))


@export
def channel_shuffle(input: TensorLike, groups: int) -> Tensor:
    """(N, C, ...) with the channels of `groups` groups interleaved."""
    x = read("channel_shuffle", input)
    if groups < 1 or x.ndim < 3 or x.shape[1] % groups:
        raise ValueError(f"channel_shuffle: got shape {x.shape}, expected (N, C·{groups}, ...)")
    split = (len(x), groups, x.shape[1] // groups, math.prod(x.shape[2:]))
    return _permuted(x, split, (0, 2, 1, 3), x.shape)
