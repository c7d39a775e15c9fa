"""Distributions over counts."""

import math
from collections.abc import Sequence
from typing import Any

from nnlite.core.grad_mode import no_grad
from nnlite.core.random import next_stream
from nnlite.core.tensor import Tensor
from nnlite.distributions import constraints
from nnlite.distributions.continuous import open_uniform
from nnlite.distributions.distribution import Distribution
from nnlite.distributions.gamma import Gamma
from nnlite.distributions.utils import lazy_property, logits_to_probs, probs_to_logits
from nnlite.nn.functional import logsigmoid
from nnlite.ops.arithmetic import where
from nnlite.ops.creation import arange
from nnlite.ops.operands import Operand
from nnlite.ops.sampling import bernoulli, poisson

# ruff: noqa: RUF012  `arg_constraints` is a plain dict, as subclasses expect.


def one_of(name: str, **given: Any) -> dict[str, Any]:
    """The only one of these parameters that is not None."""
    chosen = {key: value for key, value in given.items() if value is not None}
    if len(chosen) != 1:
        raise ValueError(f"{name}: got {[*chosen]}, expected exactly one of {[*given]}")
    return chosen


def weighted(weights: Tensor, logs: Tensor) -> Tensor:
    """weights · logs, in which 0 · log 0 is 0."""
    return weights * where((weights == 0) & logs.isinf(), 0, logs)


class Trials(Distribution):
    """Made of trials, whose chance of success is given as `probs` or as the log-odds `logits`."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    param_shape = property(lambda self: self.batch_shape)

    def __init__(
        self,
        probs: Operand | None = None,
        logits: Operand | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._set(validate_args, **one_of(type(self).__name__, probs=probs, logits=logits))

    @lazy_property
    def probs(self) -> Tensor:
        return logits_to_probs(self.logits, is_binary=True)

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs, is_binary=True)

    def _log_chance(self, successes: Tensor, failures: Tensor) -> Tensor:
        """Of one sequence of trials with so many of each."""
        logits = self.logits
        return weighted(successes, logsigmoid(logits)) + weighted(failures, logsigmoid(-logits))


class Bernoulli(Trials):
    """1 if one trial succeeds, and otherwise 0."""

    support, has_enumerate_support = constraints.boolean, True
    mean = property(lambda self: self.probs)
    mode = property(lambda self: where(self.probs == 0.5, math.nan, self.probs.detach().round()))
    variance = property(lambda self: self.probs * (1 - self.probs))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return bernoulli(self.probs.detach().expand(self._extended_shape(sample_shape)))

    def _log_prob(self, x: Tensor) -> Tensor:
        return self._log_chance(x, 1 - x)

    def entropy(self) -> Tensor:
        return -self._log_prob(self.probs)

    def _events(self) -> Tensor:
        return self.probs.new_tensor([0, 1])


class Geometric(Trials):
    """The failures before the first success."""

    support = constraints.nonnegative_integer
    mean = property(lambda self: 1 / self.probs - 1)
    mode = property(lambda self: self.probs.new_zeros(self.batch_shape))
    variance = property(lambda self: self.mean / self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = open_uniform(self._extended_shape(sample_shape), self.probs)
        return (noise.log() / (-self.probs.detach()).log1p()).floor()

    def _log_prob(self, x: Tensor) -> Tensor:
        return self._log_chance(x.new_ones(()), x)

    def entropy(self) -> Tensor:
        return -self._log_prob(self.mean)


class _CountedTrials(Trials):
    arg_constraints = {"total_count": constraints.nonnegative, **Trials.arg_constraints}
    total_count: Tensor

    def __init__(
        self,
        total_count: Operand = 1,
        probs: Operand | None = None,
        logits: Operand | None = None,
        validate_args: bool | None = None,
    ) -> None:
        ((name, chance),) = one_of(type(self).__name__, probs=probs, logits=logits).items()
        self._set(validate_args, **{name: chance}, total_count=total_count)
        self.total_count = self.total_count.type_as(getattr(self, name))


class Binomial(_CountedTrials):
    """The successes among `total_count` trials."""

    arg_constraints = {**Trials.arg_constraints, "total_count": constraints.nonnegative_integer}
    support = property(lambda self: constraints.integer_interval(0, self.total_count))
    has_enumerate_support = True
    mean = property(lambda self: self.total_count * self.probs)
    mode = property(lambda self: (self.mean + self.probs).floor().minimum(self.total_count))
    variance = property(lambda self: self.mean * (1 - self.probs))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        n, p = self.total_count.long().cpu().numpy(), self.probs.cpu().numpy()
        return self.probs.new_tensor(
            next_stream().binomial(n, p, self._extended_shape(sample_shape))
        )

    def _log_prob(self, x: Tensor) -> Tensor:
        n = self.total_count
        orders = (n + 1).lgamma() - (x + 1).lgamma() - (n - x + 1).lgamma()
        return orders + self._log_chance(x, n - x)

    def entropy(self) -> Tensor:
        logs = self._log_prob(self.enumerate_support(False))
        return -weighted(logs.exp(), logs).sum(0)

    def _events(self) -> Tensor:
        if (most := self.total_count.max()) != self.total_count.min():
            raise NotImplementedError("Binomial: got several total counts, expected one for all")
        return arange(int(most) + 1).to(self.total_count)


class NegativeBinomial(_CountedTrials):
    """The successes before `total_count` failures."""

    support = constraints.nonnegative_integer
    mean = property(lambda self: self.total_count * self.logits.exp())
    mode = property(lambda self: (self.mean - self.logits.exp()).floor().clamp(min=0))
    variance = property(lambda self: self.mean / (-self.logits).sigmoid())

    @no_grad()
    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return poisson(Gamma(self.total_count, (-self.logits).exp(), False).sample(sample_shape))

    def _log_prob(self, x: Tensor) -> Tensor:
        n = self.total_count
        orders = (n + x).lgamma() - (x + 1).lgamma() - n.lgamma()
        return where(n + x == 0, 0, orders) + self._log_chance(x, n)


class Poisson(Distribution):
    """The events in a unit of time, if they come at a steady `rate`."""

    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer
    rate: Tensor
    mean = variance = property(lambda self: self.rate)
    mode = property(lambda self: self.rate.floor())

    def __init__(self, rate: Operand, validate_args: bool | None = None) -> None:
        self._set(validate_args, rate=rate)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return poisson(self.rate.detach().expand(self._extended_shape(sample_shape)))

    def _log_prob(self, x: Tensor) -> Tensor:
        return x.xlogy(self.rate) - self.rate - (x + 1).lgamma()
