"""Pointers and vectors, as Numba types and as LLVM values."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from nnlite_kernels.cpu.runtime.compiler.frontend import context
from nnlite_kernels.cpu.runtime.host import LANES

I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))
ADDRESS = I8.as_pointer()
FLOAT, INTEGER, BOOLEAN = types.float32, types.uint32, types.boolean


class PointerType(types.CPointer):  # type: ignore[misc]
    """Numba's pointer under another name, so that our operators change nobody else's code."""


class VecType(types.Type):  # type: ignore[misc]
    """`rows` × `width` registers of `LANES` elements each."""

    def __init__(self, element: Any, rows: int = 1, width: int = 1) -> None:
        super().__init__(f"Vec({element}, {rows}, {width})")
        self.element, self.rows, self.width, self.count = element, rows, width, rows * width
        self.register = ir.VectorType(context.get_value_type(element), LANES)

    def of(self, element: Any) -> "VecType":
        return VecType(element, self.rows, self.width)


register_model(PointerType)(models.PointerModel)
register_model(VecType)(
    lambda manager, kind: models.PrimitiveModel(
        manager, kind, ir.ArrayType(kind.register, kind.count)
    )
)


def registers(builder: Any, value: Any, kind: Any, wanted: VecType) -> list[Any]:
    """The registers of `value`. A number or a single vector is repeated to fill `wanted`."""
    if not isinstance(kind, VecType):
        return [repeat(builder, context.cast(builder, value, kind, wanted.element))] * wanted.count
    parts = [builder.extract_value(value, index) for index in range(kind.count)]
    return parts * (wanted.count // kind.count)


def join(builder: Any, parts: Sequence[Any]) -> Any:
    """The `Vec` made of these registers."""
    return cgutils.pack_array(builder, parts)


def repeat(builder: Any, scalar: Any) -> Any:
    """A register with `scalar` in every lane."""
    blank = ir.VectorType(scalar.type, LANES)(ir.Undefined)
    return shuffle(builder, builder.insert_element(blank, scalar, I32(0)), blank, [0] * LANES)


def shuffle(builder: Any, a: Any, b: Any, lanes: Sequence[int]) -> Any:
    """The chosen lanes of `a` followed by `b`."""
    return builder.shuffle_vector(a, b, integers(lanes))


def integers(lanes: Sequence[int]) -> Any:
    """A constant register."""
    return ir.VectorType(I32, len(lanes))(list(lanes))


def call(builder: Any, name: str, returns: Any, *values: Any) -> Any:
    """Call one of LLVM's intrinsics, or a C function."""
    kind = ir.FunctionType(returns, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def suffix(register: Any) -> str:
    """How the names of LLVM's intrinsics spell this register type."""
    return f"v{register.count}{register.element.intrinsic_name}"


def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return call(builder, f"llvm.fmuladd.{suffix(a.type)}", a.type, a, b, c)


def as_words(builder: Any, kinds: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    """Integers of any width, as 64-bit ones."""
    return [context.cast(builder, *pair, types.int64) for pair in zip(values, kinds, strict=True)]
