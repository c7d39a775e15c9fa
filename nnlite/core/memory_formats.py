"""The orders in which an image's elements can lie in memory. No result depends on them."""

import enum
import functools

import numpy as np

from nnlite.core.device import Array

__all__ = [
    "channels_last",
    "channels_last_3d",
    "contiguous_format",
    "layout",
    "memory_format",
    "preserve_format",
    "sparse_coo",
    "strided",
]


class memory_format(enum.Enum):
    """What `contiguous`, `clone` and `to` take. Kernels choose the layout of their own results."""

    preserve_format, contiguous_format, channels_last, channels_last_3d = range(4)

    @functools.cached_property
    def ndim(self) -> int | None:
        return {"channels_last": 4, "channels_last_3d": 5}.get(self.name)

    def describes(self, array: Array) -> bool:
        if self.ndim is None:
            return array.flags.c_contiguous
        return array.ndim == self.ndim and np.moveaxis(array, 1, -1).flags.c_contiguous


preserve_format, contiguous_format, channels_last, channels_last_3d = memory_format


class layout(enum.Enum):
    """Whether a tensor stores all its elements, or lists those that are not 0."""

    strided, sparse_coo = range(2)


strided, sparse_coo = layout
