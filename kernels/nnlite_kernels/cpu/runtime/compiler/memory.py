"""The instructions behind pointers, loads and stores."""

import functools
import operator
from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, typeof_impl

from nnlite_kernels.cpu.runtime import host, language
from nnlite_kernels.cpu.runtime.compiler.frontend import context, primitive
from nnlite_kernels.cpu.runtime.compiler.values import (
    ADDRESS,
    BOOLEAN,
    FLOAT,
    I32,
    I64,
    INTEGER,
    PointerType,
    VecType,
    as_words,
    call,
    integers,
    join,
    multiply_add,
    registers,
    repeat,
    suffix,
)
from nnlite_kernels.cpu.runtime.host import AVX512, LANES

VOID = ir.VoidType()


def _moved(pointer: Any, offset: Any) -> Any:
    return pointer if isinstance(pointer, PointerType) and offset in types.integer_domain else None


def _move(name: Any, sign: int) -> None:
    @primitive(name, _moved, (PointerType, types.Integer))
    def emit(builder: Any, signature: Any, pointer: Any, offset: Any) -> Any:
        [offset] = as_words(builder, signature.args[1:], [offset])
        return builder.gep(pointer, [builder.mul(offset, I64(sign))])


for _name, _sign in ("add", 1), ("iadd", 1), ("sub", -1), ("isub", -1):
    _move(getattr(operator, _name), _sign)


@lower_builtin(operator.getitem, PointerType, types.Integer)  # type: ignore[untyped-decorator]
def _item(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Numba's own would misread a tuple that holds a bool."""
    return context.unpack_value(builder, signature.return_type, builder.gep(values[0], values[1:]))


@primitive(bool, lambda kind: BOOLEAN if isinstance(kind, PointerType) else None, (PointerType,))
def _is_given(builder: Any, signature: Any, pointer: Any) -> Any:
    return cgutils.is_not_null(builder, pointer)


@typeof_impl.register(language.PointerClass)  # type: ignore[untyped-decorator]
def _typeof_pointer_class(kind: type[language.Pointer], _: Any) -> Any:
    return types.TypeRef(PointerType(getattr(types, kind.dtype)))


def _scratch_type(kind: Any, size: Any) -> Any:
    return kind.instance_type if isinstance(size, types.IntegerLiteral) else None


@primitive(language.scratch, _scratch_type)
def _scratch(builder: Any, signature: Any, kind: Any, size: Any) -> Any:
    element = context.get_value_type(signature.return_type.dtype)
    with builder.goto_entry_block():
        memory = builder.alloca(ir.ArrayType(element, signature.args[1].literal_value))
    memory.align = 64
    return builder.bitcast(memory, element.as_pointer())


@primitive(language.missing, lambda kind: kind.instance_type)
def _missing(builder: Any, signature: Any, kind: Any) -> Any:
    return context.get_constant_null(signature.return_type)


@primitive(language.address_of, lambda pointer: types.int64)
def _address_of(builder: Any, signature: Any, pointer: Any) -> Any:
    return builder.ptrtoint(pointer, I64)


@primitive(language.pointer_to, lambda kind, address: kind.instance_type)
def _pointer_to(builder: Any, signature: Any, kind: Any, address: Any) -> Any:
    return builder.inttoptr(address, context.get_value_type(signature.return_type))


def _first_lanes(builder: Any, count: Any) -> Any:
    count = call(builder, "llvm.smin.i64", I64, count, I64(LANES))
    limit = repeat(builder, builder.trunc(count, I32))
    return builder.icmp_signed("<", integers(range(LANES)), limit)


def _read(builder: Any, pointer: Any, element: Any, count: Any) -> Any:
    """One register from memory: all of it if `count` is None."""
    kind = ir.VectorType(element, LANES)
    pointer = builder.bitcast(pointer, kind.as_pointer())
    if count is None:
        return builder.load(pointer, align=1)

    def masked() -> Any:
        name, mask = f"llvm.masked.load.{suffix(kind)}.p0", _first_lanes(builder, count)
        return call(builder, name, kind, pointer, I32(1), mask, kind(None))

    if AVX512:
        return masked()
    result = cgutils.alloca_once(builder, kind)
    with builder.if_else(builder.icmp_signed(">=", count, I64(LANES)), likely=True) as (
        whole,
        part,
    ):
        with whole:
            builder.store(builder.load(pointer, align=1), result)
        with part:
            builder.store(masked(), result)
    return builder.load(result)


def _write(builder: Any, pointer: Any, value: Any, count: Any) -> None:
    """One register to memory: all of it if `count` is None."""
    pointer = builder.bitcast(pointer, value.type.as_pointer())
    if count is None:
        builder.store(value, pointer, align=1)
        return

    def masked() -> None:
        name, mask = f"llvm.masked.store.{suffix(value.type)}.p0", _first_lanes(builder, count)
        call(builder, name, VOID, value, pointer, I32(1), mask)

    if AVX512:
        masked()
        return
    with builder.if_else(builder.icmp_signed(">=", count, I64(LANES)), likely=True) as (
        whole,
        part,
    ):
        with whole:
            builder.store(value, pointer, align=1)
        with part:
            masked()


def _loaded(pointer: Any, *_: Any) -> VecType | None:
    if pointer.dtype in (types.int32, types.uint16, types.uint8):
        return VecType(INTEGER)
    return VecType(FLOAT) if pointer.dtype == FLOAT else None


def _stored(pointer: Any, index: Any, value: Any, *_: Any) -> Any:
    return types.void if value == _loaded(pointer) else None


@primitive(language.load, _loaded)
def _load(builder: Any, signature: Any, source: Any, *numbers: Any) -> Any:
    index, count, *_ = *as_words(builder, signature.args[1:], numbers), None
    element = context.get_value_type(signature.args[0].dtype)
    value = _read(builder, builder.gep(source, [index]), element, count)
    if signature.args[0].dtype.bitwidth < 32:
        value = builder.zext(value, signature.return_type.register)
    return join(builder, [value])


@primitive(language.store, _stored)
def _store(builder: Any, signature: Any, target: Any, index: Any, value: Any, *rest: Any) -> None:
    index, count, *_ = *as_words(builder, signature.args[1::2], [index, *rest]), None
    value = builder.extract_value(value, 0)
    if (bits := signature.args[0].dtype.bitwidth) < 32:
        value = builder.trunc(value, ir.VectorType(ir.IntType(bits), LANES))
    _write(builder, builder.gep(target, [index]), value, count)


def _prefetch(name: Any, writes: bool) -> None:
    @primitive(name, lambda *_: types.void)
    def emit(builder: Any, signature: Any, source: Any, index: Any) -> None:
        address = builder.gep(source, as_words(builder, signature.args[1:], [index]))
        hints = I32(int(writes)), I32(2), I32(1)  # second-level cache, data
        call(builder, "llvm.prefetch.p0", VOID, builder.bitcast(address, ADDRESS), *hints)


_prefetch(language.prefetch, writes=False)
_prefetch(language.prefetch_to_write, writes=True)


def _row_offset(builder: Any, kind: Any, stride: Any, row: Any) -> Any:
    """Where a row of a tile starts: at a multiple of the stride, or where a table says."""
    if isinstance(kind, PointerType):
        return builder.load(builder.gep(stride, [row]))
    return builder.mul(row, *as_words(builder, [kind], [stride]))


def _places(
    builder: Any, signature: Any, base: Any, stride: Any, *rest: Any
) -> Iterator[tuple[Any, Any]]:
    """For each register of a tile: its address, and how many of its lanes are inside the limits."""
    tile = signature.args[0]
    limits = as_words(builder, signature.args[3:], rest)
    for row in map(I64, range(tile.rows)):
        start = builder.gep(base, [_row_offset(builder, signature.args[2], stride, row)])
        for col in map(I64, range(0, tile.width * LANES, LANES)):
            count = None
            if limits:
                inside = builder.icmp_signed("<", row, limits[0])
                count = builder.select(inside, builder.sub(limits[1], col), I64(0))
            yield builder.gep(start, [col]), count


@primitive(language.load_tile, lambda like, *_: like)
def _load_tile(builder: Any, signature: Any, like: Any, *where: Any) -> Any:
    places = _places(builder, signature, *where)
    return join(builder, [_read(builder, at, ir.FloatType(), count) for at, count in places])


@primitive(language.store_tile, lambda *_: types.void)
def _store_tile(builder: Any, signature: Any, tile: Any, *where: Any) -> None:
    values = registers(builder, tile, signature.args[0], signature.args[0])
    places = list(_places(builder, signature, *where))  # before a store can seem to change a table
    for value, (at, count) in zip(values, places, strict=True):
        _write(builder, at, value, count)


def _add_outer(
    step: Any, builder: Any, signature: Any, tile: Any, a: Any, stride: Any, b: Any, *rest: Any
) -> Any:
    kind, b_kind = signature.args[0], signature.args[3]
    limit = as_words(builder, signature.args[4:], rest)
    if isinstance(b_kind, VecType):
        columns = registers(builder, b, b_kind, b_kind)
    else:
        starts = [builder.gep(b, [I64(index * LANES)]) for index in range(kind.width)]
        columns = [_read(builder, start, ir.FloatType(), None) for start in starts]
    sums, result = iter(registers(builder, tile, kind, kind)), []
    for row in map(I64, range(kind.rows)):
        if limit and row.constant:
            row = call(builder, "llvm.smin.i64", I64, row, builder.sub(limit[0], I64(1)))
        offset = _row_offset(builder, signature.args[2], stride, row)
        factor = repeat(builder, builder.load(builder.gep(a, [offset])))
        result += [step(builder, factor, column, next(sums)) for column in columns]
    return join(builder, result)


def _dot_pairs(builder: Any, a: Any, b: Any, total: Any) -> Any:
    words = VecType(INTEGER).register
    pairs = [builder.bitcast(x, words) for x in (a, b)]
    if host.has_bfloat16():
        return call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", total.type, total, *pairs)
    highs = [builder.and_(x, integers([-1 << 16] * LANES)) for x in pairs]
    lows = [builder.shl(x, integers([16] * LANES)) for x in pairs]
    for halves in highs, lows:
        x, y = (builder.bitcast(half, total.type) for half in halves)
        total = multiply_add(builder, x, y, total)
    return total


for _word, _step in (language.add_outer, multiply_add), (language.add_paired_outer, _dot_pairs):
    primitive(_word, lambda tile, *_: tile)(functools.partial(_add_outer, _step))
