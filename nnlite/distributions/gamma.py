"""The gamma distribution, and those whose draws are made from its draws."""

import math
from collections.abc import Sequence

from nnlite.autograd.function import Function, FunctionCtx, once_differentiable
from nnlite.core.random import next_stream
from nnlite.core.tensor import Tensor
from nnlite.distributions import constraints
from nnlite.distributions.continuous import open_uniform
from nnlite.distributions.distribution import Distribution
from nnlite.ops.arithmetic import where
from nnlite.ops.creation import tensor
from nnlite.ops.joining import stack
from nnlite.ops.limits import finfo
from nnlite.ops.operands import Operand
from nnlite.ops.sampling import randn_like

# ruff: noqa: RUF012  `arg_constraints` is a plain dict, as subclasses expect.


class _StandardGamma(Function):
    """A draw x keeps its quantile F(x) as the concentration moves, so dx/da = −(∂F/∂a) / F′(x)."""

    @staticmethod
    def forward(ctx: FunctionCtx, a: Tensor) -> Tensor:
        x = tensor(next_stream().standard_gamma(a.cpu().numpy()), dtype=a.dtype, device=a.device)
        ctx.save_for_backward(a, x)
        return x

    @staticmethod
    @once_differentiable
    def backward(ctx: FunctionCtx, g: Tensor) -> Tensor:
        a, x = ctx.saved_tensors
        step = 1e-4 * a.sqrt()
        below = (a - step).igamma(x) - (a + step).igamma(x)
        above = (a + step).igammac(x) - (a - step).igammac(x)
        density = ((a - 1) * x.log() - x - a.lgamma()).exp()
        return (g * where(x < a, below, above)).div(2 * step * density)


def _log_gamma_draws(concentration: Tensor, shape: Sequence[int]) -> Tensor:
    """In float64. Gamma(a) is Gamma(a + 1)·U^(1/a), whose logarithm cannot underflow."""
    a = concentration.double().expand(shape)
    boosted: Tensor = _StandardGamma.apply(a + 1)
    return boosted.log() + open_uniform(shape, a).log() / a


def _nonzero(x: Tensor, like: Tensor) -> Tensor:
    x = x.to((like * 1.0).dtype)
    return x.clamp(min=finfo(x.dtype).tiny)


def log_beta(concentration: Tensor) -> Tensor:
    return concentration.lgamma().sum(-1) - concentration.sum(-1).lgamma()


class Gamma(Distribution):
    """The wait for `concentration` events that come at a steady `rate`."""

    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support, has_rsample = constraints.nonnegative, True
    concentration: Tensor
    rate: Tensor
    mean = property(lambda self: self.concentration / self.rate)
    mode = property(lambda self: (self.concentration - 1).clamp(min=0) / self.rate)
    variance = property(lambda self: self.mean / self.rate)

    def __init__(
        self, concentration: Operand, rate: Operand, validate_args: bool | None = None
    ) -> None:
        self._set(validate_args, concentration=concentration, rate=rate)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        logs = _log_gamma_draws(self.concentration, self._extended_shape(sample_shape))
        return _nonzero(logs.exp() / self.rate, self.rate)

    def _log_prob(self, x: Tensor) -> Tensor:
        a = self.concentration
        return a * self.rate.log() + (a - 1).xlogy(x) - self.rate * x - a.lgamma()

    def cdf(self, value: Tensor) -> Tensor:
        return self.concentration.igamma(self.rate * self._checked(value))

    def entropy(self) -> Tensor:
        a = self.concentration
        return a - self.rate.log() + a.lgamma() + (1 - a) * a.digamma()


class Chi2(Gamma):
    """The sum of the squares of `df` normal draws."""

    df = property(lambda self: self.concentration * 2)

    def __init__(self, df: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(df / 2, 0.5, validate_args)


class Dirichlet(Distribution):
    """Vectors of shares that add up to 1."""

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support, has_rsample = constraints.simplex, True
    mean = property(lambda self: self.concentration / self._total)
    variance = property(lambda self: self.mean * (1 - self.mean) / (self._total + 1))
    _total = property(lambda self: self.concentration.sum(-1, True))

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if concentration.ndim < 1:
            raise ValueError("Dirichlet: got a concentration with no axes, expected at least one")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @property
    def mode(self) -> Tensor:
        excess = (self.concentration - 1).clamp(min=0)
        return excess / excess.sum(-1, True)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        logs = _log_gamma_draws(self.concentration, self._extended_shape(sample_shape))
        shares = _nonzero(logs.softmax(-1), self.concentration)
        return shares.clamp(max=1 - finfo(shares.dtype).eps / 2)

    def _log_prob(self, x: Tensor) -> Tensor:
        return (self.concentration - 1).xlogy(x).sum(-1) - log_beta(self.concentration)

    def _mean_logs(self) -> Tensor:
        return self.concentration.digamma() - self.concentration.sum(-1, True).digamma()

    def entropy(self) -> Tensor:
        return log_beta(self.concentration) - ((self.concentration - 1) * self._mean_logs()).sum(-1)


class Beta(Distribution):
    """A share from 0 to 1: the first of a `Dirichlet`'s two."""

    arg_constraints = {
        "concentration1": constraints.positive,
        "concentration0": constraints.positive,
    }
    support, has_rsample = constraints.unit_interval, True
    concentration1: Tensor
    concentration0: Tensor
    mean = property(lambda self: self._dirichlet.mean[..., 0])
    mode = property(lambda self: self._dirichlet.mode[..., 0])
    variance = property(lambda self: self._dirichlet.variance[..., 0])

    def __init__(
        self, concentration1: Operand, concentration0: Operand, validate_args: bool | None = None
    ) -> None:
        self._set(validate_args, concentration1=concentration1, concentration0=concentration0)

    @property
    def _dirichlet(self) -> Dirichlet:
        return Dirichlet(stack([self.concentration1, self.concentration0], -1), False)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._dirichlet.rsample(sample_shape)[..., 0]

    def _log_prob(self, x: Tensor) -> Tensor:
        return self._dirichlet.log_prob(stack([x, 1 - x], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()


class StudentT(Distribution):
    """A normal whose variance is uncertain, which gives it heavy tails."""

    arg_constraints = {
        "df": constraints.positive,
        "loc": constraints.real,
        "scale": constraints.positive,
    }
    support, has_rsample = constraints.real, True
    df: Tensor
    loc: Tensor
    scale: Tensor
    mean = property(lambda self: where(self.df > 1, self.loc, math.nan))
    mode = property(lambda self: self.loc)

    def __init__(
        self,
        df: Operand,
        loc: Operand = 0.0,
        scale: Operand = 1.0,
        validate_args: bool | None = None,
    ) -> None:
        self._set(validate_args, df=df, loc=loc, scale=scale)

    @property
    def variance(self) -> Tensor:
        finite = self.scale.square() * self.df / where(self.df > 2, self.df - 2, 1)
        return where(self.df > 1, where(self.df > 2, finite, math.inf), math.nan)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        precision = Chi2(self.df, False).rsample(sample_shape) / self.df
        return self.loc + self.scale * randn_like(precision) * precision.rsqrt()

    def _log_normalizer(self) -> Tensor:
        ratio = (self.df / 2).lgamma() - ((self.df + 1) / 2).lgamma()
        return self.scale.log() + (self.df * math.pi).log() / 2 + ratio

    def _log_prob(self, x: Tensor) -> Tensor:
        z = (x - self.loc) / self.scale
        return -(self.df + 1) / 2 * (z.square() / self.df).log1p() - self._log_normalizer()

    def entropy(self) -> Tensor:
        half = (self.df + 1) / 2
        return half * (half.digamma() - (self.df / 2).digamma()) + self._log_normalizer()
