"""Convolution: lay each window out as a column, and multiply by the filters as one matrix."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nnlite.core.primitives import MATMUL, RESHAPE
from nnlite.ops.exporting import export
from nnlite.ops.fusion import fused
from nnlite.ops.operands import TensorLike, same_dtype
from nnlite.ops.windows import (
    WINDOWS,
    Padding,
    Pair,
    PairLike,
    as_pair,
    check_fit,
    pad_images,
    resolve_padding,
)

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


@fused("conv2d", saves_result=False)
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
    patches = WINDOWS(
        pad_images(x, padding), kernel=(height, width), stride=stride, dilation=dilation
    )
    n, *_, rows, columns = patches.shape
    taps = channels * height * width
    a_row_per_filter = RESHAPE(weight, shape=(groups, filters // groups, taps))
    a_column_per_window = RESHAPE(patches, shape=(n, groups, taps, rows * columns))
    y: Tensor = RESHAPE(
        MATMUL(a_row_per_filter, a_column_per_window), shape=(n, filters, rows, columns)
    )
    return y if bias is None else y + RESHAPE(bias, shape=(filters, 1, 1))


@export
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
    x, w, b = same_dtype("conv2d", input, weight, bias)
    check_layer("conv2d", "H, W", x, w, b, groups)
    if x.ndim == 3:
        return conv2d(x.unsqueeze(0), w, b, stride, padding, dilation, groups).squeeze(0)
    return convolve("conv2d", x, w, b, stride, padding, dilation, groups)


def convolve(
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


def check_layer(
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
