"""Other ways to pass an op's arguments, which PyTorch accepts beside the documented one."""

import functools
from collections.abc import Callable
from typing import Any, cast

from nnlite.core.numerics import Function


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


takes_axis = also_named(axis="dim")


def scales_first(op: Function, operands: int, *scales: str) -> Function:
    """Accept the scales before the other operands: `x.add(2, y)` is `x.add(y, alpha=2)`."""

    @functools.wraps(op)
    def call(*args: Any, **kwargs: Any) -> Any:
        if (extra := len(args) - operands) <= 0 or extra > len(scales):
            return op(*args, **kwargs)
        given = dict(zip(scales, args[1 : 1 + extra], strict=False))
        return op(args[0], *args[1 + extra :], **given, **kwargs)

    return cast(Function, call)
