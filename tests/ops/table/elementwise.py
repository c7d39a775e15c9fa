"""Functions of one operand, and of operands that broadcast."""

import numpy as np

import nnlite
from nnlite import ones
from tests.ops.rows import Op, call, refuses

MASK = ones(2, dtype=nnlite.bool)
MISFIT = [refuses(ValueError, "(2,) and (3,)", ones(2), ones(3))]


def unary(low=-2, high=2):
    return lambda d: call(d.tensor(None, low, high))


def binary(first=(-2, 2), second=(-2, 2), numbers=True, options=lambda d: {}):
    """Two operands with values in these ranges. With `numbers`, the second may be one."""

    def draw(d):
        shape, other = d.shape(), d.operand if numbers else d.tensor
        return call(
            d.tensor(d.within(shape), *first), other(d.within(shape), *second), **options(d)
        )

    return draw


def division(options=lambda d: {}):
    return lambda d: binary((-4, 4), d.pick((0.5, 3), (-3, -0.5)), options=options)(d)


def reflected(d):
    """Python reflects an operator only if its left side is no tensor."""
    return call(d.tensor(None, *d.pick((0.5, 3), (-3, -0.5))), d.number(-4, 4))


def power(d):
    shape = d.shape()
    if d.flag():
        return call(d.tensor(shape), d.pick(0, 1, 2, 3, 2.0, -1.0))
    base, exponent = d.tensor(d.within(shape), 0, 2), d.operand(d.within(shape), 0, 3)
    # A listed difference: PyTorch's (−∞)^½ is NaN for a number and ∞ for a tensor.
    if nnlite.is_tensor(exponent) and (exponent == 0.5).any() and (base == -np.inf).any():
        exponent = 0.5
    # PyTorch's gradient of 0 ** False is NaN, though that of 0 ** 0 is 0.
    return call(base, int(exponent) if isinstance(exponent, bool) else exponent)


def clamp(d):
    shape = d.shape()
    limit = d.pick(d.number, lambda *limits: d.tensor(d.within(shape), *limits))
    # The limits may cross, but are never equal: there PyTorch gives neither a gradient.
    ranges = d.pick([(-2, 0), (0.5, 2)], [(0.5, 2), (-2, 0)])
    names = d.pick(["min"], ["max"], ["min", "max"])
    return call(d.tensor(shape), **{n: limit(*r) for n, r in zip(names, ranges, strict=False)})


def ternary(last=(-2, 2), options=lambda d: {}):
    def draw(d):
        shape = d.shape()
        a, b, c = (d.floats(d.within(shape), *limits) for limits in [(), (), last])
        return call(a, b, c, **options(d))

    return draw


def bits(d, count=2):
    shape, dtypes = d.shape(), [nnlite.bool, nnlite.uint8, nnlite.int32, nnlite.int64]
    return call(*(d.indices(d.within(shape), 4).to(d.pick(*dtypes)) for _ in range(count)))


def near(d):
    x = d.floats()
    nudged = x.detach() + d.floats(x.shape).detach() * d.pick(0, 1e-7, 1e-2)
    return call(x, nudged, **d.some(rtol=1.1e-3, atol=1.1e-2, equal_nan=True))


def scaled(d):
    return d.some(alpha=d.pick(2, 3))


def floored(torch, x, other):
    """PyTorch's own floor_divide has no derivative."""
    return torch.div(x, other, rounding_mode="floor")


ROWS = [
    Op(
        "abs __abs__ sign __neg__ __pos__ exp expm1 square sin cos atan sinh cosh erf erfc "
        "floor ceil logical_not isnan isinf isfinite relu tanh sigmoid",
        unary(),
    ),
    Op("log log2 log10 sqrt rsqrt reciprocal", unary(0.2, 3)),
    Op("log1p", unary(-0.8, 2)),
    Op("tan", unary(-1.3, 1.3)),
    Op("neg", unary(), [refuses(TypeError, "bool", MASK)]),
    Op("round", lambda d: call(d.tensor(), **d.some(decimals=d.int(-1, 2)))),
    Op("nan_to_num", lambda d: call(d.tensor(), **d.some(nan=1.5, posinf=9.0, neginf=-7.0))),
    Op("leaky_relu", lambda d: call(d.floats(), **d.some(negative_slope=d.pick(0.0, 0.2, 3.0)))),
    Op(
        "mul __mul__ __add__ __sub__ eq ne lt le gt ge __eq__ __ne__ __lt__ __le__ __gt__ __ge__",
        binary(),
        MISFIT,
    ),
    Op("maximum minimum max min logical_and logical_or logical_xor", binary(numbers=False), MISFIT),
    Op("add", binary(options=scaled), MISFIT),
    Op("sub", binary(options=scaled), [*MISFIT, refuses(TypeError, "bool", MASK, MASK)]),
    Op(
        "div",
        division(options=lambda d: d.some(rounding_mode=d.pick("floor", "trunc"))),
        [*MISFIT, refuses(ValueError, "'up'", 1, 2, rounding_mode="up")],
    ),
    Op("__truediv__ __mod__", division(), MISFIT),
    Op("__radd__ __rsub__ __rmul__ __rtruediv__", reflected),
    Op(
        "__rmod__",
        reflected,
        oracle=lambda torch, x, number: (
            torch.tensor(number, dtype=torch.result_type(x, number)) % x
        ),
    ),
    Op("remainder", division(), [refuses(ZeroDivisionError, "0", nnlite.arange(2), 0)]),
    Op("floor_divide __floordiv__", division(), MISFIT, oracle=floored),
    Op("__rfloordiv__", reflected, oracle=lambda t, x, y: floored(t, y, x)),
    Op("pow", power, [*MISFIT, refuses(ValueError, "negative", nnlite.arange(2), -1)]),
    Op("__pow__", power),
    Op("__rpow__", lambda d: call(d.tensor(None, 0, 3), d.number(0.5, 2))),
    Op("clamp clip", clamp, [refuses(ValueError, "no limits", ones(2))]),
    Op("clamp_min clamp_max", binary(), MISFIT),
    Op("nnlite.where", lambda d: call(d.tensor())),
    Op(
        "lerp",
        lambda d: ternary()(d.finite),
        [refuses(ValueError, "(3,)", ones(2), ones(2), ones(3))],
    ),
    Op(
        "addcmul addcdiv",
        ternary((0.5, 2), lambda d: d.some(value=-0.5)),
        [refuses(ValueError, "(3,)", ones(2), ones(2), ones(3))],
    ),
    Op(
        "nnlite.where",
        lambda d: call(d.mask(s := d.shape()), d.operand(d.within(s)), d.operand(d.within(s))),
        [
            refuses(TypeError, "float32", ones(2), 1, 2),
            refuses(ValueError, "(3,)", MASK, ones(3), 0),
        ],
    ),
    Op(
        "Tensor.where",
        lambda d: call(d.tensor(s := d.shape()), d.mask(d.within(s)), d.tensor(d.within(s))),
    ),
    Op(
        "masked_fill",
        lambda d: call(d.tensor(s := d.shape()), d.mask(d.within(s)), d.operand(())),
        [refuses(TypeError, "float32", ones(2), ones(2), 0)],
    ),
    Op(
        "bitwise_and bitwise_or bitwise_xor __and__ __or__ __xor__ __rand__ __ror__ __rxor__",
        bits,
        [refuses(TypeError, "float32", ones(2), ones(2))],
    ),
    Op("bitwise_not __invert__", lambda d: bits(d, 1), [refuses(TypeError, "float32", ones(2))]),
    Op("isclose allclose", near, MISFIT),
    Op("equal", lambda d: call(x := d.floats(), d.pick(x.detach(), d.floats(x.shape), d.floats()))),
]
