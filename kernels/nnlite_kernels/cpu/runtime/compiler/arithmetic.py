"""The instructions behind operators and functions on vectors."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types

from nnlite_kernels.cpu.runtime import language
from nnlite_kernels.cpu.runtime.compiler.frontend import primitive
from nnlite_kernels.cpu.runtime.compiler.values import (
    BOOLEAN,
    FLOAT,
    I1,
    I32,
    I64,
    INTEGER,
    VecType,
    call,
    integers,
    join,
    multiply_add,
    registers,
    repeat,
    shuffle,
    suffix,
)
from nnlite_kernels.cpu.runtime.host import LANES

Emit = Callable[..., Any]
FLOATS = VecType(FLOAT).register
BINARY = (VecType, VecType), (VecType, types.Number), (types.Number, VecType)


def _common(*kinds: Any) -> VecType | None:
    """The type that operands are brought to: that of the largest vector among them."""
    vectors = [kind for kind in kinds if isinstance(kind, VecType)]
    largest = max(vectors, key=lambda kind: kind.count, default=None)
    if largest is None:
        return None
    fitting = largest, VecType(largest.element), VecType(largest.element, 1, largest.width)
    return largest if all(kind in fitting for kind in vectors) else None


def _lanewise(name: Any, emits: dict[Any, Emit], *patterns: Any, gives: Any = None) -> None:
    """Define `name` register by register, for each element type in `emits`."""

    def result(*kinds: Any) -> VecType | None:
        common = _common(*kinds)
        return common.of(gives or common.element) if common and common.element in emits else None

    @primitive(name, result, *patterns)
    def emit(builder: Any, signature: Any, *values: Any) -> Any:
        common = _common(*signature.args)
        assert common
        operands = [
            registers(builder, *pair, common) for pair in zip(values, signature.args, strict=True)
        ]
        each = functools.partial(emits[common.element], builder)
        return join(builder, list(map(each, *operands)))


def _fusable(instruction: str) -> Emit:
    # `contract` lets a product and a sum fuse. No other fast-math flag: they would delete NaNs.
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])


def _intrinsic(name: str) -> Emit:
    return lambda builder, x: call(builder, f"llvm.{name}.{suffix(x.type)}", x.type, x)


def _comparison(instruction: Emit, symbol: str) -> Emit:
    return lambda builder, a, b: instruction(builder, symbol, a, b)


_B = ir.IRBuilder
for _name, _emits in {
    "add": {FLOAT: _fusable("fadd"), INTEGER: _B.add},
    "sub": {FLOAT: _fusable("fsub"), INTEGER: _B.sub},
    "mul": {FLOAT: _fusable("fmul"), INTEGER: _B.mul},
    "truediv": {FLOAT: _B.fdiv},
    "and": {INTEGER: _B.and_, BOOLEAN: _B.and_},
    "or": {INTEGER: _B.or_, BOOLEAN: _B.or_},
    "xor": {INTEGER: _B.xor, BOOLEAN: _B.xor},
    "lshift": {INTEGER: _B.shl},
    "rshift": {INTEGER: _B.lshr},
}.items():
    _lanewise(getattr(operator, f"__{_name}__"), _emits, *BINARY)
    _lanewise(getattr(operator, f"__i{_name}__"), _emits, *BINARY)

for _name, _symbol in {
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "eq": "==",
    "ne": "!=",
}.items():
    _emits = {
        FLOAT: _comparison(_B.fcmp_unordered if _name == "ne" else _B.fcmp_ordered, _symbol),
        INTEGER: _comparison(_B.icmp_unsigned, _symbol),
    }
    _lanewise(getattr(operator, _name), _emits, *BINARY, gives=BOOLEAN)

_lanewise(operator.neg, {FLOAT: _B.fneg}, (VecType,))
_lanewise(operator.invert, {INTEGER: _B.not_, BOOLEAN: _B.not_}, (VecType,))
_lanewise(abs, {FLOAT: _intrinsic("fabs")}, (VecType,))
for _name in "sqrt", "floor", "ceil", "trunc", "rint":
    _lanewise(getattr(language, _name), {FLOAT: _intrinsic(_name)})
_lanewise(language.rounded_product, {FLOAT: _B.fmul})
_lanewise(language.fma, {FLOAT: multiply_add})
_lanewise(language.as_floats, {INTEGER: lambda builder, x: builder.bitcast(x, FLOATS)}, gives=FLOAT)
_lanewise(
    language.as_bits,
    {FLOAT: lambda builder, x: builder.bitcast(x, VecType(INTEGER).register)},
    gives=INTEGER,
)


def _vector_of(number: Any) -> VecType:
    return VecType(FLOAT if isinstance(number, types.Float) else INTEGER)


@primitive(language.splat, _vector_of)
def _splat(builder: Any, signature: Any, value: Any) -> Any:
    return join(builder, registers(builder, value, signature.args[0], signature.return_type))


@primitive(language.lane_numbers, lambda: VecType(INTEGER))
def _lane_numbers(builder: Any, signature: Any) -> Any:
    return join(builder, [integers(range(LANES))])


@primitive(language.where, lambda mask, a, b: mask.of((_common(a, b) or _vector_of(a)).element))
def _where(builder: Any, signature: Any, *values: Any) -> Any:
    pairs = zip(values, signature.args, strict=True)
    operands = [registers(builder, *pair, signature.return_type) for pair in pairs]
    return join(builder, list(map(builder.select, *operands)))


def _reduction(name: Any, combine: Emit) -> None:
    """Fold the registers into one, then that one onto itself, halving each time."""

    @primitive(name, lambda kind: FLOAT)
    def emit(builder: Any, signature: Any, value: Any) -> Any:
        parts = registers(builder, value, signature.args[0], signature.args[0])
        folded = functools.reduce(functools.partial(combine, builder), parts)
        while (size := folded.type.count) > 1:
            halves = range(size // 2), range(size // 2, size)
            folded = combine(builder, *(shuffle(builder, folded, folded, half) for half in halves))
        return builder.extract_element(folded, I32(0))


_reduction(language.lane_sum, _B.fadd)
_reduction(
    language.lane_max,
    lambda builder, a, b: call(builder, f"llvm.maxnum.{suffix(a.type)}", a.type, a, b),
)


@primitive(language.lane_bits, lambda mask: types.int64 if mask == VecType(BOOLEAN) else None)
def _lane_bits(builder: Any, signature: Any, mask: Any) -> Any:
    return builder.zext(builder.bitcast(builder.extract_value(mask, 0), ir.IntType(LANES)), I64)


@primitive(language.lowest_bit, lambda bits: types.int64 if bits == types.int64 else None)
def _lowest_bit(builder: Any, signature: Any, bits: Any) -> Any:
    return builder.cttz(bits, I1(1))


@primitive(language.high_product, lambda a, b: a if a == b == types.uint64 else None)
def _high_product(builder: Any, signature: Any, a: Any, b: Any) -> Any:
    wide = ir.IntType(128)
    product = builder.mul(builder.zext(a, wide), builder.zext(b, wide))
    return builder.trunc(builder.lshr(product, wide(64)), I64)


@primitive(language.any_lane, lambda mask: BOOLEAN)
def _any_lane(builder: Any, signature: Any, mask: Any) -> Any:
    parts = registers(builder, mask, signature.args[0], signature.args[0])
    bits = builder.bitcast(functools.reduce(builder.or_, parts), ir.IntType(LANES))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


def _tile_type(rows: Any, width: Any) -> VecType | None:
    if isinstance(rows, types.IntegerLiteral) and isinstance(width, types.IntegerLiteral):
        return VecType(FLOAT, rows.literal_value, width.literal_value)
    return None


@primitive(language.new_tile, _tile_type)
def _new_tile(builder: Any, signature: Any, rows: Any, width: Any) -> Any:
    return join(builder, [FLOATS(None)] * signature.return_type.count)


def _combined(matrix: Any, tile: Any) -> VecType | None:
    return VecType(FLOAT, len(matrix)) if tile == VecType(FLOAT, len(matrix[0])) else None


@primitive(language.combine, _combined)
def _combine(builder: Any, signature: Any, matrix: Any, tile: Any) -> Any:
    # Once a constant matrix is inlined, LLVM folds away the choices, and the sums with −0.
    kind, sums = signature.args[1], []
    for i in range(signature.return_type.rows):
        total = FLOATS([-0.0] * LANES)
        for j, row in enumerate(registers(builder, tile, kind, kind)):
            factor = builder.fptrunc(builder.extract_value(matrix, [i, j]), FLOATS.element)
            added = multiply_add(builder, repeat(builder, factor), row, total)
            total = builder.select(builder.fcmp_ordered("==", factor, factor.type(0)), total, added)
        sums.append(total)
    return join(builder, sums)


@primitive(language.transposed, lambda tile: tile if tile == VecType(FLOAT, LANES) else None)
def _transposed(builder: Any, signature: Any, tile: Any) -> Any:
    # Shuffles within four lanes are the cheap ones. So turn each 4 × 4 block, then move the blocks.
    rows = registers(builder, tile, signature.return_type, signature.return_type)
    for first in range(0, LANES, 4):
        rows[first : first + 4] = _turned(builder, rows[first : first + 4], 1)
    for first in range(4):
        rows[first::4] = _turned(builder, rows[first::4], 4)
    return join(builder, rows)


def _turned(builder: Any, rows: list[Any], unit: int) -> list[Any]:
    """The transpose of each square in `rows`, whose cells are `unit` lanes wide."""
    # Interleaving the top rows with the bottom rows rotates the bits of (row, cell) by one place.
    half, side = len(rows) // 2, len(rows) * unit
    cells = [(lane - lane % side + lane % unit, lane % side // unit) for lane in range(LANES)]
    low = [start + cell // 2 * unit + cell % 2 * LANES for start, cell in cells]
    high = [lane + half * unit for lane in low]
    for _ in range(len(rows).bit_length() - 1):
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [shuffle(builder, *pair, lanes) for pair in pairs for lanes in (low, high)]
    return rows
