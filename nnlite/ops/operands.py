"""What ops do first: turn their arguments into tensors that agree, or say why they cannot."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard, Union

import numpy as np

from nnlite.core import dtypes
from nnlite.core import tensor as _tensor  # Still loading at this point: used only at call time.
from nnlite.core.device import Array, DeviceLike, is_array, move
from nnlite.core.dtypes import DType
from nnlite.ops.recording import quiet, record, wrap

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor

TensorLike: TypeAlias = Union["Tensor", Array]
Operand: TypeAlias = TensorLike | float | np.generic
Shape: TypeAlias = tuple[int, ...]
Dims: TypeAlias = int | Sequence[int]

NUMBERS = (int, float, np.number, np.bool_)
_FITS_ANY_FLOAT = 2**15


class Size(tuple[int, ...]):
    """A shape, as `x.size()` gives it. `Tensor(size)` has that shape; other tuples are data."""

    def numel(self) -> int:
        return math.prod(self)


def is_tensor(value: object, /) -> TypeGuard[Tensor]:
    """Whether `value` is a tensor."""
    return isinstance(value, _tensor.Tensor)


def read(op: str, x: object) -> Tensor:
    """`x` as a tensor. An array or a number may stand wherever a tensor is read."""
    if isinstance(x, _tensor.Tensor):
        return x
    if isinstance(x, NUMBERS):
        return wrap(np.asarray(x, dtypes.of_number(x)))
    if not is_array(x):
        raise TypeError(f"{op}: got {type(x).__name__}, expected a tensor or an array")
    array: Any = np.asarray(x) if isinstance(x, np.ndarray) else x
    dtypes.checked(op, array.dtype)
    # Kernels count strides in whole elements, which a field of a packed record does not have.
    return wrap(
        array.copy() if isinstance(array, np.ndarray) and not array.flags.aligned else array
    )


def read_for(op: str, x: object, dtype: DType) -> Tensor:
    """`x` as a tensor of `dtype`. A number must fit in it."""
    if isinstance(x, NUMBERS):
        dtypes.check_fits(op, x, dtype)
        x = np.asarray(x)
    return cast(read(op, x), dtype)


def floating(op: str, x: object) -> Tensor:
    """`x` as a float tensor. Integers and booleans become the default float."""
    x = read(op, x)
    return x if x.array.dtype.kind == "f" else cast(x, dtypes.get_default_dtype())


def integers(op: str, what: str, x: object) -> Tensor:
    """`x` as an int64 tensor of indices."""
    x = read(op, x)
    if x.array.dtype.kind not in "iu":
        raise TypeError(f"{op}: got {what} of dtype {x.dtype}, expected integers")
    return cast(x, dtypes.int64)


@quiet
def _converted(array: Array, dtype: DType) -> Array:
    return array.astype(dtype)


def cast(x: Tensor, dtype: DType) -> Tensor:
    """`x` in another dtype. The tape casts the gradient back."""
    if x.array.dtype == dtype:
        return x
    return record("cast", _converted(x.array, dtype), (x, lambda g: g))


def transfer(x: Tensor, device: DeviceLike | None) -> Tensor:
    """`x` on another device."""
    moved, home = move(x.array, device), x.device
    return x if moved is x.array else record("transfer", moved, (x, lambda g: transfer(g, home)))


def colocated(op: str, *values: object) -> list[Tensor]:
    """The values as tensors on one device. Arrays and single numbers follow the tensors."""
    tensors = [read(op, value) for value in values]
    for host in tensors:
        if type(host.array) is not np.ndarray:
            break
    else:
        return tensors
    for value, x in zip(values, tensors, strict=True):
        if value is x and x.ndim > 0 and x.device != host.device:
            raise RuntimeError(
                f"{op}: got tensors on {host.device} and on {x.device}, expected one device. "
                "Move the model and its inputs with .to(device)"
            )
    return [
        # Filling in a number on the device is cheaper than uploading it.
        wrap(host.xp.full((), x.item(), x.dtype))
        if x.ndim == 0 and not (x.is_cuda or x.requires_grad)
        else transfer(x, host.device)
        for x in tensors
    ]


def promoted(op: str, *values: object, to_float: bool = False) -> list[Tensor]:
    """The values as tensors of one dtype, by PyTorch's rules, on one device."""
    # Numbers keep all their digits until the dtype is known.
    tensors = [read(op, np.asarray(v) if isinstance(v, NUMBERS) else v) for v in values]
    beside_tensor = any(map(is_tensor, values))
    with_axes, without, weak = [], [], []
    for value, x in zip(values, tensors, strict=True):
        dtype = x.array.dtype
        if isinstance(value, NUMBERS):
            weak.append(dtypes.of_number(value))
        elif dtype.kind == "f" and beside_tensor and not is_tensor(value):
            weak.append(dtypes.get_default_dtype())
        elif x.array.ndim:
            with_axes.append(dtype)
        else:
            without.append(dtype)
    if to_float:
        weak.append(dtypes.get_default_dtype())
    dtype = dtypes.promote(with_axes, without, weak)
    tensors = [cast(x, dtype) for x in tensors]
    if all(type(x.array) is np.ndarray for x in tensors):
        return tensors
    pairs = zip(values, tensors, strict=True)
    return colocated(op, *(x if is_tensor(value) else x.array for value, x in pairs))


def broadcast_shape(op: str, *shapes: Shape, error: type[Exception] = ValueError) -> Shape:
    """The shape that all of `shapes` stretch to."""
    distinct = set(shapes) - {()}
    if len(distinct) <= 1:
        return distinct.pop() if distinct else ()
    try:
        return np.broadcast_shapes(*distinct)
    except ValueError:
        got = " and ".join(map(str, shapes))
        raise error(
            f"{op}: got shapes {got}, expected sizes that, counted from the right, are equal or 1"
        ) from None


def pair(op: str, a: object, b: object, to_float: bool = False) -> tuple[Tensor, Tensor]:
    """The two operands of an elementwise op."""
    x, y = _already_agreed(a, b) or promoted(op, a, b, to_float=to_float)
    broadcast_shape(op, x.array.shape, y.array.shape)
    return x, y


def _already_agreed(a: object, b: object) -> tuple[Tensor, Tensor] | None:
    """The usual case, quickly: a float tensor on the host, with its like or a modest number."""
    if isinstance(a, _tensor.Tensor) and type(x := a.array) is np.ndarray and x.dtype.kind == "f":
        if isinstance(b, _tensor.Tensor):
            return (a, b) if type(b.array) is np.ndarray and b.array.dtype == x.dtype else None
        if isinstance(b, int | float) and abs(b) < _FITS_ANY_FLOAT:
            return a, wrap(np.asarray(b, x.dtype))
    return None


def broadcasting(op: str, *values: object) -> list[Tensor]:
    """`pair` for any number of operands."""
    tensors = promoted(op, *values)
    broadcast_shape(op, *(x.shape for x in tensors))
    return tensors


def alike(op: str, *values: object, kinds: str = "f") -> Sequence[Any]:
    """A layer's input and weights, which must already share one dtype. None stays None."""
    first = values[0]
    if isinstance(first, _tensor.Tensor) and (dtype := first.array.dtype).kind in kinds:
        for x in values:
            if x is not None and not (
                isinstance(x, _tensor.Tensor)
                and x.array.dtype == dtype
                and type(x.array) is type(first.array)
            ):
                break
        else:
            return values
    given = [x for x in values if x is not None]
    tensors = colocated(op, *given)
    fixed = [
        x.dtype for x, v in zip(tensors, given, strict=True) if is_tensor(v) or x.dtype.kind != "f"
    ]
    dtype = fixed[0] if fixed else tensors[0].dtype
    if (
        dtype.kind not in kinds
        or any(other != dtype for other in fixed)
        or not all(dtypes.can_hold(dtype, x.dtype) for x in tensors)
    ):
        got = " and ".join(dict.fromkeys(str(x.dtype) for x in tensors))
        expected = "one float dtype" if kinds == "f" else "one numeric dtype"
        raise TypeError(
            f"{op}: got {got}, expected {expected}. Convert with .float() or .to(dtype)"
        )
    converted = (cast(x, dtype) for x in tensors)
    return [None if x is None else next(converted) for x in values]


def axis(op: str, dim: int, ndim: int) -> int:
    """`dim` counted from the front. A tensor with no axes answers to 0 and -1."""
    count = max(ndim, 1)
    if not isinstance(dim, int | np.integer):
        raise TypeError(f"{op}: got dim {dim!r}, expected an integer")
    if not -count <= dim < count:
        raise IndexError(f"{op}: got dim {dim}, expected {-count} to {count - 1}")
    return int(dim) % count


def axes(op: str, dims: Dims, ndim: int) -> Shape:
    """Several dims counted from the front."""
    found = tuple(axis(op, d, ndim) for d in (dims if isinstance(dims, Sequence) else [dims]))
    if len(set(found)) < len(found):
        raise ValueError(f"{op}: got dims {dims}, expected each at most once")
    return found if ndim else ()


def sizes(op: str, given: Sequence[Any]) -> Shape:
    """Integers that may be written as f(2, 3) or as f((2, 3))."""
    if len(given) == 1 and isinstance(given[0], Sequence):
        given = given[0]
    try:
        return tuple(map(operator.index, given))
    except TypeError:
        raise TypeError(f"{op}: got {tuple(given)}, expected integers") from None
