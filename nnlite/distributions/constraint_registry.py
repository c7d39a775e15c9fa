"""From a constraint to a transform that takes all the real numbers into it."""

from nnlite.distributions import constraints, transforms
from nnlite.distributions.constraints import Constraint
from nnlite.distributions.transforms import (
    AffineTransform,
    ComposeTransform,
    ExpTransform,
    Transform,
)


def transform_to(constraint: Constraint) -> Transform:
    """For optimising a constrained parameter through a free one."""
    match constraint:
        case constraints.real:
            return transforms.identity_transform
        case constraints.simplex:
            return transforms.SoftmaxTransform()
        case constraints.lower_cholesky:
            return transforms.LowerCholeskyTransform()
        case constraints.independent(base_constraint=base, reinterpreted_batch_ndims=count):
            return transforms.IndependentTransform(transform_to(base), count)
        case constraints.greater_than(lower_bound=low):
            return ComposeTransform([ExpTransform(), AffineTransform(low, 1)])
        case constraints.less_than(upper_bound=high):
            return ComposeTransform([ExpTransform(), AffineTransform(high, -1)])
        case constraints.interval(lower_bound=low, upper_bound=high, is_discrete=False):
            return ComposeTransform(
                [transforms.SigmoidTransform(), AffineTransform(low, high - low)]
            )
    raise NotImplementedError(f"transform_to: nnlite has no transform to {constraint}")


def biject_to(constraint: Constraint) -> Transform:
    """`transform_to`, where that is one to one."""
    if not (transform := transform_to(constraint)).bijective:
        raise NotImplementedError(f"biject_to: nnlite has no bijection to {constraint}")
    return transform
