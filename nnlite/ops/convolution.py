"""The other convolutions: along one axis, and transposed."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nnlite.ops.conv2d import check_layer, convolve
from nnlite.ops.exporting import export
from nnlite.ops.fusion import fused
from nnlite.ops.operands import Shape, TensorLike, same_dtype
from nnlite.ops.per_axis import per_axis
from nnlite.ops.windows import (
    OVERLAP_ADD,
    Pair,
    PairLike,
    as_pair,
    span,
)

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


@export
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
    x, w, b = same_dtype("conv1d", input, weight, bias)
    check_layer("conv1d", "L", x, w, b, groups)
    if x.ndim == 2:
        return conv1d(x.unsqueeze(0), w, b, stride, padding, dilation, groups).squeeze(0)
    if not isinstance(padding, str):
        padding = (0, as_pair("conv1d", "padding", padding, least=0)[1])
    images, filters = x.unsqueeze(2), w.unsqueeze(2)
    return convolve("conv1d", images, filters, b, stride, padding, dilation, groups).squeeze(2)


@fused("conv_transpose2d", saves_result=False)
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
    y: Tensor = OVERLAP_ADD(
        patches, size=(height + 2 * top, width + 2 * left), stride=stride, dilation=dilation
    )
    y = y[:, :, top : top + height, left : left + width]
    return y if bias is None else y + bias.reshape(filters, 1, 1)


@export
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
    x, w, b = same_dtype(op, input, weight, bias)
    check_layer(op, "H, W", x, w, b, groups, transposed=True)
    if x.ndim == 3:
        return conv_transpose2d(
            x.unsqueeze(0), w, b, stride, padding, output_padding, groups, dilation
        ).squeeze(0)
    return convolve_transposed(op, x, w, b, stride, padding, output_padding, groups, dilation)


@export
def conv_transpose1d(
    input: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: PairLike = 1,
    padding: PairLike = 0,
    output_padding: PairLike = 0,
    groups: int = 1,
    dilation: PairLike = 1,
) -> Tensor:
    """The gradient of `conv1d` as a layer, with (in, out / groups, k) filters."""
    op = "conv_transpose1d"
    x, w, b = same_dtype(op, input, weight, bias)
    check_layer(op, "L", x, w, b, groups, transposed=True)
    if x.ndim == 2:
        options = stride, padding, output_padding, groups, dilation
        return conv_transpose1d(x[None], w, b, *options).squeeze(0)
    step, gap = (1, *per_axis(op, "stride", stride, 1)), (1, *per_axis(op, "dilation", dilation, 1))
    border = 0, *per_axis(op, "padding", padding, 1, least=0)
    extra = 0, *per_axis(op, "output_padding", output_padding, 1, least=0)
    images, filters = x.unsqueeze(2), w.unsqueeze(2)
    return convolve_transposed(op, images, filters, b, step, border, extra, groups, gap).squeeze(2)


def convolve_transposed(
    op: str,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: PairLike,
    padding: PairLike,
    output_padding: PairLike,
    groups: int,
    dilation: PairLike,
) -> Tensor:
    stride, dilation = as_pair(op, "stride", stride), as_pair(op, "dilation", dilation)
    padding = as_pair(op, "padding", padding, 0)
    extra = as_pair(op, "output_padding", output_padding, 0)
    height, width = transposed_size(op, x.shape, weight.shape[2:], stride, padding, extra, dilation)
    return _conv_transpose2d(
        x,
        weight,
        bias,
        stride=stride,
        padding=padding,
        dilation=dilation,
        groups=groups,
        size=(height, width),
    )


def transposed_size(
    op: str,
    shape: Shape,
    kernel: Shape,
    stride: Shape,
    padding: Shape,
    extra: Shape,
    dilation: Shape,
) -> Shape:
    if any(e >= max(s, d) for e, s, d in zip(extra, stride, dilation, strict=True)):
        raise ValueError(f"{op}: got output_padding={extra}, expected less than stride or dilation")
    axes = zip(shape[2:], kernel, stride, padding, extra, dilation, strict=True)
    size = tuple((n - 1) * s + span(k, d) - 2 * p + e for n, k, s, p, e, d in axes)
    if min(*size, *shape[2:]) < 1:
        raise ValueError(
            f"{op}: got shape {shape}, which gives images of size {size}, "
            f"expected at least {(1,) * len(size)}"
        )
    return size
