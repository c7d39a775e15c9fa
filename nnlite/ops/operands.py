"""What ops do first: turn their arguments into tensors that agree, or say why they cannot."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard, Union

import numpy as np

from nnlite.core import autocast, dtypes, printing
from nnlite.core.apply import apply
from nnlite.core.device import Array, DeviceLike, array_module, is_array, move, require_own_gpu
from nnlite.core.dtypes import DType
from nnlite.core.op import Op
from nnlite.core.primitives import CAST
from nnlite.core.tensor_base import TensorBase, wrap
from nnlite.ops.errors import DTypeError, ShapeError
from nnlite.ops.exporting import export

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor

TensorLike: TypeAlias = Union["Tensor", Array]
Operand: TypeAlias = TensorLike | float | np.generic
Shape: TypeAlias = tuple[int, ...]
Dims: TypeAlias = int | Sequence[int]

NUMBERS = (int, float, np.number, np.bool_)


class Size(tuple[int, ...]):
    """A shape, as `x.shape` gives it. `Tensor(size)` has that shape; other tuples are data."""

    def numel(self) -> int:
        return math.prod(self)

    def __getitem__(self, index: Any) -> Any:
        found = tuple.__getitem__(self, index)
        return Size(found) if type(index) is slice else found

    def __add__(self, other: Any) -> Size:
        return Size(tuple.__add__(self, other))

    def __radd__(self, other: Any) -> Size:
        return Size(other + tuple(self))

    def __repr__(self) -> str:
        namespace = printing.options.namespace
        return f"{namespace}Size({list(self)})" if namespace else tuple.__repr__(self)


@export
def is_tensor(value: object, /) -> TypeGuard[Tensor]:
    """Whether `value` is a tensor."""
    return isinstance(value, TensorBase)


def read(op: str, x: object) -> Tensor:
    """`x` as a tensor. An array or a number may stand wherever a tensor is read."""
    if isinstance(x, TensorBase):
        return x  # type: ignore[return-value]
    if isinstance(x, NUMBERS):
        return wrap(np.asarray(x, dtypes.of_number(x)))
    if not is_array(x):
        raise TypeError(f"{op}: got {type(x).__name__}, expected a tensor or an array")
    array: Any = np.asarray(x) if isinstance(x, np.ndarray) else x
    dtypes.checked(op, array.dtype)
    require_own_gpu(op, array)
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
    return x if x.array.dtype.kind in "fV" else cast(x, dtypes.get_default_dtype())


def integers(op: str, what: str, x: object) -> Tensor:
    """`x` as an int64 tensor of indices."""
    x = read(op, x)
    if x.array.dtype.kind not in "iu":
        raise TypeError(f"{op}: got {what} of dtype {x.dtype}, expected integers")
    return cast(x, dtypes.int64)


def cast(x: Tensor, dtype: DType) -> Tensor:
    """`x` in another dtype. The tape casts the gradient back."""
    if x.array.dtype == dtype:
        return x
    return apply(CAST, x, dtype=dtype)


TRANSFER: Op = Op(
    "transfer",
    lambda x, *, device, home: move(x, device),
    lambda g, device, home: TRANSFER(g, device=home, home=device),
    kind="copy",
)


def transfer(x: Tensor, device: DeviceLike | None) -> Tensor:
    """`x` on another device."""
    if device is None or isinstance(x.array, array_module(device).ndarray):
        return x
    return apply(TRANSFER, x, device=device, home=x.device)


def colocated(op: str, *values: object) -> list[Tensor]:
    """The values as tensors on one device. Arrays and single numbers follow the tensors."""
    if _agree(values, "biufV"):
        return list(values)  # type: ignore[arg-type]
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


def _agree(values: Sequence[object], kinds: str, none_too: bool = False) -> bool:
    """The usual case, quickly: tensors that are on one device, and of one dtype of these kinds."""
    if not isinstance(values[0], TensorBase):
        return False
    dtype, holder = values[0].array.dtype, type(values[0].array)
    for x in values[1:]:
        if isinstance(x, TensorBase):
            array = x.array
            if array.dtype is not dtype or type(array) is not holder:
                return False
        elif x is not None or not none_too:
            return False
    return dtype.kind in kinds


def promoted(op: str, *values: object, to_float: bool = False) -> list[Tensor]:
    """The values as tensors of one dtype, by PyTorch's rules, on one device."""
    if _agree(values, "f" if to_float else "biufV"):
        return list(values)  # type: ignore[arg-type]
    beside_tensor = any(map(is_tensor, values))
    if op in ("add", "sub") and is_tensor(values[0]):  # A dense tensor takes a sparse term.
        values = tuple(x.to_dense() if getattr(x, "is_sparse", False) else x for x in values)  # type: ignore[attr-defined]
    tensors, with_axes, without, weak = [], [], [], []
    for value in values:
        if isinstance(value, NUMBERS):
            tensors.append(wrap(np.asarray(value)))  # All its digits, until the dtype is known.
            dtypes.checked(op, tensors[-1].array.dtype)
            weak.append(dtypes.of_number(value))
            continue
        tensors.append(x := read(op, value))
        if x is not value and beside_tensor and x.array.dtype.kind in "fV":
            weak.append(dtypes.get_default_dtype())
        elif x.array.ndim:
            with_axes.append(x.array.dtype)
        else:
            without.append(x.array.dtype)
    if to_float:
        weak.append(dtypes.get_default_dtype())
    dtype = dtypes.promote(with_axes, without, weak)
    tensors = [cast(x, dtype) for x in tensors]
    if {type(x.array) for x in tensors} == {np.ndarray}:
        return tensors
    pairs = zip(values, tensors, strict=True)
    return colocated(op, *(x if is_tensor(value) else x.array for value, x in pairs))


@functools.lru_cache(4096)
def broadcast_shape(op: str, *shapes: Shape, error: type[Exception] = ShapeError) -> Shape:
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


def pair(op: str, a: Any, b: Any, to_float: bool = False) -> tuple[Any, Any]:
    """The two operands of an elementwise op. A number that needs no conversion stays a number."""
    if isinstance(a, TensorBase):
        x, y = a.array, b.array if isinstance(b, TensorBase) else None
        if y is None:
            if _goes_with(b, x.dtype, to_float):
                return a, b
        elif x.dtype is y.dtype and type(x) is type(y) and (not to_float or x.dtype.kind in "fV"):
            if x.shape != y.shape:
                broadcast_shape(op, x.shape, y.shape)
            return a, b
    elif isinstance(b, TensorBase) and _goes_with(a, b.array.dtype, to_float):
        return a, b
    return tensor_pair(op, a, b, to_float)


def _goes_with(number: object, dtype: DType, to_float: bool) -> bool:
    if type(number) is int:
        return (dtype.kind in "fV" or (dtype is dtypes.int64 and not to_float)) and (
            -(2**63) <= number < 2**63
        )
    return type(number) is float and dtype.kind in "fV"


def tensor_pair(op: str, a: object, b: object, to_float: bool = False) -> tuple[Tensor, Tensor]:
    """`pair`, with numbers as tensors too."""
    x, y = promoted(op, a, b, to_float=to_float)
    broadcast_shape(op, x.array.shape, y.array.shape)
    return x, y


def broadcasting(op: str, *values: object) -> list[Tensor]:
    """`pair` for any number of operands."""
    tensors = promoted(op, *values)
    broadcast_shape(op, *(x.shape for x in tensors))
    return tensors


def same_dtype(op: str, *values: object, kinds: str = "f") -> Sequence[Any]:
    """A layer's input and weights, which must already share one dtype. None stays None."""
    if _agree(values, kinds, True):
        return values
    given = [x for x in values if x is not None]
    tensors = colocated(op, *given)
    fixed = [
        x.dtype
        for x, v in zip(tensors, given, strict=True)
        if is_tensor(v) or x.dtype.kind not in "fV"
    ]
    dtype = fixed[0] if fixed else tensors[0].dtype
    if op != "grad" and autocast.reconciles(tensors):
        passed = iter(tensors)
        return [None if x is None else next(passed) for x in values]
    if (
        dtype.kind.replace("V", "f") not in kinds
        or any(other != dtype for other in fixed)
        or not all(dtypes.can_hold(dtype, x.dtype) for x in tensors)
    ):
        got = " and ".join(dict.fromkeys(str(x.dtype) for x in tensors))
        expected = "one float dtype" if kinds == "f" else "one numeric dtype"
        raise DTypeError(
            f"{op}: got {got}, expected {expected}. Convert with .float() or .to(dtype)"
        )
    converted = (cast(x, dtype) for x in tensors)
    return [None if x is None else next(converted) for x in values]


def axis(op: str, dim: int, ndim: int) -> int:
    """`dim` counted from the front. A tensor with no axes answers to 0 and -1."""
    count = ndim or 1
    if type(dim) is not int:
        try:
            dim = operator.index(dim)
        except TypeError:
            raise TypeError(f"{op}: got dim {dim!r}, expected an integer") from None
    if not -count <= dim < count:
        raise IndexError(f"{op}: got dim {dim}, expected {-count} to {count - 1}")
    return dim % count


def axes(op: str, dims: Dims, ndim: int) -> Shape:
    """Several dims counted from the front."""
    if type(dims) is int:
        return (axis(op, dims, ndim),)[:ndim]
    listed: Any = dims if isinstance(dims, (tuple, list, range)) else [dims]
    found = tuple([axis(op, dim, ndim) for dim in listed])
    if len(set(found)) < len(found):
        raise ValueError(f"{op}: got dims {dims}, expected each at most once")
    return found if ndim else ()


def sizes(op: str, given: Sequence[Any]) -> Shape:
    """Integers that may be written as f(2, 3) or as f((2, 3))."""
    if len(given) == 1 and isinstance(given[0], (tuple, list, range)):
        given = given[0]
    try:
        return tuple(map(operator.index, given))
    except TypeError:
        raise TypeError(f"{op}: got {tuple(given)}, expected integers") from None
