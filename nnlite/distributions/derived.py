"""Distributions that are a simple function of a normal, a Cauchy or a Gumbel draw."""

import math
from collections.abc import Sequence
from typing import Any

from nnlite.core.tensor import Tensor
from nnlite.distributions import constraints
from nnlite.distributions.categorical import Choices
from nnlite.distributions.composite import TransformedDistribution
from nnlite.distributions.continuous import Cauchy, Normal, open_uniform
from nnlite.distributions.discrete import Trials
from nnlite.distributions.transforms import AbsTransform, ExpTransform
from nnlite.distributions.utils import clamp_probs
from nnlite.nn.functional import logsigmoid
from nnlite.ops.arithmetic import where
from nnlite.ops.creation import as_tensor, full_like, zeros_like
from nnlite.ops.limits import finfo
from nnlite.ops.operands import Operand


class LogNormal(TransformedDistribution):
    """The exponential of a normal draw."""

    support = constraints.positive
    loc = property(lambda self: self.base_dist.loc)
    scale = property(lambda self: self.base_dist.scale)
    mean = property(lambda self: (self.loc + self.scale.square() / 2).exp())
    mode = property(lambda self: (self.loc - self.scale.square()).exp())
    variance = property(lambda self: self.scale.square().expm1() * self.mean.square())

    def __init__(self, loc: Operand, scale: Operand, validate_args: bool | None = None) -> None:
        super().__init__(Normal(loc, scale, validate_args), ExpTransform(), validate_args)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy().add(self.loc)


class _Folded(TransformedDistribution):
    """The magnitude of a draw that is symmetric about 0."""

    _unfolded: Any
    support = constraints.nonnegative
    scale = property(lambda self: self.base_dist.scale)
    mode = property(lambda self: zeros_like(self.scale))

    def __init__(self, scale: Operand, validate_args: bool | None = None) -> None:
        super().__init__(self._unfolded(0, scale, validate_args), AbsTransform(), validate_args)

    def _log_prob(self, x: Tensor) -> Tensor:
        return where(x >= 0, self.base_dist.log_prob(x) + math.log(2), -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return 2 * self.base_dist.cdf(self._checked(value)) - 1

    def icdf(self, value: Tensor) -> Tensor:
        return self.base_dist.icdf((value + 1) / 2)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)


class HalfNormal(_Folded):
    """The magnitude of a normal draw."""

    _unfolded = Normal
    mean = property(lambda self: self.scale * math.sqrt(2 / math.pi))
    variance = property(lambda self: self.scale.square() * (1 - 2 / math.pi))


class HalfCauchy(_Folded):
    """The magnitude of a Cauchy draw."""

    _unfolded = Cauchy
    mean = variance = property(lambda self: full_like(self.scale, math.inf))


class RelaxedBernoulli(Trials):
    """A number from 0 to 1 that becomes a `Bernoulli` draw as the temperature falls."""

    support, has_rsample = constraints.unit_interval, True

    def __init__(
        self,
        temperature: Operand,
        probs: Operand | None = None,
        logits: Operand | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        self.temperature = as_tensor(temperature).to(self.logits)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = open_uniform(self._extended_shape(sample_shape), self.logits).logit()
        return clamp_probs(((self.logits + noise) / self.temperature).sigmoid())

    def _log_prob(self, x: Tensor) -> Tensor:
        x = clamp_probs(x)
        noise = self.temperature * x.logit() - self.logits
        return logsigmoid(noise) + logsigmoid(-noise) + (self.temperature / (x * (1 - x))).log()


class RelaxedOneHotCategorical(Choices):
    """The Gumbel-softmax: shares that become one-hot as the temperature falls."""

    support, has_rsample = constraints.simplex, True

    def __init__(
        self,
        temperature: Operand,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        self.temperature = as_tensor(temperature).to(self.logits)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = -(-open_uniform(self._extended_shape(sample_shape), self.logits).log()).log()
        shares = ((self.logits + noise) / self.temperature).softmax(-1)
        return shares.clamp(min=finfo(shares.dtype).tiny)

    def _log_prob(self, x: Tensor) -> Tensor:
        logs, count = x.log(), self._num_events
        shares = (self.logits - self.temperature * logs).log_softmax(-1)
        return (shares - logs).sum(-1) + math.lgamma(count) + (count - 1) * self.temperature.log()
