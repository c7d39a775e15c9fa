"""Checks of an optimizer's options."""

import math
from numbers import Real

from nnlite.optim.groups import Group


def require(optimizer: object, group: Group, name: str, holds: bool, expected: str) -> None:
    if not holds:
        raise ValueError(
            f"{type(optimizer).__name__}: got {name}={group[name]!r}, expected {expected}"
        )


def require_sizes(optimizer: object, group: Group, *names: str, up_to: float = math.inf) -> None:
    """Each of these options is a finite number from 0 up. No step may be asked to be recorded."""
    limit = f" and at most {up_to}" if up_to < math.inf else ""
    for name in names:
        holds = is_size(group[name]) and group[name] <= up_to
        require(optimizer, group, name, holds, f"a number, at least 0{limit}")
    if group.get("differentiable"):
        raise NotImplementedError(
            f"{type(optimizer).__name__}: got differentiable=True, but steps are not recorded. "
            "Write the step in ops, on gradients from autograd.grad(..., create_graph=True)"
        )


def require_betas(optimizer: object, group: Group) -> None:
    holds = is_pair(group["betas"]) and all(is_size(x) and x < 1 for x in group["betas"])
    require(optimizer, group, "betas", holds, "two numbers, each at least 0 and below 1")


def is_size(value: object) -> bool:
    return isinstance(value, Real) and 0 <= float(value) < math.inf


def is_pair(value: object) -> bool:
    return getattr(value, "shape", None) == (2,) or (
        isinstance(value, tuple | list) and len(value) == 2
    )
