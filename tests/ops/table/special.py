"""The less common elementwise functions."""

import nnlite
from nnlite import ones
from tests.ops.rows import Op, call, refuses
from tests.ops.table.elementwise import MISFIT, binary, division, scaled, unary

POSITIVE = (0.5, 3)


def finite(draw):
    """At poles and infinities, special functions are each library's own."""
    return lambda d: draw(d.finite)


def integers(d):
    shape, dtypes = d.shape(), [nnlite.uint8, nnlite.int32, nnlite.int64]
    return call(*(d.indices(d.within(shape), 7).to(d.pick(*dtypes)) for _ in range(2)))


def floats(first=(-2, 2), second=(-2, 2), detached=()):
    def draw(d):
        shape = d.shape()
        pair = [d.floats(d.within(shape), *limits) for limits in (first, second)]
        return call(*(x.detach() if i in detached else x for i, x in enumerate(pair)))

    return draw


ROWS = [
    Op("asin acos atanh erfinv", unary(-0.9, 0.9)),
    Op("acosh", unary(1.2, 3)),
    Op("asinh sinc deg2rad rad2deg trunc exp2 positive signbit isposinf isneginf", unary()),
    Op("frac", lambda d: call(d.floats())),
    Op("lgamma special.entr", finite(unary(*POSITIVE))),
    Op("digamma", finite(unary(6, 9))),  # Lower down, PyTorch's slope has only nine digits.
    Op("i0 special.i1 special.erfcx special.ndtr special.log_ndtr", finite(unary())),
    Op("special.i0e special.i1e", finite(lambda d: unary(*d.pick(POSITIVE, (-3, -0.5)))(d))),
    Op("special.ndtri", unary(0.1, 0.5)),
    Op("logit", lambda d: call(d.floats(None, 0.1, 0.9), **d.some(eps=0.2))),
    Op(
        "nnlite.polygamma",
        lambda d: call(d.pick(2, 3), d.finite.floats(None, *POSITIVE)),
        [refuses(ValueError, "n=-1", -1, ones(1))],
    ),
    Op("Tensor.polygamma", lambda d: call(d.finite.floats(None, *POSITIVE), 2)),
    Op(
        "mvlgamma",
        lambda d: call(d.finite.floats(None, 1.5, 4), d.int(1, 3)),
        [refuses(ValueError, "p=0", ones(1), 0)],
    ),
    Op("atan2 hypot", floats(second=POSITIVE), MISFIT),
    Op("logaddexp logaddexp2 fmax fmin", floats(), MISFIT),
    Op("ldexp", finite(floats())),
    Op("copysign", finite(floats(second=(-3, -0.5)))),
    Op("xlogy special.xlog1py", binary(second=POSITIVE, numbers=False), MISFIT),
    Op("float_power", finite(binary(POSITIVE))),
    Op("heaviside", floats(detached=(0, 1))),
    Op("nextafter", floats(second=(3, 4))),
    Op("igamma igammac", finite(floats(POSITIVE, POSITIVE, detached=(0,)))),
    Op("special.zeta", finite(floats((1.5, 3), POSITIVE, detached=(0,)))),
    Op("fmod", division(), [refuses(ZeroDivisionError, "0", nnlite.arange(2), 0)]),
    Op("rsub", binary(options=scaled), MISFIT),
    Op(
        "gcd lcm bitwise_left_shift bitwise_right_shift "
        "__lshift__ __rshift__ __rlshift__ __rrshift__",
        integers,
        [refuses(TypeError, "float32", ones(2), ones(2))],
    ),
]
