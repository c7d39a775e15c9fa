"""Choices among the classes of the last axis."""

import math
from collections.abc import Sequence

from nnlite.core.tensor import Tensor
from nnlite.distributions import constraints
from nnlite.distributions.discrete import Binomial, one_of, weighted
from nnlite.distributions.distribution import Distribution
from nnlite.distributions.utils import (
    broadcast_all,
    lazy_property,
    logits_to_probs,
    probs_to_logits,
)
from nnlite.nn.functional import one_hot
from nnlite.ops.creation import arange, eye
from nnlite.ops.limits import finfo
from nnlite.ops.sampling import multinomial

# ruff: noqa: RUF012  `arg_constraints` is a plain dict, as subclasses expect.


class Choices(Distribution):
    """Each class has a weight in `probs`, or its logarithm in `logits`. Both are normalised."""

    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    param_shape = property(lambda self: self.batch_shape + (self._num_events,))  # noqa: RUF005
    #: Whether an event has an element for each class.
    _is_vector = True

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        ((name, x),) = one_of(type(self).__name__, probs=probs, logits=logits).items()
        if x.ndim < 1:
            raise ValueError(
                f"{type(self).__name__}: got {name} with no axes, expected one or more"
            )
        vars(self)[name] = x / x.sum(-1, True) if name == "probs" else x.log_softmax(-1)
        self._num_events: int = x.shape[-1]
        super().__init__(x.shape[:-1], x.shape[-1:] * self._is_vector, validate_args)

    @lazy_property
    def probs(self) -> Tensor:
        return logits_to_probs(self.logits)

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs)

    def _choose(self, sample_shape: Sequence[int]) -> Tensor:
        count, shape = math.prod(sample_shape), (*sample_shape, *self.batch_shape)
        rows = self.probs.detach().reshape(-1, self._num_events)
        return multinomial(rows, max(count, 1), count > 1).T[:count].reshape(shape)

    def _entropy_of_one(self) -> Tensor:
        return -(self.probs * self.logits.clamp(min=finfo(self.logits.dtype).min)).sum(-1)


class Categorical(Choices):
    """A class's number."""

    support = property(lambda self: constraints.integer_interval(0, self._num_events - 1))
    has_enumerate_support, _is_vector = True, False
    mean = variance = property(lambda self: self.probs.new_full(self.batch_shape, math.nan))
    mode = property(lambda self: self.probs.argmax(-1))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._choose(sample_shape)

    def _log_prob(self, x: Tensor) -> Tensor:
        index, logits = broadcast_all(x.long().unsqueeze(-1), self.logits)
        return logits.gather(-1, index[..., :1]).squeeze(-1)

    def entropy(self) -> Tensor:
        return self._entropy_of_one()

    def _events(self) -> Tensor:
        return arange(self._num_events, device=self.probs.device)


class OneHotCategorical(Choices):
    """A vector with a 1 for the chosen class."""

    support, has_enumerate_support = constraints.one_hot, True
    mean = property(lambda self: self.probs)
    mode = property(lambda self: one_hot(self.probs.argmax(-1), self._num_events).to(self.probs))
    variance = property(lambda self: self.probs * (1 - self.probs))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return one_hot(self._choose(sample_shape), self._num_events).to(self.probs)

    def _log_prob(self, x: Tensor) -> Tensor:
        return weighted(x.detach(), self.logits).sum(-1)

    def entropy(self) -> Tensor:
        return self._entropy_of_one()

    def _events(self) -> Tensor:
        return eye(self._num_events).to(self.probs)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """`OneHotCategorical`, whose `rsample` has the gradient of `probs`."""

    has_rsample = True

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())


class Multinomial(Choices):
    """How often each class comes up in `total_count` choices."""

    support = constraints.independent(constraints.nonnegative, 1)
    mean = property(lambda self: self.total_count * self.probs)
    variance = property(lambda self: self.mean * (1 - self.probs))

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.total_count = total_count
        super().__init__(probs, logits, validate_args)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        chosen = self._choose((self.total_count, *sample_shape)).movedim(0, -1)
        counts = self.probs.new_zeros(self._extended_shape(sample_shape))
        return counts.scatter_add(-1, chosen, counts.new_ones(chosen.shape))

    def _log_prob(self, x: Tensor) -> Tensor:
        orders = (x.sum(-1) + 1).lgamma() - (x + 1).lgamma().sum(-1)
        return orders + weighted(x, self.logits).sum(-1)

    def entropy(self) -> Tensor:
        each = Binomial(self.total_count, self.probs)
        counts = each.enumerate_support(False)
        orders = (each.log_prob(counts).exp() * (counts + 1).lgamma()).sum((0, -1))
        return (
            self.total_count * self._entropy_of_one() - math.lgamma(self.total_count + 1) + orders
        )
