"""Max-pooling: the largest value of each window."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from nnlite.core.primitives import ARGMAX, RESHAPE, SUM, WHERE
from nnlite.core.tensor_base import wrap
from nnlite.ops.fusion import fused
from nnlite.ops.operands import Shape, TensorLike, same_dtype
from nnlite.ops.windows import (
    WINDOWS,
    Padding,
    Pair,
    PairLike,
    as_pair,
    check_fit,
    pad_images,
    resolve_padding,
    span,
)

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


@fused("max_pool2d", saves_result=False)
def _max_pool2d(
    x: Tensor, *, kernel: Pair, stride: Pair, padding: Padding, dilation: Pair
) -> Tensor:
    def cells(images: Tensor, fill: float) -> Any:
        """(N, C, cells of a window, rows, columns)."""
        padded = pad_images(images, padding, fill)
        windows = WINDOWS(padded, kernel=kernel, stride=stride, dilation=dilation)
        n, c, height, width, rows, columns = windows.shape
        return RESHAPE(windows, shape=(n, c, height * width, rows, columns))

    values = cells(x, -math.inf)
    best = ARGMAX(values, dim=2, keepdim=True)
    # The padding holds −∞. In a window of nothing else it may come first, but a real cell must win.
    is_real = cells(wrap(x.xp.ones((1, 1, *x.shape[2:]), bool)), False)
    first_real = ARGMAX(is_real, dim=2, keepdim=True)
    best = WHERE(best < first_real, first_real, best)
    # Keep the winner alone, so that it alone gets the gradient.
    wins = best == wrap(x.xp.arange(values.shape[2]).reshape(-1, 1, 1))
    largest: Tensor = SUM(WHERE(wins, values, 0), dims=(2,), keepdim=False)
    return largest


def max_pool2d(
    input: TensorLike,
    kernel_size: PairLike,
    stride: PairLike | None = None,
    padding: PairLike | str = 0,
    dilation: PairLike = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The largest value in each window. Of several equal ones, the first gets the gradient."""
    x = checked_images("max_pool2d", input)
    return max_pool("max_pool2d", x, kernel_size, stride, padding, dilation, ceil_mode)


def max_pool(
    op: str,
    x: Tensor,
    kernel: PairLike,
    stride: PairLike | None,
    padding: PairLike | str,
    dilation: PairLike,
    ceil_mode: bool,
) -> Tensor:
    if x.ndim == 3:
        return max_pool(op, x[None], kernel, stride, padding, dilation, ceil_mode).squeeze(0)
    dilation = as_pair(op, "dilation", dilation)
    kernel, stride, _, border = pool_geometry(
        op, x.shape[2:], kernel, stride, padding, dilation, ceil_mode
    )
    return _max_pool2d(x, kernel=kernel, stride=stride, padding=border, dilation=dilation)


def checked_images(op: str, input: TensorLike) -> Tensor:
    x: Tensor = same_dtype(op, input)[0]
    if x.ndim not in (3, 4):
        raise ValueError(f"{op}: got shape {x.shape}, expected (N, C, H, W) or (C, H, W)")
    return x


def pool_geometry(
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
