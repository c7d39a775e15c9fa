"""The base of all distributions."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from nnlite.core.events import event
from nnlite.core.grad_mode import no_grad
from nnlite.core.tensor import Tensor
from nnlite.distributions.constraints import Constraint
from nnlite.distributions.utils import broadcast_all
from nnlite.ops.operands import Size, broadcast_shape


class Distribution:
    """A batch of distributions. A sample's axes are `sample_shape + batch_shape + event_shape`.

    Parameters and samples are checked against their constraints, unless `validate_args` is False.
    """

    has_rsample = False
    has_enumerate_support = False
    #: For each parameter, by its attribute's name, where it must lie.
    arg_constraints: Any = {}  # noqa: RUF012
    support: Any = None
    _validate_args = True

    if TYPE_CHECKING:
        mean: Any
        mode: Any
        variance: Any
        stddev: Any

    def __init__(
        self,
        batch_shape: Sequence[int] = (),
        event_shape: Sequence[int] = (),
        validate_args: bool | None = None,
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            for name, value in self._parameters().items():
                self._require(name, value, self.arg_constraints[name])

    def _set(self, validate_args: bool | None, **parameters: Any) -> None:
        """Start a batch of distributions over numbers."""
        tensors = broadcast_all(*parameters.values())
        vars(self).update(zip(parameters, tensors, strict=True))
        Distribution.__init__(self, tensors[0].shape, (), validate_args)

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Whether distributions check their parameters and samples when not told."""
        Distribution._validate_args = value

    @property
    def batch_shape(self) -> Size:
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        return self._event_shape

    if not TYPE_CHECKING:

        def _unknown(self):
            raise NotImplementedError(f"{type(self).__name__} has no formula for this moment")

        mean = mode = variance = property(_unknown)
        stddev = property(lambda self: self.variance.sqrt())

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws, off the tape."""
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws that are a function of the parameters and of noise, so gradients pass through."""
        raise NotImplementedError(f"{type(self).__name__} has no rsample")

    def sample_n(self, n: int) -> Tensor:
        return self.sample((n,))

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of each event's density or mass."""
        return self._log_prob(self._checked(value))

    def _log_prob(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw that is no greater."""
        raise NotImplementedError(f"{type(self).__name__} has no cdf")

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        raise NotImplementedError(f"{type(self).__name__} has no icdf")

    def entropy(self) -> Tensor:
        """−E[log_prob], for each member of the batch."""
        raise NotImplementedError(f"{type(self).__name__} has no entropy")

    def perplexity(self) -> Tensor:
        return self.entropy().exp()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every possible event, along a new first axis."""
        events = self._events()
        events = events.reshape(len(events), *[1] * len(self.batch_shape), *self.event_shape)
        return events.expand(-1, *self.batch_shape, *self.event_shape) if expand else events

    def _events(self) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no enumerate_support")

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        """The same distributions, repeated over a larger batch with no copy."""
        new = copy.copy(self) if _instance is None else _instance
        vars(new).update(vars(self) | vars(new), _batch_shape=Size(batch_shape))
        for name, x in self._parameters().items():
            event = x.shape[x.ndim - self.arg_constraints[name].event_dim :]
            vars(new)[name] = x.expand((*batch_shape, *event))
        for name, part in vars(self).items():
            if isinstance(part, Distribution):
                inner = part.batch_shape[len(self.batch_shape) :]
                vars(new)[name] = part.expand((*batch_shape, *inner))
        return new

    def _get_checked_instance(self, cls: type, _instance: Self | None = None) -> Self:
        return object.__new__(type(self)) if _instance is None else _instance

    def _parameters(self) -> dict[str, Tensor]:
        own = vars(self)
        return {
            name: own[name] for name in self.arg_constraints if isinstance(own.get(name), Tensor)
        }

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        return Size((*sample_shape, *self.batch_shape, *self.event_shape))

    def _checked(self, value: Any) -> Tensor:
        (x,) = broadcast_all(value)
        if self._validate_args:
            self._validate_sample(x)
        return x

    def _validate_sample(self, value: Tensor) -> None:
        name, count = type(self).__name__, len(self.event_shape)
        if value.ndim < count or value.shape[value.ndim - count :] != self.event_shape:
            raise ValueError(
                f"{name}: got shape {value.shape}, expected it to end in {self.event_shape}"
            )
        broadcast_shape(name, value.shape, self._extended_shape())
        if self.support is not None:
            self._require("value", value, self.support)

    def _require(self, name: str, value: Tensor, constraint: Constraint) -> None:
        with no_grad():
            self._raise_unless(constraint.check(value), name, value, constraint)

    @event("check")
    def _raise_unless(self, valid: Tensor, name: str, value: Tensor, rule: Constraint) -> None:
        if not valid.all():
            raise ValueError(
                f"{type(self).__name__}: got a {name} that does not satisfy the constraint "
                f"{rule}:\n{value}"
            )

    def __repr__(self) -> str:
        shown = {
            n: x.item() if math.prod(x.shape) == 1 else x.shape
            for n, x in self._parameters().items()
        }
        parts = [f"{name}: {value}" for name, value in shown.items()]
        parts += [repr(x) for x in vars(self).values() if isinstance(x, Distribution)]
        return f"{type(self).__name__}({', '.join(parts)})"


class ExponentialFamily(Distribution):
    """A base that programs name. Its subclasses state their own entropy."""
