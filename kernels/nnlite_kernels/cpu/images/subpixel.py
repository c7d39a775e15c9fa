"""A strided transposed convolution as one plain convolution, whose channels then become pixels.

With a stride of s, each pixel of the input owns s × s pixels of the result. Taking those as s²
times the channels fills the vectors when channels are few, as they are in a colour image.
"""

import numpy as np

from nnlite_kernels import Array
from nnlite_kernels.cpu.images.geometry import Correlate, Shape, Slide, Window
from nnlite_kernels.cpu.layout import in_c_order
from nnlite_kernels.cpu.runtime import ceil_div, empty, zeros


def spread(
    correlate: Correlate,
    y: Array,
    filters: Array,
    bias: Array | None,
    window: Window,
    size: Shape,
) -> Array:
    """Images of this size from `y`, for one group and no dilation."""
    (_, height, width, channels, outputs), tall, wide = filters.shape, *(s.stride for s in window)
    (down, top, rows), (across, left, cols) = map(_merged, window, size)
    whole = zeros((outputs, channels, down.taps * tall, across.taps * wide))
    whole[:, :, :height, :width] = filters[0].transpose(3, 2, 0, 1)
    blocks = whole.reshape(outputs, channels, down.taps, tall, across.taps, wide)
    blocks = blocks.transpose(2, 4, 0, 3, 5, 1)[::-1, ::-1]
    merged = blocks.reshape(1, down.taps, across.taps, outputs, tall * wide * channels)
    deep = empty((len(y), rows, cols, tall * wide * channels))
    bias = None if bias is None else np.tile(bias, tall * wide)
    correlate(y, merged, bias, Window(down, across), deep)
    lines = in_c_order(deep.reshape(-1, cols, tall, wide * channels).swapaxes(1, 2))
    images = lines.reshape(len(y), rows * tall, cols * wide, channels)
    return images[:, top : top + size[0], left : left + size[1]]


def _merged(slide: Slide, size: int) -> tuple[Slide, int, int]:
    """How the merged filter slides, the cells it makes before the first wanted, and its windows."""
    taps = ceil_div(slide.taps, slide.stride)
    skipped, before = divmod(-slide.first, slide.stride)
    return Slide(taps, 1, 1, skipped + 1 - taps), before, ceil_div(before + size, slide.stride)
