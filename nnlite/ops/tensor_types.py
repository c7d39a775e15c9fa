"""PyTorch's older way to name a dtype with a device: `FloatTensor` and its kin."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from nnlite.core import dtypes
from nnlite.core.device import CPU, Device, DeviceLike
from nnlite.core.dtypes import DType
from nnlite.ops.creation import set_default_device, typed
from nnlite.ops.exporting import export
from nnlite.ops.operands import (
    Operand,
    TensorLike,
    is_tensor,
    promoted,
    read,
)

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


class TensorType(type):
    """Calling one makes such a tensor, from data or from sizes, and `isinstance` tests for one."""

    dtype: DType
    device: Device

    def __call__(cls, *data: Any, device: DeviceLike | None = None) -> Tensor:
        return typed(data, cls.dtype, device or cls.device)

    def __instancecheck__(cls, x: object) -> bool:
        return is_tensor(x) and x.dtype == cls.dtype and x.device.type == cls.device.type


#: Each type by the name that `x.type()` gives.
TYPES: dict[str, TensorType] = {}
_PREFIXES = {
    dtypes.float32: "Float",
    dtypes.float64: "Double",
    dtypes.float16: "Half",
    dtypes.int64: "Long",
    dtypes.int32: "Int",
    dtypes.int16: "Short",
    dtypes.int8: "Char",
    dtypes.uint8: "Byte",
    dtypes.bool_: "Bool",
}


def name_of(dtype: DType, device: Device) -> str:
    prefix = "BFloat16" if dtype.kind == "V" else _PREFIXES[dtype]
    return f"torch.{'cuda.' * (device.type == 'cuda')}{prefix}Tensor"


def types_on(device: Device, module: str) -> list[TensorType]:
    """The types of one device, in the order of `_PREFIXES`, for `module` to hold."""
    for dtype, prefix in _PREFIXES.items():
        doc = f"A tensor of {dtype} from data, or of the given sizes."
        members = {"dtype": dtype, "device": device, "__module__": module, "__doc__": doc}
        TYPES[name_of(dtype, device)] = TensorType(f"{prefix}Tensor", (), members)
    return [TYPES[name_of(dtype, device)] for dtype in _PREFIXES]


(
    FloatTensor,
    DoubleTensor,
    HalfTensor,
    LongTensor,
    IntTensor,
    ShortTensor,
    CharTensor,
    ByteTensor,
    BoolTensor,
) = types_on(CPU, __name__)
__all__ = [f"{prefix}Tensor" for prefix in _PREFIXES.values()]


def named(op: str, name: str) -> TensorType:
    if name not in TYPES:
        raise ValueError(f"{op}: got {name!r}, expected a name such as 'torch.FloatTensor'")
    return TYPES[name]


@export
def set_default_tensor_type(t: TensorType | str, /) -> None:
    """`set_default_dtype` and `set_default_device` in one."""
    example = (named("set_default_tensor_type", t) if isinstance(t, str) else t)()
    dtypes.set_default_dtype(example.dtype)
    set_default_device(example.device)


def new(x: Tensor, /, *data: Any, device: DeviceLike | None = None) -> Tensor:
    """A tensor of x's dtype and device, from data or of the given sizes."""
    return typed(data, x.dtype, device or x.device)


@export
def is_floating_point(input: TensorLike) -> bool:
    """Whether x holds floats."""
    return read("is_floating_point", input).is_floating_point()


@export
def is_complex(input: TensorLike) -> bool:
    """False: there are no complex tensors."""
    return read("is_complex", input).dtype.kind == "c"


@export
def promote_types(type1: DType, type2: DType) -> DType:
    """The dtype that tensors of these two compute in."""
    return dtypes.promote([dtypes.checked("promote_types", t) for t in (type1, type2)])


@export
def result_type(tensor1: Operand, tensor2: Operand) -> DType:
    """The dtype that these two operands compute in."""
    return promoted("result_type", tensor1, tensor2)[0].dtype
