"""Distributions over numbers whose draws are a formula in uniform or normal noise."""

import math
from collections.abc import Sequence

from nnlite.core.tensor import Tensor
from nnlite.distributions import constraints
from nnlite.distributions.distribution import Distribution
from nnlite.distributions.utils import _standard_normal
from nnlite.ops.arithmetic import where
from nnlite.ops.creation import full_like, zeros_like
from nnlite.ops.limits import finfo
from nnlite.ops.operands import Operand
from nnlite.ops.sampling import rand

# ruff: noqa: RUF012  `arg_constraints` is a plain dict, as subclasses expect.

LOG_2_PI, EULER = math.log(2 * math.pi), 0.5772156649015329


def open_uniform(shape: Sequence[int], like: Tensor) -> Tensor:
    """Uniform noise that is neither 0 nor 1."""
    return rand(shape, dtype=like.dtype, device=like.device).clamp(min=finfo(like.dtype).eps / 4)


class _ByInverse(Distribution):
    """The `icdf` of uniform noise has the distribution."""

    has_rsample = True

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        like = next(iter(self._parameters().values()))
        return self.icdf(open_uniform(self._extended_shape(sample_shape), like))


class _LocationScale(_ByInverse):
    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    loc: Tensor
    scale: Tensor
    mean = mode = property(lambda self: self.loc)

    def __init__(self, loc: Operand, scale: Operand, validate_args: bool | None = None) -> None:
        self._set(validate_args, loc=loc, scale=scale)

    def _z(self, x: Tensor) -> Tensor:
        return (x - self.loc) / self.scale


class Normal(_LocationScale):
    """The Gaussian, with mean `loc` and standard deviation `scale`."""

    stddev = property(lambda self: self.scale)
    variance = property(lambda self: self.scale.square())

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        like = self.loc if self.loc.is_floating_point() else self.scale * 1.0
        return self.loc + _standard_normal(shape, like.dtype, like.device) * self.scale

    def _log_prob(self, x: Tensor) -> Tensor:
        return (self._z(x).square() + LOG_2_PI) * -0.5 - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return (self._z(self._checked(value)) / -math.sqrt(2)).erfc() / 2

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * (2 * value - 1).erfinv() * math.sqrt(2)

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + LOG_2_PI) / 2


class Laplace(_LocationScale):
    """A density that falls as exp(−|x − loc| / scale)."""

    variance = property(lambda self: 2 * self.scale.square())

    def _log_prob(self, x: Tensor) -> Tensor:
        return -self._z(x).abs() - (2 * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        z = self._z(self._checked(value))
        return 0.5 - z.sign() * (-z.abs()).expm1() / 2

    def icdf(self, value: Tensor) -> Tensor:
        tail = where(value < 0.5, value, 1 - value)
        return self.loc - self.scale * (value - 0.5).sign() * (2 * tail).log()

    def entropy(self) -> Tensor:
        return 1 + (2 * self.scale).log()


class Cauchy(_LocationScale):
    """The ratio of two normal draws. It has no mean."""

    mean = property(lambda self: full_like(self.loc, math.nan))
    variance = property(lambda self: full_like(self.loc, math.inf))

    def _log_prob(self, x: Tensor) -> Tensor:
        return -self._z(x).square().log1p() - (math.pi * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        return self._z(self._checked(value)).atan() / math.pi + 0.5

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * (math.pi * (value - 0.5)).tan()

    def entropy(self) -> Tensor:
        return (4 * math.pi * self.scale).log()


class Gumbel(_LocationScale):
    """The limit of the largest of many draws."""

    mean = property(lambda self: self.loc + self.scale * EULER)
    variance = property(lambda self: (math.pi * self.scale).square() / 6)

    def _log_prob(self, x: Tensor) -> Tensor:
        minus_z = -self._z(x)
        return minus_z - minus_z.exp() - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return (-(-self._z(self._checked(value))).exp()).exp()

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc - self.scale * (-value.log()).log()

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + EULER)


class Uniform(_ByInverse):
    """Every number from `low` up to `high` alike."""

    arg_constraints = {"low": constraints.dependent, "high": constraints.dependent}
    support = property(lambda self: constraints.interval(self.low, self.high))
    low: Tensor
    high: Tensor
    mean = property(lambda self: (self.low + self.high) / 2)
    mode = property(lambda self: self.high * math.nan)
    variance = property(lambda self: (self.high - self.low).square() / 12)

    def __init__(self, low: Operand, high: Operand, validate_args: bool | None = None) -> None:
        self._set(validate_args, low=low, high=high)
        if self._validate_args:
            self._require("low", self.low, constraints.less_than(self.high))

    def _log_prob(self, x: Tensor) -> Tensor:
        inside = (self.low <= x) & (x < self.high)
        return inside.to(self.low.dtype).log() - self.entropy()

    def cdf(self, value: Tensor) -> Tensor:
        return ((self._checked(value) - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()


class Exponential(_ByInverse):
    """The wait for an event that comes at a steady `rate`."""

    arg_constraints = {"rate": constraints.positive}
    support = constraints.nonnegative
    rate: Tensor
    mean = property(lambda self: 1 / self.rate)
    mode = property(lambda self: zeros_like(self.rate))
    variance = property(lambda self: self.rate**-2)

    def __init__(self, rate: Operand, validate_args: bool | None = None) -> None:
        self._set(validate_args, rate=rate)

    def _log_prob(self, x: Tensor) -> Tensor:
        return self.rate.log() - self.rate * x

    def cdf(self, value: Tensor) -> Tensor:
        return -(-self.rate * self._checked(value)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return -(-value).log1p() / self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()


class Pareto(_ByInverse):
    """A tail above `scale` that falls as a power."""

    arg_constraints = {"alpha": constraints.positive, "scale": constraints.positive}
    support = property(lambda self: constraints.greater_than_eq(self.scale))
    scale: Tensor
    alpha: Tensor
    mean = property(lambda self: self.scale * self.alpha / (self.alpha - 1).clamp(min=0))
    mode = property(lambda self: self.scale)
    variance = property(
        lambda self: self.mean.square() / (self.alpha * (self.alpha - 2).clamp(min=0))
    )

    def __init__(self, scale: Operand, alpha: Operand, validate_args: bool | None = None) -> None:
        self._set(validate_args, scale=scale, alpha=alpha)

    def _log_prob(self, x: Tensor) -> Tensor:
        return (self.alpha / x).log() + self.alpha * (self.scale / x).log()

    def cdf(self, value: Tensor) -> Tensor:
        return 1 - (self.scale / self._checked(value)) ** self.alpha

    def icdf(self, value: Tensor) -> Tensor:
        return self.scale * (1 - value) ** (-1 / self.alpha)

    def entropy(self) -> Tensor:
        return (self.scale / self.alpha).log() + 1 + 1 / self.alpha


class Weibull(_ByInverse):
    """A lifetime, whose risk grows with age if `concentration` is above 1."""

    arg_constraints = {"scale": constraints.positive, "concentration": constraints.positive}
    support = constraints.positive
    scale: Tensor
    concentration: Tensor
    mean = property(lambda self: self._moment(1))
    mode = property(
        lambda self: self.scale * (1 - 1 / self.concentration) ** (1 / self.concentration)
    )
    variance = property(lambda self: self._moment(2) - self.mean.square())

    def __init__(
        self, scale: Operand, concentration: Operand, validate_args: bool | None = None
    ) -> None:
        self._set(validate_args, scale=scale, concentration=concentration)

    def _moment(self, n: int) -> Tensor:
        return self.scale**n * (1 + n / self.concentration).lgamma().exp()

    def _log_prob(self, x: Tensor) -> Tensor:
        k, z = self.concentration, x / self.scale
        return (k / self.scale).log() + (k - 1).xlogy(z) - z**k

    def cdf(self, value: Tensor) -> Tensor:
        return -(-((self._checked(value) / self.scale) ** self.concentration)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return self.scale * (-(-value).log1p()) ** (1 / self.concentration)

    def entropy(self) -> Tensor:
        return EULER * (1 - 1 / self.concentration) + (self.scale / self.concentration).log() + 1
