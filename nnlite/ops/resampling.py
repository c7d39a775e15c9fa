"""New slices along an axis as weighted sums of old ones, for interpolation and adaptive pools."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from nnlite.core.device import Array
from nnlite.ops.fusion import fused
from nnlite.ops.indexing import index_select

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


@fused("resample")
def resample(x: Tensor, *, dim: int, cells: Array, weights: Array | None) -> Tensor:
    """Σ weights·x[cells] for each row of the two tables. With no weights, a row is one cell."""
    if weights is None:
        times = len(cells) // x.shape[dim]
        if not np.array_equal(cells.ravel(), np.arange(x.shape[dim]).repeat(times)):
            return index_select(x, dim, cells.ravel())
        # Plain repeats have a cheaper gradient.
        copies = x.unsqueeze(dim + 1).expand(*x.shape[: dim + 1], times, *x.shape[dim + 1 :])
        return copies.clone().flatten(dim, dim + 1)
    shares = weights.reshape(*weights.shape, *[1] * (x.ndim - 1 - dim))
    return (index_select(x, dim, cells.ravel()).unflatten(dim, cells.shape) * shares).sum(dim + 1)
