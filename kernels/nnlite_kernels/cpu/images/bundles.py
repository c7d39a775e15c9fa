"""Narrow groups, joined into bundles that fill a vector.

A group of four channels leaves most lanes idle. Several side by side are one wider group whose
weight is zero off its diagonal blocks. That takes no more vector operations, and stores whole
vectors. But 0·∞ is NaN, so beside a value that is not finite the groups go singly after all.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnlite_kernels import Array, Op, Result
from nnlite_kernels.cpu.census import all_finite
from nnlite_kernels.cpu.images.convolution import worth_a_kernel
from nnlite_kernels.cpu.runtime import LANES, empty_like


def bundled(convolve: Op) -> Op:
    """`convolve`, which may be transposed, with its narrow groups in bundles."""

    def op(
        x: Array, weight: Array, bias: Array | None, *, groups: int, **options: Any
    ) -> Result | None:
        count = _per_bundle(groups, max(len(weight) // groups, weight.shape[1]))
        if count == 1 or not worth_a_kernel(x, weight):
            return convolve(x, weight, bias, groups=groups, **options)
        wide = np.zeros((len(weight), count * weight.shape[1], *weight.shape[2:]), weight.dtype)
        blocks = _diagonal(wide, groups, count)
        blocks[...] = weight.reshape(blocks.shape)
        if (found := convolve(x, wide, bias, groups=groups // count, **options)) is None:
            return None
        y, wide_backward = found

        @functools.cache
        def singly() -> Any:
            return convolve(x, weight, bias, groups=groups, **options)

        def backward(needs: Sequence[bool], grad: Array) -> Sequence[Array | None]:
            for_x, for_wide, for_bias = wide_backward(needs, grad)
            if for_x is not None and not all_finite(grad):
                _mend(for_x, singly()[1]((True, False, False), grad)[0])
            if for_wide is None:
                return for_x, None, for_bias
            for_weight = empty_like(weight)
            for_weight[...] = _diagonal(for_wide, groups, count).reshape(weight.shape)
            return for_x, for_weight, for_bias

        if not all_finite(x):
            _mend(y, singly()[0])
        return y, backward

    return op


def _mend(result: Any, right: Array) -> None:
    """Finite results keep their bits, which must not depend on other groups or windows."""
    np.copyto(result, right, where=~np.isfinite(result))


def _per_bundle(groups: int, channels: int) -> int:
    """The most groups that fit a vector and leave none over. Depthwise has a better way."""
    if groups == 1 or not 1 < channels <= LANES:
        return 1
    return max(count for count in range(1, LANES // channels + 1) if groups % count == 0)


def _diagonal(wide: Array, groups: int, count: int) -> Array:
    """A view of each group's own block: (bundle, group, row, the rest)."""
    blocks = wide.reshape(groups // count, count, len(wide) // groups, count, -1)
    view: Array = np.einsum("bgrgc->bgrc", blocks)
    return view
