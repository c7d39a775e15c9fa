"""Helpers that many kernels share: splitting work, and elementary functions on vectors."""

import math

from nnlite_kernels.cpu.runtime.host import PAGE
from nnlite_kernels.cpu.runtime.language import (
    Floats,
    Vec,
    as_bits,
    as_floats,
    fma,
    helper,
    load,
    prefetch,
    where,
)


@helper
def ceil_div(a: int, b: int) -> int:
    """a / b, rounded up. Also for plain Python."""
    return (a + b - 1) // b


@helper
def round_up(a: int, multiple: int) -> int:
    """The first multiple of `multiple` from `a` on. Also for plain Python."""
    return (a + multiple - 1) // multiple * multiple


@helper
def span(task: int, n_tasks: int, size: int, unit: int) -> tuple[int, int]:
    """This task's share of `range(size)`, cut at multiples of `unit`. It may be empty."""
    units = (size + unit - 1) // unit
    return units * task // n_tasks * unit, min(units * (task + 1) // n_tasks * unit, size)


@helper
def stream(source: Floats, index: int, count: int) -> Vec:
    """`load`, for a pass over a long array. It asks for the next page, as processors do not."""
    prefetch(source, index + PAGE)
    return load(source, index, count)


@helper
def maximum(a: Vec, b: Vec) -> Vec:
    """The larger of each pair of lanes, or NaN if either is."""
    return where((a > b) | (a != a), a, b)


@helper
def minimum(a: Vec, b: Vec) -> Vec:
    """The smaller of each pair of lanes, or NaN if either is."""
    return where((a < b) | (a != a), a, b)


@helper
def add_compensated(total: Vec, carry: Vec, term: Vec) -> tuple[Vec, Vec]:
    """A step of Kahan's sum, whose error does not grow with its length: the new total and carry."""
    term += carry
    new = total + term
    carry = term - (new - total)
    return new, where(abs(carry) < math.inf, carry, 0.0)


#: Adding this leaves a float no bits for a fraction: its low bits hold the nearest integer.
_ROUNDER = 1.5 * 2**23


@helper
def exp(x: Vec) -> Vec:
    """eˣ = 2ⁿ·eʳ with |r| ≤ ln(2)/2. Results too small to be normal floats are 0."""
    clipped = where(x > 89.0, 89.0, where(x < -86.5, -86.5, x))
    rounded = fma(clipped, 1.44269504089, _ROUNDER)
    n = rounded - _ROUNDER
    r = fma(n, 2.12194440e-4, fma(n, -0.693359375, clipped))  # ln 2 in two parts, the first exact
    # Twice the Taylor series, with 2ⁿ⁻¹ for the other factor, because 2¹²⁸ is no float.
    high = fma(fma(fma(fma(r, 2 / 5040, 2 / 720), r, 2 / 120), r, 2 / 24), r, 2 / 6)
    series = fma(fma(fma(high, r, 1.0), r, 2.0), r, 2.0)
    return where(x < -86.5, 0.0, series * as_floats((as_bits(rounded) + 126) << 23))


@helper
def sigmoid(x: Vec) -> Vec:
    """1 / (1 + e⁻ˣ)."""
    return 1.0 / (1.0 + exp(-x))


@helper
def tanh(x: Vec) -> Vec:
    """1 − 2 / (e²ˣ + 1), or the Taylor series near 0, where that difference cancels."""
    s = x * x
    series = fma(fma(fma(fma(s, 62 / 2835, -17 / 315), s, 2 / 15), s, -1 / 3) * s, x, x)
    return where(s < 0.09, series, 1.0 - 2.0 / (exp(x + x) + 1.0))
