"""The Kullback-Leibler divergence, for the pairs that have a formula."""

import math
from collections.abc import Callable
from typing import Any

from nnlite.core.numerics import Function
from nnlite.core.tensor import Tensor
from nnlite.distributions.categorical import Categorical, OneHotCategorical
from nnlite.distributions.composite import Independent, TransformedDistribution
from nnlite.distributions.continuous import (
    LOG_2_PI,
    Cauchy,
    Exponential,
    Gumbel,
    Laplace,
    Normal,
    Uniform,
)
from nnlite.distributions.derived import HalfNormal, LogNormal
from nnlite.distributions.discrete import Bernoulli, Binomial, Geometric, Poisson, weighted
from nnlite.distributions.distribution import Distribution
from nnlite.distributions.gamma import Beta, Dirichlet, Gamma, log_beta
from nnlite.distributions.multivariate_normal import MultivariateNormal
from nnlite.distributions.utils import _sum_rightmost
from nnlite.ops.arithmetic import where
from nnlite.ops.matrices import solve_triangular

_RULES: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Function], Function]:
    """A decorator for a formula `f(p, q)`. It also serves subclasses of the two."""

    def register(rule: Function) -> Function:
        _RULES[type_p, type_q] = rule
        return rule

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """E[log p(x) − log q(x)] over p's draws, for each member of the batch."""
    for first in type(p).__mro__:
        for second in type(q).__mro__:
            if (first, second) in _RULES:
                return _RULES[first, second](p, q)
    raise _no_formula(p, q)


def _no_formula(p: Distribution, q: Distribution) -> NotImplementedError:
    return NotImplementedError(f"kl_divergence: nnlite has no formula from {p} to {q}")


@register_kl(Normal, Normal)
def _normals(p: Normal, q: Normal) -> Tensor:
    ratio = p.scale / q.scale
    return (ratio.square() + q._z(p.loc).square() - 1) / 2 - ratio.log()


@register_kl(Beta, Normal)
@register_kl(Exponential, Normal)
@register_kl(Gamma, Normal)
@register_kl(Gumbel, Normal)
@register_kl(Laplace, Normal)
@register_kl(Uniform, Normal)
def _to_normal(p: Distribution, q: Normal) -> Tensor:
    """A normal's log-density is quadratic, so its expectation takes only p's mean and variance."""
    spread: Tensor = p.variance / q.variance + q._z(p.mean).square()
    return (spread + LOG_2_PI) / 2 + q.scale.log() - p.entropy()


@register_kl(Normal, Laplace)
def _normal_to_laplace(p: Normal, q: Laplace) -> Tensor:
    z = (p.loc - q.loc) / (p.scale * math.sqrt(2))
    distance = p.scale * math.sqrt(2) * ((-z.square()).exp() / math.sqrt(math.pi) + z * z.erf())
    return distance / q.scale + (2 * q.scale).log() - p.entropy()


@register_kl(Laplace, Laplace)
def _laplaces(p: Laplace, q: Laplace) -> Tensor:
    gap, ratio = (p.loc - q.loc).abs(), p.scale / q.scale
    return ratio * (-gap / p.scale).exp() + gap / q.scale - ratio.log() - 1


@register_kl(Cauchy, Cauchy)
def _cauchys(p: Cauchy, q: Cauchy) -> Tensor:
    spread = (p.scale + q.scale).square() + (p.loc - q.loc).square()
    return (spread / (4 * p.scale * q.scale)).log()


@register_kl(Gumbel, Gumbel)
def _gumbels(p: Gumbel, q: Gumbel) -> Tensor:
    tail = ((1 + p.scale / q.scale).lgamma() - q._z(p.loc)).exp()
    return tail + q._z(p.mean) + q.scale.log() - p.entropy()


@register_kl(Uniform, Uniform)
def _uniforms(p: Uniform, q: Uniform) -> Tensor:
    return where((q.low <= p.low) & (p.high <= q.high), q.entropy() - p.entropy(), math.inf)


@register_kl(Beta, Exponential)
@register_kl(Exponential, Exponential)
@register_kl(Gamma, Exponential)
@register_kl(Bernoulli, Bernoulli)
@register_kl(Geometric, Geometric)
def _by_the_mean(p: Distribution, q: Distribution) -> Tensor:
    """Where q's log-density is linear, its expectation is its value at p's mean."""
    divergence = -q._log_prob(p.mean) - p.entropy()
    if isinstance(q, Bernoulli):  # Its logits are kept finite.
        impossible = ((q.probs == 0) & (p.mean > 0)) | ((q.probs == 1) & (p.mean < 1))
        return where(impossible, math.inf, divergence)
    return divergence


@register_kl(Binomial, Binomial)
def _binomials(p: Binomial, q: Binomial) -> Tensor:
    if (p.total_count < q.total_count).any():
        raise _no_formula(p, q)
    each = _by_the_mean(Bernoulli(logits=p.logits), Bernoulli(logits=q.logits))
    return where(p.total_count > q.total_count, math.inf, p.total_count * each)


@register_kl(Poisson, Poisson)
def _poissons(p: Poisson, q: Poisson) -> Tensor:
    return p.rate.xlogy(p.rate / q.rate) - p.rate + q.rate


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _choices(p: Categorical, q: Categorical) -> Tensor:
    terms = weighted(p.probs, p.logits) - weighted(p.probs, q.logits)
    return where((q.probs == 0) & (p.probs > 0), math.inf, terms).sum(-1)


@register_kl(Gamma, Gamma)
def _gammas(p: Gamma, q: Gamma) -> Tensor:
    a, b = p.concentration, q.concentration
    by_shape = (a - b) * a.digamma() - a.lgamma() + b.lgamma()
    return by_shape + b * (p.rate / q.rate).log() + a * (q.rate / p.rate - 1)


@register_kl(Dirichlet, Dirichlet)
def _dirichlets(p: Dirichlet, q: Dirichlet) -> Tensor:
    a, b = p.concentration, q.concentration
    return log_beta(b) - log_beta(a) + ((a - b) * p._mean_logs()).sum(-1)


@register_kl(Beta, Beta)
def _betas(p: Beta, q: Beta) -> Tensor:
    return _dirichlets(p._dirichlet, q._dirichlet)


@register_kl(MultivariateNormal, MultivariateNormal)
def _vectors(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    trace = solve_triangular(q._factor, p._factor, upper=False).square().sum((-2, -1))
    volumes = q._log_volume() - p._log_volume()
    return (trace + q._mahalanobis(p.loc) - int(p.event_shape[0])) / 2 + volumes


@register_kl(Independent, Independent)
def _independents(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise _no_formula(p, q)
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(HalfNormal, HalfNormal)
@register_kl(LogNormal, LogNormal)
def _by_the_bases(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    return kl_divergence(p.base_dist, q.base_dist)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    """The same bijection, applied to both, changes no divergence."""
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise _no_formula(p, q)
    return _by_the_bases(p, q)
