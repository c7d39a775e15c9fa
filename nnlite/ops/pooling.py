"""The other pools: along one axis, and averages."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from nnlite.core.apply import apply
from nnlite.ops.exporting import export
from nnlite.ops.fusion import fused
from nnlite.ops.joining import stack
from nnlite.ops.max_pool import checked_images, max_pool, pool_geometry
from nnlite.ops.operands import TensorLike, same_dtype
from nnlite.ops.precision import widened
from nnlite.ops.windows import (
    WINDOWS,
    Padding,
    Pair,
    PairLike,
    as_pair,
    check_fit,
    pad_images,
)

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


@export
def max_pool1d(
    input: TensorLike,
    kernel_size: PairLike,
    stride: PairLike | None = None,
    padding: PairLike | str = 0,
    dilation: PairLike = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """`max_pool2d` for (N, C, L) sequences."""
    (x,) = same_dtype("max_pool1d", input)
    if x.ndim not in (2, 3):
        raise ValueError(f"max_pool1d: got shape {x.shape}, expected (N, C, L) or (C, L)")
    kernel = (1, as_pair("max_pool1d", "kernel_size", kernel_size)[1])
    if not isinstance(padding, str):
        padding = (0, as_pair("max_pool1d", "padding", padding, least=0)[1])
    images = x.unsqueeze(-2)
    return max_pool("max_pool1d", images, kernel, stride, padding, dilation, ceil_mode).squeeze(-2)


@fused("avg_pool2d")
def _avg_pool2d(x: Tensor, *, kernel: Pair, stride: Pair, padding: Padding, divisor: int) -> Tensor:
    cells = apply(WINDOWS, pad_images(x, padding), kernel=kernel, stride=stride, dilation=(1, 1))
    return cells.sum((2, 3)) / divisor


@export
@widened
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
    x = checked_images("avg_pool2d", input)
    if x.ndim == 3:
        options = (kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)
        return avg_pool2d(x.unsqueeze(0), *options).squeeze(0)
    if divisor_override == 0:
        raise ValueError("avg_pool2d: got divisor_override=0, expected another number or None")
    kernel, stride, asked, border = pool_geometry(
        "avg_pool2d", x.shape[2:], kernel_size, stride, padding, (1, 1), ceil_mode
    )
    pool = functools.partial(_avg_pool2d, kernel=kernel, stride=stride)
    if divisor_override or border == (asked if count_include_pad else ((0, 0), (0, 0))):
        return pool(x, padding=border, divisor=divisor_override or math.prod(kernel))
    # Windows at the edge count fewer cells. Pooling an image of ones finds how many.
    counted = pad_images(x.new_ones(1, 1, *x.shape[2:]), asked, fill=count_include_pad)
    overhang = ((0, border[0][1] - asked[0][1]), (0, border[1][1] - asked[1][1]))
    return pool(x, padding=border, divisor=1) / pool(counted, padding=overhang, divisor=1)


@export
@widened
def adaptive_avg_pool2d(input: TensorLike, output_size: int | Sequence[int | None]) -> Tensor:
    """Averages over a grid of windows, chosen to give `output_size`. None keeps a size."""
    op = "adaptive_avg_pool2d"
    x = checked_images(op, input)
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
