"""The precision of a function of several ops: on float16 or bfloat16, and under autocast."""

import functools
from collections.abc import Callable
from typing import Any, cast

from nnlite.core import autocast
from nnlite.core.device import is_array
from nnlite.core.dtypes import float32, is_half
from nnlite.core.grad_mode import mode
from nnlite.core.nested import leaves, map_nested
from nnlite.core.numerics import Function
from nnlite.core.tensor_base import TensorBase
from nnlite.ops.operands import is_tensor, read


def widened(function: Function) -> Function:
    """If the first argument is a short float, work in float32 and round once, as one op does."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if mode.interceptor is not None and autocast.current():
            return _as_one_op(function.__name__.lstrip("_"), call, args, kwargs)
        first: Any = args[0] if args else next(iter(kwargs.values()), None)
        if not _is_half(first):
            return function(*args, **kwargs)
        given = leaves((args, kwargs), TensorBase)
        stays_wide = kwargs.get("dtype") or any(x.dtype == float32 and x.ndim for x in given)
        args, kwargs = map_nested(_widen, (args, kwargs))
        result = function(*args, **kwargs)
        narrow = lambda x: x.to(first.dtype) if is_tensor(x) and x.dtype == float32 else x  # noqa: E731
        return result if stays_wide else map_nested(narrow, result)

    return cast(Function, call)


def autocast_as(name: str) -> Callable[[Function], Function]:
    """Under autocast, follow the rule for `name`, and leave the ops inside alone."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if mode.interceptor is not None and autocast.current():
                return _as_one_op(name, function, args, kwargs)
            return function(*args, **kwargs)

        return cast(Function, call)

    return decorate


def _as_one_op(name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    dtypes = autocast.current()
    with autocast.using({}):
        return autocast.by_the_rules(dtypes, name, function, args, kwargs)


def _is_half(x: Any) -> bool:
    return is_half(x.array.dtype) if is_tensor(x) else is_array(x) and is_half(x.dtype)


def _widen(x: Any) -> Any:
    return read("float", x).float() if _is_half(x) else x
