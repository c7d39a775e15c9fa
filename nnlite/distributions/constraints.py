"""The sets in which parameters and samples must lie."""

from collections.abc import Callable
from typing import Any

from nnlite.core.tensor import Tensor
from nnlite.ops.matrices import cholesky_ex


class Constraint:
    """A set. `check` says, for each event, whether it is a member."""

    is_discrete = False
    #: How many of the last axes make one event.
    event_dim = 0

    def check(self, value: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no check method")

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in vars(self).items())
        return f"{type(self).__name__.lstrip('_')}({settings})"


class _Named(Constraint):
    def __init__(
        self,
        name: str,
        test: Callable[[Tensor], Tensor],
        event_dim: int = 0,
        is_discrete: bool = False,
    ) -> None:
        self.name, self.test = name, test
        self.event_dim, self.is_discrete = event_dim, is_discrete

    def check(self, value: Tensor) -> Tensor:
        return self.test(value)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name  # A copy is the same object.


class greater_than(Constraint):
    def __init__(self, lower_bound: Any) -> None:
        self.lower_bound = lower_bound

    def check(self, value: Tensor) -> Tensor:
        return value.gt(self.lower_bound)


class greater_than_eq(greater_than):
    def check(self, value: Tensor) -> Tensor:
        return value.ge(self.lower_bound)


class less_than(Constraint):
    def __init__(self, upper_bound: Any) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return value.lt(self.upper_bound)


class interval(Constraint):
    def __init__(self, lower_bound: Any, upper_bound: Any) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def check(self, value: Tensor) -> Tensor:
        return value.ge(self.lower_bound) & value.le(self.upper_bound)


class half_open_interval(interval):
    def check(self, value: Tensor) -> Tensor:
        return value.ge(self.lower_bound) & value.lt(self.upper_bound)


class integer_interval(interval):
    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return super().check(value) & (value % 1 == 0)


class independent(Constraint):
    """Another constraint, whose last so many batch axes count as part of the event."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint = base_constraint
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.event_dim = base_constraint.event_dim + reinterpreted_batch_ndims
        self.is_discrete = base_constraint.is_discrete

    def check(self, value: Tensor) -> Tensor:
        inside = self.base_constraint.check(value)
        for _ in range(self.reinterpreted_batch_ndims):
            inside = inside.all(-1)
        return inside


def _everywhere(matrices: Tensor) -> Tensor:
    return matrices.flatten(-2).all(-1)


real = _Named("real", lambda x: x == x)
real_vector = independent(real, 1)
positive, nonnegative, unit_interval = greater_than(0.0), greater_than_eq(0.0), interval(0.0, 1.0)
boolean = _Named("boolean", lambda x: (x == 0) | (x == 1), is_discrete=True)
nonnegative_integer = integer_interval(0, float("inf"))
positive_integer = integer_interval(1, float("inf"))
simplex = _Named("simplex", lambda x: (x >= 0).all(-1) & ((x.double().sum(-1) - 1).abs() < 1e-5), 1)
one_hot = _Named("one_hot", lambda x: boolean.check(x).all(-1) & (x.sum(-1) == 1), 1, True)
lower_triangular = _Named("lower_triangular", lambda x: _everywhere(x.tril() == x), 2)
lower_cholesky = _Named(
    "lower_cholesky", lambda x: lower_triangular.check(x) & (x.diagonal(0, -2, -1) > 0).all(-1), 2
)
symmetric = _Named("symmetric", lambda x: _everywhere(x.isclose(x.mT, atol=1e-6)), 2)
positive_definite = _Named(
    "positive_definite", lambda x: symmetric.check(x) & (cholesky_ex(x).info == 0), 2
)
#: For a parameter whose limits depend on the others.
dependent = _Named("dependent", real.check)
