"""Array functions that NumPy lacks, or does not do accurately enough. They take CuPy's too."""

import contextvars
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from nnlite.core.device import Array, DeviceLike, array_module
from nnlite.core.dtypes import DType

Function = TypeVar("Function", bound=Callable[..., Any])

_CACHE_LINE = 64
#: A float32 sum of this many terms is accurate in any order.
_SHORT_SUM = 2048
#: A BLAS adds in blocks, and so stays accurate for longer.
_SHORT_PRODUCT = 2**14

#: What `ndarray.sum` calls.
_add_up: Callable[..., Any] = np.add.reduce

_ignoring = contextvars.Context()
_ignoring.run(np.seterr, all="ignore")
#: `without_warnings().run(f, *args)` is `quiet(f)(*args)`, at a tenth of the cost.
without_warnings = _ignoring.copy


def quiet(function: Function) -> Function:
    """Infinity and NaN are ordinary results, as in PyTorch, so NumPy must not warn of them."""
    return np.errstate(all="ignore")(function)


def module_of(array: Any) -> Any:
    """NumPy or CuPy, whichever holds the array."""
    return np if isinstance(array, (np.ndarray, np.generic)) else array_module("cuda")


def filled(shape: Sequence[int], value: Any, dtype: DType, device: DeviceLike | None) -> Array:
    """A new array. A large one starts on a cache line, so that no vector load straddles two."""
    xp, size = array_module(device), math.prod(shape) * dtype.itemsize
    if xp is not np:
        array: Array = xp.full(shape, value, dtype)
        return array
    if size < 512 * _CACHE_LINE:
        array = np.empty(shape, dtype)
        array[...] = np.asarray(value)
        return array
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    array = np.ndarray(shape, dtype, memory.data, -memory.ctypes.data % _CACHE_LINE)
    np.copyto(array, value, "unsafe")
    return array


def stretched(array: Any, shape: tuple[int, ...]) -> Any:
    """`np.broadcast_to`, but as writable as the array is."""
    if array.size == 1 and isinstance(array, np.ndarray) and array.dtype.kind != "V":
        return np.ndarray(shape, array.dtype, array.data, 0, (0,) * len(shape))
    view = np.broadcast_to(array, shape)
    if isinstance(array, np.ndarray):
        view.flags.writeable = array.flags.writeable
    return view


def accurate_sum(array: Any, dims: tuple[int, ...], keepdim: bool) -> Any:
    """NumPy adds in pairs only along memory. Across it the error grows, so use more digits."""
    if array.size <= _SHORT_SUM and type(array) is np.ndarray:
        return _add_up(array, dims, array.dtype, None, keepdim)
    if array.size <= _SHORT_SUM or array.dtype.kind not in "fV":
        return array.sum(dims, array.dtype, keepdims=keepdim)
    last = tuple(range(array.ndim - len(dims), array.ndim))
    wide = array.dtype if dims == last and array.flags.c_contiguous else np.float64
    return array.sum(dims, wide, keepdims=keepdim).astype(array.dtype, copy=False)


def accurate_product(a: Any, b: Any) -> Any:
    """a @ b. Late terms of a very long sum would be rounded away in float32."""
    if a.shape[-1] <= _SHORT_PRODUCT or a.dtype != np.float32:
        return a @ b
    starts = range(0, a.shape[-1], _SHORT_PRODUCT // 16)
    blocks = (slice(start, start + starts.step) for start in starts)
    total: Any = sum((a[..., i] @ b[..., i, :]).astype(np.float64) for i in blocks)
    return total.astype(a.dtype)
