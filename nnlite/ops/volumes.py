"""Convolution of (N, C, D, H, W) volumes, as that of images with their depth in the channels."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nnlite.ops.conv2d import check_layer, convolve
from nnlite.ops.convolution import convolve_transposed, transposed_size
from nnlite.ops.exporting import export
from nnlite.ops.operands import (
    Dims,
    TensorLike,
    same_dtype,
)
from nnlite.ops.per_axis import per_axis
from nnlite.ops.precision import autocast_as
from nnlite.ops.windows import OVERLAP_ADD, WINDOWS, check_fit, pad_images, resolve_padding

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


@export
def conv3d(
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: Dims = 1,
    padding: Dims | str = 0,
    dilation: Dims = 1,
    groups: int = 1,
) -> Tensor:
    """Slide (out, in / groups, kD, kH, kW) filters over (N, in, D, H, W) volumes."""
    op = "conv3d"
    x, w, b = same_dtype(op, input, weight, bias)
    check_layer(op, "D, H, W", x, w, b, groups)
    if x.ndim == 4:
        return conv3d(x[None], w, b, stride, padding, dilation, groups).squeeze(0)
    stride, dilation = per_axis(op, "stride", stride, 3), per_axis(op, "dilation", dilation, 3)
    deep: Dims | str = padding
    if not isinstance(padding, str):
        first, *padding = per_axis(op, "padding", padding, 3, least=0)
        deep = (first, 0)
    n, channels, depth, height, width = x.shape
    planes, size = x.flatten(3), (depth, height * width)
    kernel, step, gap = (w.shape[2], 1), (stride[0], 1), (dilation[0], 1)
    border = resolve_padding(op, deep, size, kernel, step, gap)
    check_fit(op, size, kernel, border, gap)
    # Each window along the depth becomes one image, with kD times the channels.
    slabs = WINDOWS(pad_images(planes, border), kernel=kernel, stride=step, dilation=gap)
    count = slabs.shape[4]
    images = slabs.movedim(4, 1).reshape(n * count, channels * kernel[0], height, width)
    y = convolve(op, images, w.flatten(1, 2), b, stride[1:], padding, dilation[1:], groups)
    return y.unflatten(0, (n, count)).transpose(1, 2).contiguous()


@export
@autocast_as("conv_transpose3d")
def conv_transpose3d(
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: Dims = 1,
    padding: Dims = 0,
    output_padding: Dims = 0,
    groups: int = 1,
    dilation: Dims = 1,
) -> Tensor:
    """The gradient of `conv3d` as a layer, with (in, out / groups, kD, kH, kW) filters."""
    op = "conv_transpose3d"
    x, w, b = same_dtype(op, input, weight, bias)
    check_layer(op, "D, H, W", x, w, b, groups, transposed=True)
    if x.ndim == 4:
        options = stride, padding, output_padding, groups, dilation
        return conv_transpose3d(x[None], w, b, *options).squeeze(0)
    stride, dilation = per_axis(op, "stride", stride, 3), per_axis(op, "dilation", dilation, 3)
    padding = per_axis(op, "padding", padding, 3, least=0)
    extra = per_axis(op, "output_padding", output_padding, 3, least=0)
    size = transposed_size(op, x.shape, w.shape[2:], stride, padding, extra, dilation)
    n, depth, filters, area = len(x), x.shape[2], w.shape[1] * groups, size[1] * size[2]
    # Each plane stamps a slab that is kD deep, and the slabs add up where they overlap.
    planes, window = x.transpose(1, 2).flatten(0, 1), (stride[1:], padding[1:], extra[1:])
    slabs = convolve_transposed(op, planes, w.flatten(1, 2), None, *window, groups, dilation[1:])
    slabs = slabs.reshape(n, depth, filters, w.shape[2], 1, area).movedim(1, 4)
    whole = (size[0] + 2 * padding[0], area)
    y: Tensor = OVERLAP_ADD(slabs, size=whole, stride=(stride[0], 1), dilation=(dilation[0], 1))
    y = y[:, :, padding[0] : padding[0] + size[0]].reshape(n, filters, *size)
    return y.contiguous() if b is None else y + b.reshape(filters, 1, 1, 1)
