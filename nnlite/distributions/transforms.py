"""Invertible functions that know how much they stretch a density."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any, Self

from nnlite.core.tensor import Tensor
from nnlite.distributions import constraints
from nnlite.distributions.constraints import Constraint
from nnlite.distributions.utils import _sum_rightmost, broadcast_all
from nnlite.nn.functional import logsigmoid, softplus
from nnlite.ops.layouts import diag_embed
from nnlite.ops.limits import finfo
from nnlite.ops.operands import Operand, Size, broadcast_shape

__all__ = [
    "AbsTransform",
    "AffineTransform",
    "ComposeTransform",
    "ExpTransform",
    "IndependentTransform",
    "LowerCholeskyTransform",
    "PowerTransform",
    "ReshapeTransform",
    "SigmoidTransform",
    "SoftmaxTransform",
    "SoftplusTransform",
    "TanhTransform",
    "Transform",
    "identity_transform",
]


class Transform:
    """Subclasses write `_call`, `_inverse` and `log_abs_det_jacobian`.

    With `cache_size=1`, the inverse of the last result is the very input that gave it.
    """

    domain: Any = constraints.real
    codomain: Any = constraints.real
    bijective = False
    #: +1 if the function rises, and −1 if it falls.
    sign: Any
    event_dim: Any = property(lambda self: self.domain.event_dim)

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"Transform: got cache_size={cache_size}, expected 0 or 1")
        self._cache_size = cache_size
        self._last: tuple[Any, Any] = None, None
        super().__init__()  # A flow's layer is often a module as well.

    def __call__(self, x: Tensor) -> Tensor:
        y = self._last[1] if x is self._last[0] else self._call(x)
        self._last = (x, y) if self._cache_size else self._last
        return y

    def _inv_call(self, y: Tensor) -> Tensor:
        x = self._last[0] if y is self._last[1] else self._inverse(y)
        self._last = (x, y) if self._cache_size else self._last
        return x

    @property
    def inv(self) -> Transform:
        """The inverse transform."""
        return _InverseTransform(self)

    def with_cache(self, cache_size: int = 1) -> Self:
        twin = copy.copy(self)
        twin._cache_size, twin._last = cache_size, (None, None)
        return twin

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no _call method")

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no inverse")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """log |det dy/dx| for each event, given both the input and the result."""
        raise NotImplementedError(f"{type(self).__name__} has no log_abs_det_jacobian")

    def forward_shape(self, shape: Sequence[int]) -> Size:
        return Size(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Size:
        return Size(shape)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _InverseTransform(Transform):
    sign = property(lambda self: self._original.sign)

    def __init__(self, transform: Transform) -> None:
        super().__init__()
        self._original, self.bijective = transform, transform.bijective
        self.domain, self.codomain = transform.codomain, transform.domain

    @property
    def inv(self) -> Transform:
        return self._original

    def _call(self, x: Tensor) -> Tensor:
        return self._original._inv_call(x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._original.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Sequence[int]) -> Size:
        return self._original.inverse_shape(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Size:
        return self._original.forward_shape(shape)


def _widened(constraint: Constraint, by: int) -> Constraint:
    return constraints.independent(constraint, by) if by else constraint


class ComposeTransform(Transform):
    """Several transforms in turn."""

    sign = property(lambda self: math.prod(part.sign for part in self.parts))

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__()
        self.parts = [part.with_cache() if cache_size else part for part in parts]
        self.bijective = all(part.bijective for part in parts)
        if parts:
            # The event must be wide enough for each part, when its turn comes.
            width = change = 0
            for part in parts:
                width = max(width, part.domain.event_dim - change)
                change += part.codomain.event_dim - part.domain.event_dim
            first, last = parts[0].domain, parts[-1].codomain
            self.domain = _widened(first, width - first.event_dim)
            self.codomain = _widened(last, width + change - last.event_dim)

    @property
    def inv(self) -> Transform:
        return ComposeTransform([part.inv for part in reversed(self.parts)])

    def _call(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        total, event_dim = x.new_zeros(() if self.parts else x.shape), self.domain.event_dim
        for part in self.parts:
            after, spare = part(x), event_dim - part.domain.event_dim
            total = total + _sum_rightmost(part.log_abs_det_jacobian(x, after), spare)
            x, event_dim = after, spare + part.codomain.event_dim
        return total

    def forward_shape(self, shape: Sequence[int]) -> Size:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return Size(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Size:
        return self.inv.forward_shape(shape)


identity_transform = ComposeTransform([])


class IndependentTransform(ComposeTransform):
    """Another transform, whose last so many batch axes become part of the event."""

    def __init__(
        self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0
    ) -> None:
        super().__init__([base_transform], cache_size)
        self.base_transform, self.reinterpreted_batch_ndims = (
            self.parts[0],
            reinterpreted_batch_ndims,
        )
        self.domain = _widened(self.domain, reinterpreted_batch_ndims)
        self.codomain = _widened(self.codomain, reinterpreted_batch_ndims)

    @property
    def inv(self) -> Transform:
        return IndependentTransform(self.base_transform.inv, self.reinterpreted_batch_ndims)


class _Rising(Transform):
    bijective, sign = True, 1


class ExpTransform(_Rising):
    """y = eˣ."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class SigmoidTransform(_Rising):
    """y = sigmoid(x), kept off 0 and 1."""

    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return self._inside(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        return self._inside(y).logit()

    def _inside(self, y: Tensor) -> Tensor:
        return y.clamp(finfo(y.dtype).tiny, 1 - finfo(y.dtype).eps)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(x) + logsigmoid(-x)


class TanhTransform(_Rising):
    """y = tanh(x). A large x gives exactly 1, which only `cache_size=1` can invert."""

    codomain = constraints.interval(-1.0, 1.0)

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return math.log(4) + logsigmoid(2 * x) + logsigmoid(-2 * x)


class SoftplusTransform(_Rising):
    """y = log(1 + eˣ)."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return softplus(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(x)


class _WithParameters(Transform):
    """Elementwise, with parameters that may stretch the shape."""

    bijective = True
    _shapes: list[Size]

    def forward_shape(self, shape: Sequence[int]) -> Size:
        return Size(broadcast_shape(type(self).__name__, tuple(shape), *self._shapes))

    inverse_shape = forward_shape


class AffineTransform(_WithParameters):
    """y = loc + scale·x."""

    sign = property(lambda self: broadcast_all(self.scale)[0].sign())

    def __init__(
        self, loc: Operand, scale: Operand, event_dim: int = 0, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale
        self.domain = self.codomain = _widened(constraints.real, event_dim)
        self._shapes = [Size(getattr(x, "shape", ())) for x in (loc, scale)]

    def _call(self, x: Tensor) -> Tensor:
        return x * self.scale + self.loc

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        _, scale = broadcast_all(x, self.scale)
        return _sum_rightmost(scale.abs().log(), self.event_dim)


class PowerTransform(_WithParameters):
    """y = x to the power `exponent`."""

    domain = codomain = constraints.positive
    sign = property(lambda self: self.exponent.sign())

    def __init__(self, exponent: Operand, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        (self.exponent,) = broadcast_all(exponent)
        self._shapes = [self.exponent.shape]

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (self.exponent * y / x).abs().log()


class ReshapeTransform(Transform):
    """The same elements, as an event of another shape."""

    bijective = True

    def __init__(
        self, in_shape: Sequence[int], out_shape: Sequence[int], cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.in_shape, self.out_shape = Size(in_shape), Size(out_shape)
        self.domain, self.codomain = (
            _widened(constraints.real, len(s)) for s in (in_shape, out_shape)
        )

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(x.shape[: x.ndim - len(self.in_shape)])

    def forward_shape(self, shape: Sequence[int]) -> Size:
        return Size((*shape[: len(shape) - len(self.in_shape)], *self.out_shape))

    def inverse_shape(self, shape: Sequence[int]) -> Size:
        return Size((*shape[: len(shape) - len(self.out_shape)], *self.in_shape))


class AbsTransform(Transform):
    """y = |x|. It is not one to one."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class SoftmaxTransform(Transform):
    """y = softmax(x), over the last axis. It is not one to one."""

    domain, codomain = constraints.real_vector, constraints.simplex

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()


class LowerCholeskyTransform(Transform):
    """A matrix's lower triangle, with the exponential of its diagonal."""

    domain, codomain = constraints.independent(constraints.real, 2), constraints.lower_cholesky

    def _call(self, x: Tensor) -> Tensor:
        return x.tril(-1) + diag_embed(x.diagonal(0, -2, -1).exp())

    def _inverse(self, y: Tensor) -> Tensor:
        return y.tril(-1) + diag_embed(y.diagonal(0, -2, -1).log())
