"""The centre and the spread of stored numbers, for (x − centre)/spread."""

from collections.abc import Iterator

import numpy as np

from nnlite.core.device import Array

Scales = tuple[list[float], list[float]]
#: The square of a target's scale must fit in float64.
_LARGEST = 1e150


def moments(grouped: Array) -> Scales:
    """The mean and deviation of each group in (N, groups, the rest); 1 if it never varies."""
    low, high = (x.astype(np.float64) for x in (grouped.min((0, 2)), grouped.max((0, 2))))
    if max(-low.min(), high.max()) > _LARGEST:
        raise ValueError(f"got a value beyond ±{_LARGEST:g} among the samples, expected less")
    # Sums of values from 0 to 1 neither overflow nor lose the digits below a large offset.
    span, count = np.where(high > low, high - low, 1), grouped.size / len(low)

    def shares() -> Iterator[Array]:
        blocks = np.array_split(grouped, 1 + grouped.size // 2**20)
        return ((block - low[:, None]) / span[:, None] for block in blocks)

    mean = np.sum([x.sum((0, 2)) for x in shares()], 0) / count
    variance = np.sum([np.square(x - mean[:, None]).sum((0, 2)) for x in shares()], 0) / count
    return (low + mean * span).tolist(), np.where(high > low, span * np.sqrt(variance), 1).tolist()


def of_column(values: Array, robust: bool) -> tuple[float, float]:
    """Gaps do not count. If `robust`, nor do outliers: it goes by the median and the deciles."""
    if not len(values := values[~np.isnan(values)]):
        return 0.0, 1.0
    (mean,), (deviation,) = moments(values.reshape(-1, 1, 1))
    if not robust:
        return mean, deviation
    low, median, high = np.quantile(values.astype(np.float64), [0.1, 0.5, 0.9]).tolist()
    return median, (high - low) / 2.56 or deviation  # The same, for a normal distribution.
