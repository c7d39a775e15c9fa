"""A line search for the strong Wolfe conditions (Nocedal and Wright, 2006, section 3.5).

A step meets them if the loss has fallen enough for its length, and the slope has flattened enough.
The search walks outward until two points enclose such a step, and then narrows that bracket.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from nnlite.core.device import Array

#: The least fall, as a share of what the first slope promises, and the most slope that may remain.
FALL, FLATNESS = 1e-4, 0.9


class Point(NamedTuple):
    """A step of length `t` along the line, and what is found there."""

    t: float
    loss: float
    slope: float
    grad: Array


def strong_wolfe(
    probe: Callable[[float], Point], start: Point, t: float, resolution: float, retries: int
) -> Point:
    """The best point found by a probe at `t` and at most `retries` more.

    A bracket narrower than `resolution` ends the search too.
    """

    def too_high(point: Point) -> bool:
        return not point.loss <= start.loss + FALL * point.t * start.slope  # So is a NaN.

    def flat(point: Point) -> bool:
        return abs(point.slope) <= -FLATNESS * start.slope

    previous, point, used = start, probe(t), 0
    while used < retries:
        if too_high(point) or (used > 1 and point.loss >= previous.loss):
            break
        if flat(point):
            return point
        if point.slope >= 0:
            break
        nearest = point.t + 0.01 * (point.t - previous.t)
        previous, point = point, probe(_cubic_minimum(previous, point, nearest, 10 * point.t))
        used += 1
    else:
        return point if point.loss < start.loss else start

    low, high = (point, previous) if point.loss < previous.loss else (previous, point)
    crept = False
    for _ in range(used, retries):
        left, right = sorted((low.t, high.t))
        if right - left < resolution:
            break
        # A guess may lie near an end once. After that it is pulled in, so the bracket must shrink.
        t, margin = _cubic_minimum(low, high, left, right), 0.1 * (right - left)
        inner = min(max(t, left + margin), right - margin)
        crept = t != inner and not crept and left < t < right
        point = probe(t if crept else inner)
        if too_high(point) or point.loss >= low.loss:
            low, high = (point, low) if point.loss < low.loss else (low, point)
        elif flat(point):
            return point
        else:
            low, high = point, low if point.slope * (high.t - low.t) >= 0 else high
    return low


def _cubic_minimum(a: Point, b: Point, least: float, most: float) -> float:
    """Where the cubic with these two losses and slopes is lowest, or else the range's middle."""
    a, b = (a, b) if a.t < b.t else (b, a)
    try:
        bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.t - b.t)
        root = math.sqrt(bend * bend - a.slope * b.slope)
        t = b.t - (b.t - a.t) * (b.slope + root - bend) / (b.slope - a.slope + 2 * root)
    except (ValueError, ZeroDivisionError):
        t = math.nan
    return (least + most) / 2 if math.isnan(t) else min(max(t, least), most)
