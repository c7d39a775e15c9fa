"""The functions that generated loops call, each good to a few units in the last place.

They work on `STEP` floats at a time, so that one vector's long chain of operations overlaps
another's. The rare ones, and rare arguments, go lane by lane to the C library.
"""

import math
from collections.abc import Callable

from nnlite_kernels.cpu.runtime import (
    CACHE_LINE,
    LANES,
    PAGE,
    Floats,
    Vec,
    any_lane,
    as_bits,
    as_floats,
    exp as normal_exp,
    floor,
    fma,
    helper,
    load_tile,
    maximum,
    minimum,
    new_tile,
    prefetch,
    prefetch_to_write,
    routine,
    scratch,
    sqrt,
    store_tile,
    trunc,
    where,
)

_VECTORS = 2
STEP = _VECTORS * LANES
_SIGN = 0x80000000
#: Adding this leaves a float no bits for a fraction: its low bits hold the nearest integer.
_ROUNDER = 1.5 * 2**23
# ln 2 in two parts, of which the first has exact products with small integers.
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.12194440e-4


@helper
def take(source: Floats, count: int) -> Vec:
    for line in range(0, STEP, CACHE_LINE):
        prefetch(source, PAGE + line)
    zero = new_tile(1, _VECTORS)
    return load_tile(zero, source, 0) if count >= STEP else load_tile(zero, source, 0, 1, count)


@helper
def put(target: Floats, values: Vec, count: int) -> None:
    for line in range(0, STEP, CACHE_LINE):
        prefetch_to_write(target, PAGE + line)
    if count >= STEP:
        store_tile(values, target, 0)
    else:
        store_tile(values, target, 0, 1, count)


@helper
def repeated(number: float) -> Vec:
    return number - new_tile(1, _VECTORS)


def _by_lane(function: Callable[[float, float], float]) -> Callable[[Vec, Vec], Vec]:
    scalar = helper(function)

    @routine
    def each_lane(a: Vec, b: Vec) -> Vec:
        first, second = scratch(Floats, STEP), scratch(Floats, STEP)
        store_tile(a, first, 0)
        store_tile(b, second, 0)
        for lane in range(STEP):
            first[lane] = scalar(first[lane], second[lane])
        return load_tile(a, first, 0)

    return each_lane


pow = _by_lane(lambda a, b: a**b)
_exact_remainder = _by_lane(lambda a, b: a % b)
_exact_floor_divide = _by_lane(lambda a, b: a // b)
_exact_sin = _by_lane(lambda x, _: math.sin(x))
_exact_cos = _by_lane(lambda x, _: math.cos(x))


@helper
def copysign(x: Vec, sign: Vec) -> Vec:
    return as_floats(as_bits(abs(x)) | as_bits(sign) & _SIGN)


@helper
def _halves(x: Vec) -> tuple[Vec, Vec]:
    """Two parts of 12 bits each, whose products with such parts are exact."""
    high = as_floats(as_bits(x) & 0xFFFFF000)
    return high, x - high


@helper
def _divide(a: Vec, b: Vec) -> tuple[Vec, Vec, bool]:
    """The floor of a/b and the remainder, and whether they are right in every lane."""
    whole, (high, low) = trunc(a / b), _halves(b)
    rest = a - whole * high - whole * low
    over = (rest != 0) & ((rest < 0) ^ (b < 0))
    # The quotient is too long for exact products, or b is infinite or nearly 0.
    wrong = ~((abs(whole) < 4096) & (abs(b) < 1e30) & (abs(b) > 1e-30))
    return where(over, whole - 1, whole), where(over, rest + b, rest), not any_lane(wrong)


@helper
def remainder(a: Vec, b: Vec) -> Vec:
    _, rest, is_right = _divide(a, b)
    return copysign(rest if is_right else _exact_remainder(a, b), b)


@helper
def floor_divide(a: Vec, b: Vec) -> Vec:
    whole, _, is_right = _divide(a, b)
    return whole if is_right else _exact_floor_divide(a, b)


@helper
def fmod(a: Vec, b: Vec) -> Vec:
    return copysign(remainder(abs(a), abs(b)), a)


@helper
def hypot(a: Vec, b: Vec) -> Vec:
    large = maximum(abs(a), abs(b))
    scale = where(large > 2.0**60, 2.0**-70, where(large < 2.0**-50, 2.0**100, 1.0))
    length = sqrt(a * scale * (a * scale) + b * scale * (b * scale)) / scale
    return where((abs(a) == math.inf) | (abs(b) == math.inf), math.inf, length)


# Exponentials


@helper
def _exp_parts(x: Vec) -> tuple[Vec, Vec]:
    """p and n, where eˣ = (1 + p)·2ⁿ."""
    n = fma(x, 1.44269504089, _ROUNDER) - _ROUNDER
    r = fma(n, -_LN2_LOW, fma(n, -_LN2_HIGH, x))
    series = fma(fma(fma(fma(fma(r, 1 / 5040, 1 / 720), r, 1 / 120), r, 1 / 24), r, 1 / 6), r, 0.5)
    return fma(series, r * r, r), n


@helper
def _two_to(n: Vec) -> Vec:
    return as_floats(as_bits(n + (_ROUNDER + 127)) << 23)


@helper
def exp(x: Vec) -> Vec:
    """With 2ⁿ in two factors, so that results reach the largest floats and the denormal ones."""
    p, n = _exp_parts(where(x > 89.0, 89.0, where(x < -104.0, 0.0, x)))
    half = floor(0.5 * n)
    scale = _two_to(half)
    return where(x < -104.0, 0.0, fma(p, scale, scale) * _two_to(n - half))


@helper
def exp2(x: Vec) -> Vec:
    """The whole part is exact."""
    x = where(x > 129.0, 129.0, where(x < -151.0, -151.0, x))
    n = floor(x + 0.5)
    p, extra = _exp_parts((x - n) * 0.693147181)
    scale = _two_to(floor(0.5 * n))
    return fma(p, scale, scale) * _two_to(n + extra - floor(0.5 * n))


@helper
def expm1(x: Vec) -> Vec:
    p, n = _exp_parts(where(x > 89.0, 89.0, where(x < -20.0, -20.0, x)))
    half = _two_to(n - 1)
    return where(abs(x) < 1e-20, x, 2 * fma(p, half, half - 0.5))


@helper
def sigmoid(x: Vec) -> Vec:
    """From |x|, so that a formula with both sigmoid(x) and sigmoid(−x) pays for one."""
    power = normal_exp(-abs(x))
    upper = 1 / (1 + power)
    return where(x > 0, upper, power * upper)


@helper
def tanh(x: Vec) -> Vec:
    p, n = _exp_parts(where(abs(x) > 10.0, 20.0, 2 * abs(x)))
    scale = _two_to(n)
    rise = fma(p, scale, scale - 1)
    return copysign(rise / (rise + 2), x)


@helper
def _of_half(x: Vec) -> tuple[Vec, Vec]:
    """The sinh and cosh of |x|/2, which overflow no sooner than they must."""
    rise = expm1(0.5 * where(abs(x) > 100.0, 100.0, abs(x)))
    fall = 1 / (rise + 1)
    sine = 0.5 * fma(rise, fall, rise)
    return sine, sine + fall


@helper
def sinh(x: Vec) -> Vec:
    sine, cosine = _of_half(x)
    return where(abs(x) < 1e-20, x, copysign(2 * sine * cosine, x))


@helper
def cosh(x: Vec) -> Vec:
    sine, _ = _of_half(x)
    return fma(2 * sine, sine, 1.0)


@helper
def erfc(x: Vec) -> Vec:
    """exp(−x²) times a polynomial in 1/(1 + ⅜·|x|), fitted to keep its digits far into the tail."""
    z = where(abs(x) > 11.0, 11.0, abs(x))
    t = 1 / fma(z, 0.375, 1.0)
    u = t - 1
    high = fma(fma(fma(u, 0.061372831, 0.204434549), u, 0.143431944), u, -0.223322894)
    series = fma(fma(fma(fma(high, u, -0.136433063), u, 0.959798979), u, 2.09316424), u, 2.00901283)
    tail = fma(series, u, 1.0) * t * normal_exp(-z * z)
    return where(x < 0, 2 - tail, tail)


@helper
def erf(x: Vec) -> Vec:
    s = x * x
    high = fma(fma(fma(s, -1 / 75600, 1 / 9360), s, -1 / 1320), s, 1 / 216)
    series = fma(fma(fma(fma(high, s, -1 / 42), s, 1 / 10), s, -1 / 3), s, 1.0)
    return where(s < 0.5, series * (2 / math.sqrt(math.pi)) * x, copysign(1 - erfc(abs(x)), x))


# Logarithms


@helper
def _log_parts(x: Vec) -> tuple[Vec, Vec]:
    """ln m and n, where x = m·2ⁿ with m between √½ and √2."""
    is_denormal = x < 2.0**-126
    bits = as_bits(where(is_denormal, x * 2.0**24, x)) + (0x3F800000 - 0x3F3504F3)
    n = as_floats(bits >> 23 | 0x4B000000) - where(is_denormal, 2.0**23 + 151, 2.0**23 + 127)
    f = as_floats((bits & 0x7FFFFF) + 0x3F3504F3) - 1
    ratio = f / (2 + f)  # ln m is 2·artanh of this
    s = ratio * ratio
    value = fma(ratio, fma(fma(fma(s, 2 / 9, 2 / 7), s, 2 / 5), s, 2 / 3) * s - f, f)
    edge = where(x == 0, -math.inf, where(x > 0, math.inf, math.nan))
    return where((x > 0) & (x < math.inf), value, edge), n


@helper
def log(x: Vec) -> Vec:
    value, n = _log_parts(x)
    return fma(n, _LN2_HIGH, fma(n, _LN2_LOW, value))


@helper
def log2(x: Vec) -> Vec:
    value, n = _log_parts(x)
    return fma(value, 1.44269504089, n)


@helper
def log10(x: Vec) -> Vec:
    value, n = _log_parts(x)
    return fma(n, 0.30078125, fma(n, 2.48745664e-4, value * 0.434294481903))


@helper
def log1p(x: Vec) -> Vec:
    """The logarithm of 1 + x as it was rounded, corrected by what rounding lost."""
    rounded = 1 + x
    lost = where((rounded > 0) & (rounded < 2.0**24), (x - (rounded - 1)) / rounded, 0.0)
    return where(x == 0, x, log(rounded) + lost)


@helper
def asinh(x: Vec) -> Vec:
    a = abs(x)
    value = log1p(where(a > 1e9, a, a + a * a / (1 + sqrt(fma(a, a, 1.0)))))
    return copysign(where(a > 1e9, value + math.log(2), value), x)


@helper
def acosh(x: Vec) -> Vec:
    value = log1p(where(x > 1e9, x, x - 1 + sqrt(x - 1) * sqrt(x + 1)))
    return where(x > 1e9, value + math.log(2), value)


@helper
def atanh(x: Vec) -> Vec:
    return copysign(0.5 * log1p(2 * abs(x) / (1 - abs(x))), x)


# Angles


@helper
def _quarters(x: Vec) -> tuple[Vec, Vec, Vec]:
    """The sine and cosine of r, and the low bits of n, where x = r + n·π/2."""
    rounded = fma(x, 2 / math.pi, _ROUNDER)
    n = rounded - _ROUNDER
    r = fma(n, -4.837512969970703e-4, fma(n, -1.5703125, x))  # π/2 in four parts
    r = fma(n, -2.563344151594519e-12, fma(n, -7.549533620476723e-8, r))
    s = r * r
    sine = fma(fma(fma(fma(s, 1 / 362880, -1 / 5040), s, 1 / 120), s, -1 / 6), s, 1.0) * r
    high = fma(fma(s, -1 / 3628800, 1 / 40320), s, -1 / 720)
    return sine, fma(fma(fma(high, s, 1 / 24), s, -0.5), s, 1.0), as_bits(rounded)


@helper
def _turned(sine: Vec, cosine: Vec, quarters: Vec) -> Vec:
    return as_floats(as_bits(where(quarters & 1 == 0, sine, cosine)) ^ (quarters & 2) << 30)


@helper
def sin(x: Vec) -> Vec:
    sine, cosine, quarters = _quarters(x)
    value, far = _turned(sine, cosine, quarters), abs(x) > 8192.0
    return where(far, _exact_sin(x, x), value) if any_lane(far) else value


@helper
def cos(x: Vec) -> Vec:
    sine, cosine, quarters = _quarters(x)
    value, far = _turned(sine, cosine, quarters + 1), abs(x) > 8192.0
    return where(far, _exact_cos(x, x), value) if any_lane(far) else value


@helper
def tan(x: Vec) -> Vec:
    return sin(x) / cos(x)


@helper
def atan2(y: Vec, x: Vec) -> Vec:
    """The series for an angle within π/8 of 0 or of π/4, mirrored into its octant."""
    small, large = minimum(abs(x), abs(y)), maximum(abs(x), abs(y))
    slope = where(large == 0, 0.0, where(small == large, 1.0, small / large))
    is_steep = slope > math.sqrt(2) - 1
    t = where(is_steep, (slope - 1) / (slope + 1), slope)
    s = t * t
    high = fma(fma(fma(fma(s, 1 / 17, -1 / 15), s, 1 / 13), s, -1 / 11), s, 1 / 9)
    angle = fma(fma(fma(fma(high, s, -1 / 7), s, 1 / 5), s, -1 / 3) * s, t, t)
    angle = where(is_steep, angle + math.pi / 4, angle)
    angle = where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    return copysign(where(as_bits(x) >= _SIGN, math.pi - angle, angle), y)


@helper
def atan(x: Vec) -> Vec:
    return atan2(x, repeated(1.0))


@helper
def asin(x: Vec) -> Vec:
    return atan2(x, sqrt((1 - x) * (1 + x)))


@helper
def acos(x: Vec) -> Vec:
    return atan2(sqrt((1 - x) * (1 + x)), x)
