"""Other ways to pass an op's arguments, which PyTorch accepts beside the documented one."""

import functools
from collections.abc import Callable
from typing import Any, cast

from nnlite.core.numerics import Function
from nnlite.ops.operands import NUMBERS


def also_named(**names: str) -> Callable[[Function], Function]:
    """Accept other keywords: `axis="dim"` lets `axis=` stand for `dim=`."""

    def decorate(op: Function) -> Function:
        @functools.wraps(op)
        def call(*args: Any, **kwargs: Any) -> Any:
            if not kwargs:
                return op(*args)
            given = {names.get(name, name): value for name, value in kwargs.items()}
            if len(given) < len(kwargs):
                raise TypeError(f"{op.__name__}: got {[*kwargs]}, expected one name for each")
            return op(*args, **given)

        return cast(Function, call)

    return decorate


takes_axis = also_named(axis="dim", keepdims="keepdim")


def factors_by_position(*names: str) -> Callable[[Function], Function]:
    """Let a function of x and two more operands take these options before those two.

    Older optimizers are written so: `x.addcmul_(0.1, a, b)`.
    """

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if not 3 < len(args) <= 3 + len(names):
                return function(*args, **kwargs)
            *factors, a, b = args
            x = factors.pop(1 if isinstance(args[0], NUMBERS) else 0)
            return function(x, a, b, **dict(zip(names, factors, strict=False)), **kwargs)

        return cast(Function, call)

    return decorate
