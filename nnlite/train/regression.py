"""Metrics of predictions against targets of the same shape. They work in float64."""

from typing import Any

import numpy as np

from nnlite.core.device import Array
from nnlite.train.metrics import Metric, Sums, counted_sum, shape_error
from nnlite.train.objective import Number, nonzero


def _errors(metric: Metric, output: Array, target: Array) -> Array:
    if output.shape != target.shape:
        raise shape_error(metric, [output.shape, target.shape], "the same shape")
    errors: Array = np.square(output.astype(np.float64) - target)
    return errors


class MSE(Metric):
    """The mean of (output − target)²."""

    name = "mse"

    def measure(self, output: Array, target: Array, counted: Array | None) -> Sums:
        return counted_sum(_errors(self, output, target), counted)


class PSNR(Metric):
    """10·log₁₀(peak²/MSE) in decibels. `per_sample` gives the mean of each sample's own PSNR."""

    name, higher_is_better = "psnr", True

    def __init__(self, peak: float = 1.0, *, per_sample: bool = False, select: Any = None) -> None:
        super().__init__(select=select)
        if not peak > 0:
            raise ValueError(f"PSNR: got peak={peak}, expected more than 0")
        self.peak, self.per_sample = peak, per_sample

    def _decibels(self, mse: Array) -> Number:
        with np.errstate(all="ignore"):
            return 10 * np.log10(self.peak**2 / mse)

    def measure(self, output: Array, target: Array, counted: Array | None) -> Sums:
        errors, within = _errors(self, output, target), tuple(range(1, target.ndim))
        if not self.per_sample:
            return counted_sum(errors, counted)
        if counted is None:
            return counted_sum(self._decibels(errors.mean(within)), None)
        counts = counted.sum(within)
        mse = np.where(counted, errors, 0).sum(within) / nonzero(counts)
        return counted_sum(self._decibels(mse), counts > 0)

    def value(self, *sums: Array) -> Number:
        mean = super().value(*sums)
        return mean if self.per_sample else self._decibels(mean)


class _Moments(Metric):
    """Count, means and centred sums for each output along `dim`, or with None, for all as one.

    Σy² − (Σy)²/n would cancel to nothing for targets far from 0, so batches are merged by the
    rule of Chan, Golub and LeVeque.
    """

    higher_is_better = True

    def __init__(self, *, dim: int | None = -1, select: Any = None) -> None:
        super().__init__(select=select)
        self.dim = dim

    def _columns(self, values: Array) -> Array:
        if values.ndim < 2 or self.dim is None:
            return values.reshape(-1, 1)
        return np.moveaxis(values, self.dim, -1).reshape(-1, values.shape[self.dim])

    def measure(self, output: Array, target: Array, counted: Array | None) -> Sums:
        real = self._columns(np.ones_like(target, bool) if counted is None else counted)
        errors, x, y = (
            np.where(real, self._columns(values), 0).astype(np.float64)
            for values in (_errors(self, output, target), output, target)
        )
        n = real.sum(0)
        mean_x, mean_y = x.sum(0) / nonzero(n), y.sum(0) / nonzero(n)
        x, y = (x - mean_x) * real, (y - mean_y) * real
        return [n, mean_x, mean_y, (x * x).sum(0), (y * y).sum(0), (x * y).sum(0), errors.sum(0)]

    def merge(self, total: Sums, part: Sums) -> Sums:
        if total[0].shape != part[0].shape:
            raise ValueError(
                f"{type(self).__name__}: got {len(total[0])} outputs and then {len(part[0])} on "
                f"axis {self.dim}. Name the outputs' axis with dim=, or pool them with dim=None"
            )
        n, _, _, xx, yy, xy, errors = super().merge(total, part)
        share = part[0] / nonzero(n)
        dx, dy, pull = part[1] - total[1], part[2] - total[2], total[0] * share
        means = [total[1] + dx * share, total[2] + dy * share]
        return [n, *means, xx + pull * dx * dx, yy + pull * dy * dy, xy + pull * dx * dy, errors]


class R2(_Moments):
    """1 − Σ(output − target)²/Σ(target − mean)², averaged over the outputs whose target varies."""

    name = "r2"

    def value(self, *sums: Array) -> Number:
        n, _, mean_y, _, yy, _, errors = sums
        return _mean_where(_varies(n, mean_y, yy), 1 - errors / yy)


class SquaredCorrelation(_Moments):
    """The other R²: Pearson's r squared, which forgives any offset and scale of the output."""

    name = "squared_correlation"

    def value(self, *sums: Array) -> Number:
        n, mean_x, mean_y, xx, yy, xy, _ = sums
        squares = np.where(_varies(n, mean_x, xx), xy / xx * xy / yy, 0)
        return _mean_where(_varies(n, mean_y, yy), squares)


def _varies(n: Array, mean: Array, centred_squares: Array) -> Number:
    """Rounding in the mean gives even a constant a little spread. NaN must count as varying."""
    return ~(centred_squares <= n * (1e-14 * mean) ** 2)


def _mean_where(defined: Array, values: Array) -> Number:
    return values[defined].sum() / defined.sum()
