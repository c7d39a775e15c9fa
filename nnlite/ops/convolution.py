"""Convolution: lay each window out as a column, and multiply by the filters as one matrix."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nnlite.ops.fusion import fused
from nnlite.ops.operands import TensorLike, alike
from nnlite.ops.windows import (
    Padding,
    Pair,
    PairLike,
    as_pair,
    check_fit,
    overlap_add,
    pad_images,
    resolve_padding,
    span,
    windows,
)

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


@fused
def _conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    *,
    stride: Pair,
    padding: Padding,
    dilation: Pair,
    groups: int,
) -> Tensor:
    filters, channels, height, width = weight.shape
    patches = windows(pad_images(x, padding), (height, width), stride, dilation)
    n, *_, rows, columns = patches.shape
    taps = channels * height * width
    a_row_per_filter = weight.reshape(groups, filters // groups, taps)
    a_column_per_window = patches.reshape(n, groups, taps, rows * columns)
    y = (a_row_per_filter @ a_column_per_window).reshape(n, filters, rows, columns)
    return y if bias is None else y + bias.reshape(filters, 1, 1)


def conv2d(
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: PairLike = 1,
    padding: PairLike | str = 0,
    dilation: PairLike = 1,
    groups: int = 1,
) -> Tensor:
    """Slide (out, in / groups, kH, kW) filters over (N, in, H, W) images.

    `padding` is a number of zeros, "valid" for none, or "same" for ceil(size / stride) outputs.
    """
    x, w, b = alike("conv2d", input, weight, bias)
    _check_layer("conv2d", "H, W", x, w, b, groups)
    if x.ndim == 3:
        return conv2d(x.unsqueeze(0), w, b, stride, padding, dilation, groups).squeeze(0)
    return _convolve("conv2d", x, w, b, stride, padding, dilation, groups)


def conv1d(
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: PairLike = 1,
    padding: PairLike | str = 0,
    dilation: PairLike = 1,
    groups: int = 1,
) -> Tensor:
    """Slide (out, in / groups, k) filters over (N, in, L) sequences: images one row high."""
    x, w, b = alike("conv1d", input, weight, bias)
    _check_layer("conv1d", "L", x, w, b, groups)
    if x.ndim == 2:
        return conv1d(x.unsqueeze(0), w, b, stride, padding, dilation, groups).squeeze(0)
    if not isinstance(padding, str):
        padding = (0, as_pair("conv1d", "padding", padding, least=0)[1])
    images, filters = x.unsqueeze(2), w.unsqueeze(2)
    return _convolve("conv1d", images, filters, b, stride, padding, dilation, groups).squeeze(2)


def _convolve(
    op: str,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: PairLike,
    padding: PairLike | str,
    dilation: PairLike,
    groups: int,
) -> Tensor:
    size, kernel = x.shape[2:], (weight.shape[2], weight.shape[3])
    stride, dilation = as_pair(op, "stride", stride), as_pair(op, "dilation", dilation)
    border = resolve_padding(op, padding, size, kernel, stride, dilation)
    check_fit(op, size, kernel, border, dilation)
    return _conv2d(x, weight, bias, stride=stride, padding=border, dilation=dilation, groups=groups)


@fused
def _conv_transpose2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    *,
    stride: Pair,
    padding: Pair,
    dilation: Pair,
    groups: int,
    size: Pair,
) -> Tensor:
    n, channels, rows, columns = x.shape
    filters = weight.shape[1] * groups
    stamps = weight.reshape(groups, channels // groups, -1).mT
    patches = stamps @ x.reshape(n, groups, channels // groups, rows * columns)
    patches = patches.reshape(n, filters, *weight.shape[2:], rows, columns)
    (top, left), (height, width) = padding, size
    y = overlap_add(patches, (height + 2 * top, width + 2 * left), stride, dilation)
    y = y[:, :, top : top + height, left : left + width]
    return y if bias is None else y + bias.reshape(filters, 1, 1)


def conv_transpose2d(
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: PairLike = 1,
    padding: PairLike = 0,
    output_padding: PairLike = 0,
    groups: int = 1,
    dilation: PairLike = 1,
) -> Tensor:
    """The gradient of `conv2d` as a layer: each pixel stamps (in, out / groups, kH, kW) filters."""
    op = "conv_transpose2d"
    x, w, b = alike(op, input, weight, bias)
    _check_layer(op, "H, W", x, w, b, groups, transposed=True)
    if x.ndim == 3:
        return conv_transpose2d(
            x.unsqueeze(0), w, b, stride, padding, output_padding, groups, dilation
        ).squeeze(0)
    stride, dilation = as_pair(op, "stride", stride), as_pair(op, "dilation", dilation)
    padding = as_pair(op, "padding", padding, 0)
    extra = as_pair(op, "output_padding", output_padding, 0)
    if any(extra[i] >= max(stride[i], dilation[i]) for i in (0, 1)):
        raise ValueError(f"{op}: got output_padding={extra}, expected less than stride or dilation")
    height, width = (
        (x.shape[2 + i] - 1) * stride[i]
        + span(w.shape[2 + i], dilation[i])
        - 2 * padding[i]
        + extra[i]
        for i in (0, 1)
    )
    if min(height, width, *x.shape[2:]) < 1:
        raise ValueError(
            f"{op}: got shape {x.shape}, which gives images of size {(height, width)}, "
            "expected at least (1, 1)"
        )
    return _conv_transpose2d(
        x,
        w,
        b,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
        size=(height, width),
    )


def _check_layer(
    op: str,
    extent: str,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    groups: int,
    transposed: bool = False,
) -> None:
    ndim = 3 + extent.count(",")
    if weight.ndim != ndim or weight.numel() == 0:
        raise ValueError(
            f"{op}: got a weight of shape {weight.shape}, expected {ndim} axes, none empty"
        )
    if groups < 1 or weight.shape[0] % groups:
        raise ValueError(f"{op}: got groups={groups}, expected a divisor of {weight.shape[0]}")
    whole, split = weight.shape[0], weight.shape[1] * groups
    channels, filters = (whole, split) if transposed else (split, whole)
    if x.ndim not in (ndim - 1, ndim) or x.shape[1 - ndim] != channels:
        raise ValueError(
            f"{op}: got an input of shape {x.shape}, expected (N, {channels}, {extent}) "
            f"for a weight of shape {weight.shape}"
        )
    if bias is not None and bias.shape != (filters,):
        raise ValueError(f"{op}: got a bias of shape {bias.shape}, expected {(filters,)}")
