"""Keeping float16 from overflowing between the ops of one function."""

import functools
from typing import Any, cast

from nnlite.core.device import is_array
from nnlite.core.dtypes import float16, float32
from nnlite.core.nested import leaves, map_nested
from nnlite.core.numerics import Function
from nnlite.core.tensor_base import TensorBase
from nnlite.ops.operands import is_tensor, read


def widened(function: Function) -> Function:
    """If the first argument is float16, work in float32 and round once, as a single op does."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        first = args[0] if args else next(iter(kwargs.values()), None)
        if not _is_half(first):
            return function(*args, **kwargs)
        given = leaves((args, kwargs), TensorBase)
        stays_wide = kwargs.get("dtype") or any(x.dtype == float32 and x.ndim for x in given)
        args, kwargs = map_nested(_widen, (args, kwargs))
        result = function(*args, **kwargs)
        return result if stays_wide else map_nested(_narrow, result)

    return cast(Function, call)


def _is_half(x: Any) -> bool:
    return bool(x.array.dtype == float16 if is_tensor(x) else is_array(x) and x.dtype == float16)


def _widen(x: Any) -> Any:
    return read("float16", x).float() if _is_half(x) else x


def _narrow(x: Any) -> Any:
    return x.to(float16) if is_tensor(x) and x.dtype == float32 else x
