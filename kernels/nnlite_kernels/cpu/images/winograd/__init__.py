"""Winograd's convolution: up to six times fewer multiplications, in all three passes.

Images are cut into tiles and moved to Winograd's points (`transforms` has the mathematics). There,
each point is a plain matrix product over the channels. That mixes a tile's values, so each result
is then checked against its own terms (`rounding`), and summed directly if they are too small.
"""

import math
from typing import NamedTuple

import numpy as np

from nnlite_kernels import Array
from nnlite_kernels.cpu.census import all_finite
from nnlite_kernels.cpu.images import direct, sparse
from nnlite_kernels.cpu.images.geometry import Window, by_group, with_fastest
from nnlite_kernels.cpu.images.winograd import forward, gradient
from nnlite_kernels.cpu.images.winograd.check_gradient import check_gradient
from nnlite_kernels.cpu.images.winograd.check_outputs import check_outputs
from nnlite_kernels.cpu.images.winograd.profiles import GAIN, ZEROS, profile
from nnlite_kernels.cpu.images.winograd.transforms import Axis


class Winograd(NamedTuple):
    """The technique with this tile, for a stride of 1, where the values suit it."""

    down: Axis
    across: Axis

    def correlate(
        self, x: Array, filters: Array, bias: Array | None, window: Window, out: Array
    ) -> None:
        filters = with_fastest(filters, 4)
        if not self._try_correlate(x, filters, bias, window, out):
            direct.correlate(x, filters, bias, window, out)

    def _try_correlate(
        self, x: Array, filters: Array, bias: Array | None, window: Window, out: Array
    ) -> bool:
        groups, banks = len(filters), filters.transpose(0, 3, 1, 2, 4)
        notes = [profile(bank, filters=True) for bank in banks]
        if not all(map(_suits, notes, banks)):
            return False
        if groups == 1 and sparse.suits(x, window):
            sparse.correlate(x, filters, bias, window, out)
            return True
        for group, y in enumerate(by_group(out, groups)):
            images, bank = by_group(x, groups)[group], banks[group]
            shift = None if bias is None else bias[group * y.shape[3] :]
            forward.correlate(self, images, bank, shift, window, y)
            if not check_outputs(self, images, bank, notes[group], shift, window, y):
                return False
        return True

    def filter_gradient(self, x: Array, grad: Array, window: Window, groups: int) -> Array:
        if groups == 1 and sparse.suits(grad, window) and all_finite(x):
            return sparse.filter_gradient(x, grad, window, groups)
        found = []
        for images, slopes in zip(by_group(x, groups), by_group(grad, groups), strict=True):
            found.append(gradient.filter_gradient(self, images, slopes, window))
            if not check_gradient(self, images, slopes, window, found[-1]):
                return direct.filter_gradient(x, grad, window, groups)
        sums = found[0][None] if groups == 1 else np.stack(found)
        return sums.transpose(0, 2, 3, 1, 4)[None]


def _suits(notes: Array, bank: Array) -> bool:
    """Whether the filters with this profile are finite, and have no mask."""
    gain, zeros = notes[GAIN : ZEROS + 1].sum(1).tolist()
    return math.isfinite(gain) and not is_mask(zeros, bank.size)


def is_mask(zeros: int, weights: int) -> bool:
    """Whether more weights are 0 than by chance. What a mask hides must not touch the rounding."""
    return zeros > 2 + (weights >> 18)
