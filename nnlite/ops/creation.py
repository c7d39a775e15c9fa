"""New tensors: from data, from other libraries' arrays, and filled with simple patterns."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import numpy as np

from nnlite.core import dtypes
from nnlite.core.apply import apply
from nnlite.core.device import (
    CPU,
    Array,
    Device,
    DeviceLike,
    array_module,
    device_of,
    is_array,
    move,
    require_own_gpu,
    to_host,
)
from nnlite.core.dtypes import DType
from nnlite.core.memory_formats import layout as Layout, strided
from nnlite.core.numerics import filled, quiet
from nnlite.core.op import Op
from nnlite.core.tensor_base import wrap
from nnlite.ops.exporting import export
from nnlite.ops.operands import Dims, Shape, Size, TensorLike, is_tensor, read, sizes

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor

#: DLPack's codes for the host's memory: plain, and pinned by CUDA or by ROCm.
_DLPACK_HOST = 1, 3, 11


class Options(TypedDict, total=False):
    """What every function that makes a tensor takes."""

    dtype: DType | None
    device: DeviceLike | None
    requires_grad: bool
    pin_memory: bool
    memory_format: object
    layout: Layout | None


_default_device: Device | None = None


@export
def set_default_device(device: DeviceLike | None) -> None:
    """Choose where new tensors are made, for the whole process."""
    global _default_device
    _default_device = None if array_module(device) is np else Device(device or CPU)


@export
def get_default_device() -> Device:
    """Where new tensors are made."""
    return _default_device or CPU


@quiet
def finish(op: str, array: Array, default: DType, options: Options) -> Tensor:
    """A leaf over a new array, converted and moved as the options ask."""
    array = array.astype(dtype_from(op, options, default), copy=False)
    return _leaf(op, wrap(move(array, options.get("device") or _default_device)), options)


def _leaf(op: str, x: Tensor, options: Options) -> Tensor:
    if not options:
        return x
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"{op}: got the unexpected argument {min(unknown)!r}")
    if (layout := options.get("layout")) not in (None, strided):
        raise ValueError(f"{op}: got {layout}, expected strided. See sparse_coo_tensor")
    return x.requires_grad_() if options.get("requires_grad") else x


def dtype_from(op: str, options: Options, default: DType) -> DType:
    dtype = options.get("dtype")
    return default if dtype is None else dtypes.checked(op, dtype)


def shape_from(op: str, positional: Sequence[Dims], size: Dims | None = None) -> Shape:
    shape = sizes(op, positional if size is None else [size])
    if shape and min(shape) < 0:
        raise ValueError(f"{op}: got shape {shape}, expected no negative size")
    return shape


def like(op: str, x: TensorLike, options: Options) -> Options:
    """The options, with x's dtype and device for those that are not given."""
    x = read(op, x)
    return {
        **options,
        "dtype": dtype_from(op, options, x.dtype),
        "device": options.get("device") or x.device,
    }


@export
def tensor(data: Any, **options: Unpack[Options]) -> Tensor:
    """A copy of nested lists, a number, an array or a tensor. Python floats become float32."""
    return _copied("tensor", data, options)


def _copied(op: str, data: Any, options: Options) -> Tensor:
    data = data._exported() if is_tensor(data) else _with_numbers(data)
    if is_array(data):
        require_own_gpu(op, data)
        array = np.array(data) if isinstance(data, np.ndarray) else data.copy()
        return finish(op, array, dtypes.checked(op, array.dtype.newbyteorder("=")), options)
    try:
        array = np.array(data)
    except ValueError as error:
        raise ValueError(f"{op}: got rows of different lengths, expected a regular grid") from error
    dtype = dtypes.checked(op, array.dtype)
    if dtype.kind in "fV":
        dtype = dtypes.promote(_float_dtypes(data))
    if array.size and options.get("dtype") is not None:
        for extreme in (array.min().item(), array.max().item()):
            dtypes.check_fits(op, extreme, dtype_from(op, options, dtype))
    return finish(op, array, dtype, options)


def _with_numbers(data: Any) -> Any:
    """In nested lists, a tensor with one element counts as a number, as it does in PyTorch."""
    if not isinstance(data, list | tuple) or set(map(type, data)) <= {float, int, bool}:
        return data
    return [
        to_host(x._exported()).reshape(()) if is_tensor(x) and x.numel() == 1 else _with_numbers(x)
        for x in data
    ]


def _float_dtypes(data: Any) -> set[DType]:
    """The float dtypes in nested lists. Only Python's own floats have no width of their own."""
    if isinstance(data, Sequence):
        plain = set(map(type, data)) <= {float, int, bool}
        return {dtypes.get_default_dtype()} if plain else set().union(*map(_float_dtypes, data))
    dtype = (
        dtypes.of_number(data)
        if isinstance(data, int)
        else getattr(data, "dtype", dtypes.get_default_dtype())
    )
    return {dtype} if getattr(dtype, "kind", None) in ("f", "V") else set()


@export
def as_tensor(data: Any, dtype: DType | None = None, device: DeviceLike | None = None) -> Tensor:
    """Like `tensor`, but an array or a tensor is shared, unless it has to be converted."""
    if is_tensor(data) or is_array(data):
        return read("as_tensor", data).to(dtype=dtype, device=device or _default_device)
    return _copied("as_tensor", data, {"dtype": dtype, "device": device})


@export
def from_numpy(array: Array, /) -> Tensor:
    """A tensor that shares the array's memory."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"from_numpy: got {type(array).__name__}, expected a NumPy array")
    if not array.flags.aligned:
        raise ValueError(
            "from_numpy: got an unaligned array, which cannot be shared. Copy it first"
        )
    return read("from_numpy", array)


@export
def frombuffer(
    buffer: Any, *, dtype: DType, count: int = -1, offset: int = 0, requires_grad: bool = False
) -> Tensor:
    """A vector that shares the memory of a `bytearray` or the like. `offset` counts bytes."""
    array = np.frombuffer(buffer, dtypes.checked("frombuffer", dtype), count, offset)
    return from_numpy(array).requires_grad_(requires_grad)


@export
def from_dlpack(source: Any, /) -> Tensor:
    """A tensor that shares the memory of another library's array."""
    if is_tensor(source):
        return source.detach()
    if not hasattr(source, "__dlpack_device__"):
        raise TypeError(
            f"from_dlpack: got {type(source).__name__}, expected an array with __dlpack__"
        )
    xp = array_module("cpu" if source.__dlpack_device__()[0] in _DLPACK_HOST else "cuda")
    return read("from_dlpack", xp.from_dlpack(source))


def typed(data: tuple[Any, ...], dtype: DType, device: DeviceLike | None = None) -> Tensor:
    """What `Tensor(...)` and its kin make: a tensor from data, or one of the given sizes."""
    if len(data) == 1 and isinstance(data[0], Size):
        return zeros(data[0], dtype=dtype, device=device)
    if len(data) > 1 or all(isinstance(size, int | np.integer) for size in data):
        return zeros(shape_from("Tensor", data or [0]), dtype=dtype, device=device)
    if is_tensor(data[0]):
        return data[0].to(device, dtype)
    return tensor(data[0], dtype=dtype, device=device)


class _Source(Op):
    """An op with no tensor among its inputs, whose result is one all the same."""

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        return apply(self, *inputs, **options)


FULL = _Source("full", lambda value, *, shape, dtype, device: filled(shape, value, dtype, device))


def _filled(op: str, shape: Shape, value: Any, default: DType, options: Options) -> Tensor:
    dtype, device = dtype_from(op, options, default), options.get("device") or _default_device
    return _leaf(op, apply(FULL, value, shape=shape, dtype=dtype, device=device), options)


def _filled_like(
    op: str, input: TensorLike, size: Sequence[Dims] | None, value: Any, options: Options
) -> Tensor:
    array = read(op, input).array
    if (_default_device or not isinstance(array, np.ndarray)) and not options.get("device"):
        options = {**options, "device": device_of(array)}
    shape = array.shape if size is None else shape_from(op, size)
    return _filled(op, shape, value.item() if is_tensor(value) else value, array.dtype, options)


@export
def full(size: Dims, fill_value: float, **options: Unpack[Options]) -> Tensor:
    """A tensor with one value everywhere."""
    value = fill_value.item() if is_tensor(fill_value) else fill_value
    return _filled("full", shape_from("full", [size]), value, dtypes.of_number(value), options)


@export
def zeros(*shape: Dims, size: Dims | None = None, **options: Unpack[Options]) -> Tensor:
    """A tensor of zeros."""
    return _filled(
        "zeros", shape_from("zeros", shape, size), 0, dtypes.get_default_dtype(), options
    )


@export
def ones(*shape: Dims, size: Dims | None = None, **options: Unpack[Options]) -> Tensor:
    """A tensor of ones."""
    return _filled("ones", shape_from("ones", shape, size), 1, dtypes.get_default_dtype(), options)


@export
def empty(*shape: Dims, size: Dims | None = None, **options: Unpack[Options]) -> Tensor:
    """A tensor to be filled later. It holds zeros, so that runs repeat even if it is not."""
    return _filled(
        "empty", shape_from("empty", shape, size), 0, dtypes.get_default_dtype(), options
    )


@export
def full_like(input: TensorLike, fill_value: float, **options: Unpack[Options]) -> Tensor:
    """`full` with the shape, dtype and device of x."""
    return _filled_like("full_like", input, None, fill_value, options)


@export
def zeros_like(input: TensorLike, **options: Unpack[Options]) -> Tensor:
    """`zeros` with the shape, dtype and device of x."""
    return _filled_like("zeros_like", input, None, 0, options)


@export
def ones_like(input: TensorLike, **options: Unpack[Options]) -> Tensor:
    """`ones` with the shape, dtype and device of x."""
    return _filled_like("ones_like", input, None, 1, options)


@export
def empty_like(input: TensorLike, **options: Unpack[Options]) -> Tensor:
    """`empty` with the shape, dtype and device of x."""
    return _filled_like("empty_like", input, None, 0, options)


def new_full(x: Tensor, /, size: Dims, fill_value: float, **options: Unpack[Options]) -> Tensor:
    """`full` with the dtype and device of x."""
    return _filled_like("new_full", x, [size], fill_value, options)


def new_zeros(
    x: Tensor, /, *shape: Dims, size: Dims | None = None, **options: Unpack[Options]
) -> Tensor:
    """`zeros` with the dtype and device of x."""
    return _filled_like("new_zeros", x, shape if size is None else [size], 0, options)


def new_ones(
    x: Tensor, /, *shape: Dims, size: Dims | None = None, **options: Unpack[Options]
) -> Tensor:
    """`ones` with the dtype and device of x."""
    return _filled_like("new_ones", x, shape if size is None else [size], 1, options)


def new_tensor(x: Tensor, /, data: Any, **options: Unpack[Options]) -> Tensor:
    """`tensor` with the dtype and device of x."""
    return tensor(data, **like("new_tensor", x, options))


@export
def eye(n: int, m: int | None = None, **options: Unpack[Options]) -> Tensor:
    """A matrix with ones on its diagonal."""
    shape = shape_from("eye", [n, n if m is None else m])
    return finish("eye", np.eye(*shape, dtype=bool), dtypes.get_default_dtype(), options)


@export
def arange(
    start: float = 0, end: float | None = None, step: float = 1, **options: Unpack[Options]
) -> Tensor:
    """start, start + step, ... up to but without `end`. With one number, from 0 up to that."""
    limits = [
        n.item() if is_tensor(n) else n
        for n in ((0, start, step) if end is None else (start, end, step))
    ]
    if limits[2] == 0 or (limits[1] - limits[0]) / limits[2] < 0:
        raise ValueError(
            f"arange: got step {step}, expected one that leads from {limits[0]} to {limits[1]}"
        )
    dtype = dtype_from(
        "arange", options, dtypes.promote([dtypes.int64], map(dtypes.of_number, limits))
    )
    xp = array_module(options.get("device") or _default_device)
    if dtype.kind in "fV" or {*map(type, limits)} == {int}:
        return finish("arange", xp.arange(*limits), dtype, options)
    # PyTorch drops the fractions first, but for int64 alone does it count the steps after that.
    whole = [int(n) for n in limits]
    if whole[2] == 0:
        raise ValueError(f"arange: got step {step} for dtype {dtype}, expected a whole number")
    first, last, stride = whole if dtype == dtypes.int64 else limits
    counted = xp.arange(math.ceil((last - first) / stride))
    return finish("arange", whole[0] + counted * whole[2], dtype, options)


def _spaced(op: str, start: float, end: float, steps: int, whole: bool) -> Array:
    """Each half is counted from its own end, so that both ends are exact."""
    (count,) = shape_from(op, [steps])
    first, last = (int(start), int(end)) if whole else (float(start), float(end))
    values, half = np.arange(float(count)), max(count // 2, 1)
    values[half:] -= count - 1
    values *= (last - first) / max(count - 1, 1)
    values[:half] += first
    values[half:] += last
    return values


@export
def linspace(start: float, end: float, steps: int, **options: Unpack[Options]) -> Tensor:
    """`steps` evenly spaced numbers from `start` to `end`, both included."""
    dtype = dtype_from("linspace", options, dtypes.get_default_dtype())
    return finish(
        "linspace", _spaced("linspace", start, end, steps, dtype.kind not in "fV"), dtype, options
    )


@export
@quiet
def logspace(
    start: float, end: float, steps: int, base: float = 10.0, **options: Unpack[Options]
) -> Tensor:
    """`base` to each power of `linspace`."""
    dtype = dtype_from("logspace", options, dtypes.get_default_dtype())
    powers = _spaced("logspace", start, end, steps, dtype.kind not in "fV")
    return finish("logspace", float(base) ** powers, dtype, options)


@export
def scalar_tensor(s: float, **options: Unpack[Options]) -> Tensor:
    """A tensor with no axes, of the default float unless the options say otherwise."""
    return _filled("scalar_tensor", (), s, dtypes.get_default_dtype(), options)


@export
def tril_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """The rows, and then the columns, of the cells that `tril` keeps."""
    row, col = shape_from("tril_indices", [row, col])
    kept = np.arange(offset, row + offset)[:, None] >= np.arange(col)
    return finish("tril_indices", np.array(kept.nonzero()), dtypes.int64, options)


@export
def triu_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """The rows, and then the columns, of the cells that `triu` keeps."""
    row, col = shape_from("triu_indices", [row, col])
    kept = np.arange(offset, row + offset)[:, None] <= np.arange(col)
    return finish("triu_indices", np.array(kept.nonzero()), dtypes.int64, options)
