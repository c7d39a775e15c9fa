"""Distributions that are made of others."""

from collections.abc import Sequence
from typing import Any

from nnlite.core.grad_mode import no_grad
from nnlite.core.tensor import Tensor
from nnlite.distributions import constraints
from nnlite.distributions.categorical import Categorical
from nnlite.distributions.distribution import Distribution
from nnlite.distributions.transforms import ComposeTransform, Transform
from nnlite.distributions.utils import _sum_rightmost
from nnlite.ops.operands import broadcast_shape


class Independent(Distribution):
    """Another distribution, whose last so many batch axes become part of the event."""

    has_rsample: Any = property(lambda self: self.base_dist.has_rsample)
    mean = property(lambda self: self.base_dist.mean)
    mode = property(lambda self: self.base_dist.mode)
    variance = property(lambda self: self.base_dist.variance)

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        batch, count = base_distribution.batch_shape, reinterpreted_batch_ndims
        if not 0 <= count <= len(batch):
            raise ValueError(f"Independent: got {count} axes, expected at most those of {batch}")
        self.base_dist, self.reinterpreted_batch_ndims = base_distribution, count
        shape, split = base_distribution._extended_shape(), len(batch) - count
        super().__init__(shape[:split], shape[split:], validate_args)

    @property
    def support(self) -> Any:
        inner = self.base_dist.support
        return inner and constraints.independent(inner, self.reinterpreted_batch_ndims)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return _sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return _sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)


class TransformedDistribution(Distribution):
    """The draws of another distribution, passed through invertible transforms."""

    has_rsample: Any = property(lambda self: self.base_dist.has_rsample)

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = [transforms] if isinstance(transforms, Transform) else list(transforms)
        base, whole = base_distribution, ComposeTransform(self.transforms)
        before, own, needed = base._extended_shape(), len(base.event_shape), whole.domain.event_dim
        if len(before) < needed:
            raise ValueError(
                f"{type(self).__name__}: got draws of shape {before}, expected {needed}+ axes"
            )
        shape = whole.forward_shape(before)
        if (wider := whole.inverse_shape(shape)) != before:
            base = base.expand(wider[: len(wider) - own])
        self.base_dist = Independent(base, needed - own) if needed > own else base
        split = len(shape) - whole.codomain.event_dim - max(own - needed, 0)
        super().__init__(shape[:split], shape[split:], validate_args)

    @property
    def support(self) -> Any:
        last = self.transforms[-1].codomain if self.transforms else self.base_dist.support
        return last and constraints.independent(last, len(self.event_shape) - last.event_dim)

    def _through(self, x: Tensor) -> Tensor:
        for transform in self.transforms:
            x = transform(x)
        return x

    @no_grad()
    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._through(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._through(self.base_dist.rsample(sample_shape))

    def _log_prob(self, y: Tensor) -> Tensor:
        event_dim, stretch = len(self.event_shape), []
        for transform in reversed(self.transforms):
            x, spare = transform.inv(y), event_dim - transform.codomain.event_dim
            stretch.append(_sum_rightmost(transform.log_abs_det_jacobian(x, y), spare))
            y, event_dim = x, spare + transform.domain.event_dim
        return self.base_dist.log_prob(y) - sum(stretch)

    def _mirrored(self, p: Tensor) -> Tensor:
        """A falling transform swaps the two tails."""
        sign = ComposeTransform(self.transforms).sign
        return p if isinstance(sign, int) and sign == 1 else (p - 0.5) * sign + 0.5

    def cdf(self, value: Tensor) -> Tensor:
        return self._mirrored(self.base_dist.cdf(ComposeTransform(self.transforms).inv(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return self._through(self.base_dist.icdf(self._mirrored(value)))


class MixtureSameFamily(Distribution):
    """A `Categorical` picks one component from the last batch axis, and that one draws."""

    mixture_distribution = property(lambda self: self._mixture)
    component_distribution = property(lambda self: self._components)

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        weights, parts = mixture_distribution, component_distribution
        if parts.batch_shape[-1:] != weights.param_shape[-1:]:
            raise ValueError(
                f"MixtureSameFamily: got weights of shape {weights.param_shape} for components of "
                f"batch shape {parts.batch_shape}, expected the same last size"
            )
        batch = broadcast_shape("MixtureSameFamily", weights.param_shape, parts.batch_shape)
        self._mixture = weights if weights.param_shape == batch else weights.expand(batch[:-1])
        self._components = parts if parts.batch_shape == batch else parts.expand(batch)
        #: Where the components lie, in their draws.
        self._axis = -1 - len(parts.event_shape)
        super().__init__(batch[:-1], parts.event_shape, validate_args)

    def _average(self, values: Tensor) -> Tensor:
        weights = self._mixture.probs[..., *[None] * len(self.event_shape)]
        return (weights * values).sum(self._axis)

    @property
    def mean(self) -> Tensor:
        return self._average(self._components.mean)

    @property
    def variance(self) -> Tensor:
        offsets = self._components.mean - self.mean.unsqueeze(self._axis)
        return self._average(self._components.variance + offsets.square())

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        chosen = self._mixture.sample(sample_shape)
        index = chosen[..., *[None] * -self._axis].expand(*chosen.shape, 1, *self.event_shape)
        return self._components.sample(sample_shape).gather(self._axis, index).squeeze(self._axis)

    def _log_prob(self, x: Tensor) -> Tensor:
        each = self._components.log_prob(x.unsqueeze(self._axis))
        return (each + self._mixture.logits.log_softmax(-1)).logsumexp(-1)

    def cdf(self, value: Tensor) -> Tensor:
        return self._average(self._components.cdf(value.unsqueeze(self._axis)))
