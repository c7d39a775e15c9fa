"""The sliding window behind convolution and pooling: its geometry, and the op that applies it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from nnlite.core.numerics import module_of
from nnlite.core.op import Op
from nnlite.core.primitives import EMBED
from nnlite.ops.operands import Shape

if TYPE_CHECKING:
    pass

Pair: TypeAlias = tuple[int, int]
PairLike: TypeAlias = int | Sequence[int]
#: ((top, bottom), (left, right))
Padding: TypeAlias = tuple[Pair, Pair]


def as_pair(op: str, what: str, value: PairLike, least: int = 1) -> Pair:
    """An option that is given once, or for height and width."""
    items = tuple(value) if isinstance(value, Sequence) else (value,)
    in_range = all(isinstance(n, int | np.integer) and n >= least for n in items)
    if len(items) not in (1, 2) or not in_range:
        raise ValueError(f"{op}: got {what}={value!r}, expected one or two integers >= {least}")
    return int(items[0]), int(items[-1])


def span(kernel: int, dilation: int) -> int:
    """How many cells a window covers from end to end."""
    return (kernel - 1) * dilation + 1


def resolve_padding(
    op: str, padding: PairLike | str, size: Shape, kernel: Pair, stride: Pair, dilation: Pair
) -> Padding:
    """The cells to add on each side of an image.

    "same" is TensorFlow's rule: just enough for ceil(size / stride) windows, the odd cell last.
    """
    if padding == "same":
        tall, wide = (
            max(0, (math.ceil(n / s) - 1) * s + span(k, d) - n)
            for n, k, s, d in zip(size, kernel, stride, dilation, strict=True)
        )
        return (tall // 2, tall - tall // 2), (wide // 2, wide - wide // 2)
    if isinstance(padding, str):
        if padding != "valid":
            raise ValueError(f"{op}: got padding={padding!r}, expected numbers, 'same' or 'valid'")
        return (0, 0), (0, 0)
    rows, columns = as_pair(op, "padding", padding, least=0)
    return (rows, rows), (columns, columns)


def check_fit(op: str, size: Shape, kernel: Pair, padding: Padding, dilation: Pair) -> None:
    """Raise unless at least one window fits in the padded image."""
    padded = (size[0] + sum(padding[0]), size[1] + sum(padding[1]))
    window = (span(kernel[0], dilation[0]), span(kernel[1], dilation[1]))
    if 0 in size or padded[0] < window[0] or padded[1] < window[1]:
        raise ValueError(
            f"{op}: got images of size {size}, {padded} with padding, "
            f"expected at least the window's {window}"
        )


def pad_images(x: Any, padding: Padding, fill: float = 0) -> Any:
    """(N, C, H, W) images inside a border."""
    (top, bottom), (left, right) = padding
    if not top + bottom + left + right:
        return x
    n, c, h, w = x.shape
    inside = (..., slice(top, top + h), slice(left, left + w))
    return EMBED(x, index=inside, shape=(n, c, top + h + bottom, left + w + right), fill=fill)


def _taps(shape: Shape, stride: Pair, dilation: Pair) -> list[tuple[int, int, tuple[slice, ...]]]:
    """For each cell (i, j) of the kernel, the cells of the image that it touches as it slides."""

    def along(axis: int, tap: int) -> slice:
        start = tap * dilation[axis]
        return slice(start, start + shape[4 + axis] * stride[axis], stride[axis])

    return [
        (i, j, (slice(None), slice(None), along(0, i), along(1, j)))
        for i, j in itertools.product(range(shape[2]), range(shape[3]))
    ]


def _windows(x: Any, *, kernel: Pair, stride: Pair, dilation: Pair) -> Any:
    """Every window of (N, C, H, W) images, as (N, C, kernel H, kernel W, out H, out W)."""
    out = [(x.shape[2 + i] - span(kernel[i], dilation[i])) // stride[i] + 1 for i in (0, 1)]
    windows = module_of(x).empty((*x.shape[:2], *kernel, *out), x.dtype)
    for i, j, cells in _taps(windows.shape, stride, dilation):
        windows[:, :, i, j] = x[cells]
    return windows


def _overlap_add(windows: Any, *, size: Shape, stride: Pair, dilation: Pair) -> Any:
    """Put windows back where they came from, adding where they overlap."""
    images = module_of(windows).zeros((*windows.shape[:2], *size), windows.dtype)
    for i, j, cells in _taps(windows.shape, stride, dilation):
        view = images[cells]
        view += windows[:, :, i, j]
    return images


# Each is the other's derivative.
WINDOWS: Op = Op(
    "windows",
    _windows,
    lambda g, input_shape, stride, dilation: OVERLAP_ADD(
        g, size=input_shape[2:], stride=stride, dilation=dilation
    ),
    kind="copy",
)
OVERLAP_ADD: Op = Op(
    "overlap_add",
    _overlap_add,
    lambda g, input_shape, stride, dilation: WINDOWS(
        g, kernel=input_shape[2:4], stride=stride, dilation=dilation
    )[..., : input_shape[4], : input_shape[5]],
    kind="copy",
)
