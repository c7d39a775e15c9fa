"""Whether float32 keeps what tells a column's values apart. For times and ids it does not."""

import numpy as np

from nnlite.core.device import Array

#: Rounding may move a value by this share of its column's range.
_TOLERANCE = 1e-3


class Rounding:
    """What float32 does to each column, gathered from blocks of float64 rows."""

    def __init__(self, columns: int) -> None:
        self._low, self._high = np.full(columns, np.inf), np.full(columns, -np.inf)
        self._error, self._whole = np.zeros(columns), np.ones(columns, bool)

    def add(self, rows: Array) -> None:
        self._low = np.minimum(self._low, rows.min(0))
        self._high = np.maximum(self._high, rows.max(0))
        self._error = np.maximum(self._error, np.abs(rows - rows.astype(np.float32)).max(0))
        whole = rows[:, self._whole]
        self._whole[self._whole] = (whole == np.rint(whole)).all(0)

    @property
    def coarse(self) -> Array:
        """The columns whose values lie so close together that rounding shifts them visibly."""
        span = self._high - self._low
        coarse: Array = (span > 0) & (self._error > _TOLERANCE * span)
        return coarse

    @property
    def rounded_counts(self) -> Array:
        """The columns of whole numbers that it changes, and so may merge."""
        rounded: Array = self._whole & (self._error > 0) & (self._high > self._low)
        return rounded

    def may_blur(self) -> bool:
        return bool((self.coarse | self.rounded_counts).any())


def blurred_by_float32(rows: Array) -> Array:
    """For each column, whether rounding is large beside its range, or merges whole numbers."""
    rounding = Rounding(rows.shape[1])
    for block in np.array_split(rows, min(len(rows), 1 + rows.size // 2**20)):
        rounding.add(block)
    blurred = rounding.coarse
    for column in np.flatnonzero(rounding.rounded_counts & ~blurred):
        distinct = np.unique(rows[:, column]).astype(np.float32)
        blurred[column] = (distinct[1:] == distinct[:-1]).any()
    return blurred
