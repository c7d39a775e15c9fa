"""Element types. They are NumPy's dtypes, combined by PyTorch's rules.

bfloat16 comes from ml_dtypes, which can take a second to import, so it loads on first use. NumPy
gives it the kind "V". A tensor holds no other dtype of that kind, so a float's kind is in "fV".
"""

import contextlib
import functools
import threading
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

__all__ = [
    "float16",
    "float32",
    "float64",
    "get_default_dtype",
    "int8",
    "int16",
    "int32",
    "int64",
    "set_default_dtype",
    "uint8",
]

DType: TypeAlias = np.dtype[Any]

bool_: DType = np.dtype("bool")
uint8: DType = np.dtype("uint8")
int8: DType = np.dtype("int8")
int16: DType = np.dtype("int16")
int32: DType = np.dtype("int32")
int64: DType = np.dtype("int64")
float16: DType = np.dtype("float16")
float32: DType = np.dtype("float32")
float64: DType = np.dtype("float64")

_KINDS = {"b": 0, "u": 1, "i": 1, "f": 2, "V": 2}
_CLASSES = {type(dtype) for dtype in (bool_, uint8, int32, int64, float16, float32, float64)}
_default = float32


class _ThisThread(threading.local):
    default: DType | None = None


_this_thread = _ThisThread()


def named(dtype: Any) -> DType:
    """`np.dtype`, which also knows "bfloat16"."""
    if isinstance(dtype, str) and dtype == "bfloat16":
        from ml_dtypes import bfloat16 as dtype
    result: DType = np.dtype(dtype)
    return result


def is_half(dtype: DType) -> bool:
    """Whether this is float16 or bfloat16, which are for keeping numbers and not for summing."""
    return dtype.itemsize == 2 and dtype.kind in "fV"


def float_info(dtype: DType) -> Any:
    """`np.finfo`, which also knows bfloat16."""
    if dtype.kind == "f":
        return np.finfo(dtype)
    from ml_dtypes import finfo

    return finfo(dtype)  # type: ignore[no-untyped-call]


def get_default_dtype() -> DType:
    """The dtype of Python floats, of new parameters, and of integers once they are divided."""
    return _default if _this_thread.default is None else _this_thread.default


def set_default_dtype(dtype: DType, /) -> None:
    """Choose the default float dtype, for the whole process."""
    global _default
    if checked("set_default_dtype", dtype).kind not in "fV":
        raise TypeError(f"set_default_dtype: got {dtype}, expected a float dtype")
    if _this_thread.default is None:
        _default = named(dtype)
    else:
        _this_thread.default = named(dtype)


@contextlib.contextmanager
def local_default_dtype(dtype: DType) -> Iterator[None]:
    """Another default within a block, which other threads do not see."""
    before, _this_thread.default = _this_thread.default, dtype
    try:
        yield
    finally:
        _this_thread.default = before


def checked(op: str, dtype: Any) -> DType:
    """`dtype` as a dtype that a tensor can hold."""
    if type(dtype) in _CLASSES and dtype.isnative:
        return dtype  # type: ignore[no-any-return]
    result = named(dtype)
    is_known = result.kind in "biuf" or result.type.__name__ == "bfloat16"
    if not is_known or result.itemsize > 8 or not result.isnative:
        raise TypeError(f"{op}: got dtype {result}, expected booleans, integers or floats")
    return result


def can_hold(target: DType, source: DType) -> bool:
    """Whether an in-place op may store `source` values: no floats into integers, and so on."""
    return _KINDS[source.kind] <= _KINDS[target.kind]


def check_fits(op: str, number: Any, dtype: DType) -> None:
    """A cast would turn 300 into the uint8 44, and −∞ into some integer.

    As in PyTorch, an unsigned dtype takes small negative numbers, so that −1 sets every bit.
    """
    if dtype.kind in "iu" and not ~np.iinfo(dtype).max <= number <= np.iinfo(dtype).max:
        raise ValueError(f"{op}: got {number}, expected a number that fits in {dtype}")


def promote(*tiers: Iterable[DType]) -> DType:
    """The dtype that an op computes in, given its operands' dtypes, the strongest tier first.

    The tiers are tensors with axes, tensors with none, and plain numbers. A weaker tier counts
    only if it brings a higher kind (bool < integer < float). So float32 * 0.5 stays float32, and
    int64 * float32 is float32, where NumPy would give float64.
    """
    result = _promoted(*map(frozenset, tiers))
    return get_default_dtype() if result is None else result


@functools.cache
def _promoted(*tiers: frozenset[DType]) -> DType | None:
    result: DType | None = None
    for dtypes in filter(None, tiers):
        kind = max(_KINDS[dtype.kind] for dtype in dtypes)
        if result is None or kind > _KINDS[result.kind]:
            highest = [dtype for dtype in dtypes if _KINDS[dtype.kind] == kind]
            if len(highest) > 1:  # bfloat16 goes with any other float as float32 does.
                highest = [float32 if dtype.kind == "V" else dtype for dtype in highest]
            result = np.result_type(*highest)
    return result


def of_number(number: Any) -> DType:
    """The dtype of a Python or NumPy scalar, which has a kind but no say in the width."""
    if isinstance(number, (bool, np.bool_)):
        return bool_
    return int64 if isinstance(number, (int, np.integer)) else get_default_dtype()
