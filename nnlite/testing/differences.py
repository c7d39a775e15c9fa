"""Slopes from central differences, each with a bound on its error.

No one step suits every function. A long one meets curvature and nearby kinks, and a short one
drowns in rounding. So where the usual step leaves a doubt, a ladder of steps is tried.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nnlite.core.device import Array
from nnlite.testing.subject import Subject

_EPSILON = float(np.finfo(np.float64).eps)
_USUAL_STEP = 1e-5
#: A slope counts as known once its error is below this share of it.
_SETTLED = 1e-3


class Slope(NamedTuple):
    value: float
    error: float
    #: False at a kink, at a jump and at the edge of the function's domain.
    smooth: bool


@dataclass
class Comparison:
    """One leaf's gradient by both routes. An element that was not probed has an infinite error."""

    point: Array
    analytic: Array
    numeric: Array
    tolerance: Array
    kinked: Array

    def rejects(self, gradient: Array) -> Array:
        """Where `gradient` cannot be the true one."""
        agrees = abs(gradient - self.numeric) <= self.tolerance
        vertical = self.kinked & np.isinf(gradient)
        rejected: Array = ~(agrees | vertical | np.isinf(self.tolerance))
        return rejected

    @property
    def wrong(self) -> Array:
        return self.rejects(self.analytic)


def compare(
    subject: Subject, upstream: Array, rtol: float, atol: float, max_elements: int | None
) -> list[Comparison]:
    """For each leaf, the gradient of Σ upstream·results by backward and by differences."""
    probe, gradients = _Probe(subject, upstream), subject.gradients(upstream)
    # Where terms cancel to a slope of 0, backward is left with their rounding errors.
    residue = 1e-12 * max(abs(g[np.isfinite(g)]).max(initial=1) for g in gradients)
    comparisons = []
    for leaf, point, analytic in zip(
        subject.leaves.values(), subject.point(), gradients, strict=True
    ):
        numeric, error = np.zeros(leaf.shape), np.full(leaf.shape, np.inf)
        kinked = np.zeros(leaf.shape, bool)
        for index in _chosen(leaf.shape, max_elements):
            slope = probe.slope(leaf.array, index, analytic[index], rtol)
            numeric[index], error[index], kinked[index] = slope.value, slope.error, not slope.smooth
        tolerance = atol + rtol * abs(numeric) + 2 * error + residue * (abs(numeric) <= 2 * error)
        comparisons.append(Comparison(point, analytic, numeric, np.asarray(tolerance), kinked))
    return comparisons


def _chosen(shape: tuple[int, ...], limit: int | None) -> Iterator[tuple[int, ...]]:
    """Every element, or of too many, the first, the last and a random sample."""
    size = math.prod(shape)
    if limit is None or size <= limit:
        return np.ndindex(shape)
    inner = 1 + np.random.default_rng(0).choice(size - 2, max(limit - 2, 0), replace=False)
    return zip(*np.unravel_index([0, size - 1, *inner], shape), strict=True)


def attempt(evaluate: Callable[[], Array], like: Array) -> Array:
    """An op that refuses a point outside its domain is treated like one that returns NaN."""
    try:
        return evaluate()
    except ValueError:
        return np.full_like(like, np.nan)


class _Probe:
    """Moves one element at a time, and watches Σ upstream·results."""

    def __init__(self, subject: Subject, upstream: Array) -> None:
        self.subject = subject
        self.results = subject.values()
        self.counted = np.isfinite(self.results)
        self.centre, self.weights = self.results[self.counted], upstream[self.counted]

    def slope(self, array: Array, index: tuple[int, ...], claimed: float, rtol: float) -> Slope:
        x = float(array[index])
        if not math.isfinite(x):
            return Slope(0, math.inf, True)
        size = max(abs(x), 1)
        moved = np.zeros(self.centre.shape, bool)

        def sides(step: float) -> tuple[float, float]:
            """The central difference, and by how much the two one-sided ones differ."""
            slopes = []
            for target in (x - step, x + step):
                array[index] = target
                results = attempt(self.subject.values, self.results)
                array[index] = x
                if (np.isfinite(results) != self.counted).any():
                    return math.nan, math.nan
                change = results[self.counted] - self.centre
                moved[change != 0] = True
                slopes.append(float(self.weights @ change) / (target - x))
            return (slopes[0] + slopes[1]) / 2, slopes[1] - slopes[0]

        central, bend = sides(_USUAL_STEP * size)
        if abs(central - claimed) <= rtol * abs(central) and abs(bend) <= _SETTLED * abs(central):
            return Slope(central, 0, True)
        if not moved.any() and not self.counted.all():
            return Slope(0, math.inf, True)  # It may feed only results that are infinite.

        best, settled = Slope(0, math.inf, False), False
        step, shortest = 1e-2 * size, max(1e-9 * min(abs(x) or 1, 1), 100 * _EPSILON * abs(x))
        central, bend = sides(step)
        while (step := step / 10) >= max(shortest, 1e-40):
            longer, longer_bend = central, bend
            central, bend = sides(step)
            rounding = 4 * _EPSILON * float(abs(self.weights * self.centre)[moved].sum()) / step
            # Curvature's share of the bend shrinks with the step. What is left is a kink.
            kink = abs(10 * bend - longer_bend) / 9
            error = abs(central - longer) + kink + rounding
            if settled and not error < best.error:
                break
            known = error <= _SETTLED * abs(central)
            if error < best.error or (known and math.isfinite(error)):
                best, settled = Slope(central, error, known or error <= 10 * rounding), known
            if rounding >= best.error:
                break
        return best
