"""A kernel's way in: machine code that turns Python's arguments into the kernel's parameters.

It checks their number, types, dtypes and ranks, and reads arrays straight from NumPy's C
structures. The values go into one record on the caller's stack, which every task then reads.
"""

import typing
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from nnlite_kernels.cpu.runtime.compiler.frontend import context
from nnlite_kernels.cpu.runtime.compiler.values import ADDRESS, I8, I32, I64, PointerType, call
from nnlite_kernels.cpu.runtime.language import Anything, Flat, Floats, Pointer

VOID = ir.VoidType()
# Where NumPy 2 keeps the fields of an array and of a dtype, in bytes after the object's header.
DATA, RANK, SHAPE, STRIDES, DTYPE, FLAGS = 0, 8, 16, 24, 40, 48
KIND, ITEMSIZE = 8, 24
WRITABLE_C_ORDER = 0x401


def parameter_types(function: Callable[..., None]) -> tuple[Any, ...]:
    """The Numba type of each parameter."""
    return tuple(_numba_type(hint) for hint in _parameters(function).values())


def _parameters(function: Any) -> dict[str, Any]:
    return {
        name: hint for name, hint in typing.get_type_hints(function).items() if name != "return"
    }


def _numba_type(hint: Any) -> Any:
    if typing.get_origin(hint) is list:
        return PointerType(_numba_type(*typing.get_args(hint)))
    if issubclass(hint, Pointer):
        return PointerType(getattr(types, hint.dtype))
    if issubclass(hint, tuple):
        return types.BaseTuple.from_types(parameter_types(hint), hint)
    return {int: types.int64, float: types.float64, bool: types.boolean}[hint]


def _define(module: Any, name: str, returns: Any, *parameters: Any) -> Any:
    function = ir.Function(module, ir.FunctionType(returns, parameters), name)
    return ir.IRBuilder(function.append_basic_block())


def _finish_with(builder: Any, compiled: Any, values: Any) -> None:
    callee = context.declare_function(builder.module, compiled.fndesc)
    context.call_conv.call_function(builder, callee, types.void, compiled.signature.args, values)
    builder.ret_void()


def c_entry(function: Callable[..., None], compiled: Any) -> Any:
    """A module whose `entry` has the parameters of `function`, in C's convention."""
    kinds = map(context.get_value_type, compiled.signature.args)
    builder = _define(context.create_module(function.__name__), "entry", VOID, *kinds)
    _finish_with(builder, compiled, builder.function.args)
    return builder.module


def python_entry(function: Callable[..., None], compiled: Any) -> Any:
    """A module whose `entry` is the built-in function `launch(n_tasks, ...)`."""
    module = context.create_module(function.__name__)
    record_type = ir.LiteralStructType(map(context.get_value_type, compiled.signature.args[2:]))

    builder = _define(module, "body", VOID, I64, I64, record_type.as_pointer())
    body, (task, n_tasks, record) = builder.function, builder.function.args
    fields = cgutils.unpack_tuple(builder, builder.load(record))
    _finish_with(builder, compiled, [task, n_tasks, *fields])

    builder = _define(module, "entry", ADDRESS, ADDRESS, ADDRESS.as_pointer(), I64)
    _, objects, count = builder.function.args
    reader = _Reader(builder, function.__name__)
    parameters = list(_parameters(function).items())[1:]
    reader.expect(count, len(parameters), f"{len(parameters)} arguments")
    n_tasks, *values = (
        reader.read(builder.load(builder.gep(objects, [I64(index)])), hint, name)
        for index, (name, hint) in enumerate(parameters)
    )
    reader.fail_if(cgutils.is_not_null(builder, call(builder, "PyErr_Occurred", ADDRESS)))
    record = cgutils.alloca_once_value(builder, cgutils.pack_struct(builder, values))

    state = call(builder, "PyEval_SaveThread", ADDRESS)
    call(builder, "nnlite_run_tasks", VOID, reader.symbol("board"), body, record, n_tasks)
    call(builder, "PyEval_RestoreThread", VOID, state)
    call(builder, "Py_IncRef", VOID, reader.symbol("None"))
    reader.leave(reader.symbol("None"))
    builder.position_at_end(reader.failure)
    reader.leave(ADDRESS(None))
    return module


class _Reader:
    """Writes the instructions that read Python objects, and raise if one is not as declared."""

    def __init__(self, builder: Any, kernel_name: str) -> None:
        self.builder, self.kernel_name = builder, kernel_name
        self.failure = builder.append_basic_block()
        self.allocations: list[Any] = []

    def read(self, value: Any, hint: Any, name: str) -> Any:
        builder = self.builder
        if hint is int:
            return call(builder, "PyLong_AsLongLong", I64, value)
        if hint is float:
            return call(builder, "PyFloat_AsDouble", ir.DoubleType(), value)
        if hint is bool:
            return builder.icmp_signed(">", call(builder, "PyObject_IsTrue", I32, value), I32(0))
        if isinstance(kind := _numba_type(hint), PointerType):
            result = cgutils.alloca_once(builder, context.get_value_type(kind))
            with builder.if_then(builder.icmp_unsigned("!=", value, self.symbol("None"))):
                read = self._list if typing.get_origin(hint) else self._data
                builder.store(read(value, hint, name), result)
            return builder.load(result)
        fields = _parameters(hint)
        if hint is Flat:
            values = self._flat(value, name)
        elif hint._fields[0] == "data":
            values = self._array(value, fields["data"], len(fields) // 2, name)
        else:
            size = call(builder, "PyTuple_Size", I64, value)
            self.expect(size, len(fields), f"a {hint.__name__} for {name}")
            values = [
                self.read(call(builder, "PyTuple_GetItem", ADDRESS, value, I64(index)), part, field)
                for index, (field, part) in enumerate(fields.items())
            ]
        return context.make_tuple(builder, kind, values)

    def _data(self, array: Any, hint: type[Pointer], name: str) -> Any:
        dtype, wanted = np.dtype(hint.dtype), f"an array of {hint.dtype} for {name}"
        is_array = call(self.builder, "PyObject_IsInstance", I32, array, self.symbol("ndarray"))
        self.expect(is_array, 1, wanted)
        if hint is not Anything:
            descriptor = self._field(array, DTYPE, ADDRESS)
            self.expect(self._field(descriptor, KIND, I8), ord(dtype.kind), wanted)
            self.expect(self._field(descriptor, ITEMSIZE, I64), dtype.itemsize, wanted)
        return self._field(array, DATA, context.get_value_type(_numba_type(hint)))

    def _array(self, array: Any, hint: type[Pointer], rank: int, name: str) -> list[Any]:
        builder, itemsize = self.builder, I64(np.dtype(hint.dtype).itemsize)
        data = self._data(array, hint, name)
        self.expect(self._field(array, RANK, I32), rank, f"{rank} dimensions for {name}")
        shape, strides = (
            [builder.load(builder.gep(table, [I64(axis)])) for axis in range(rank)]
            for table in (self._field(array, field, I64.as_pointer()) for field in (SHAPE, STRIDES))
        )
        for stride in strides:
            self.expect(builder.srem(stride, itemsize), 0, f"strides of whole elements for {name}")
        return [data, *shape, *(builder.sdiv(stride, itemsize) for stride in strides)]

    def _flat(self, array: Any, name: str) -> list[Any]:
        builder, data = self.builder, self._data(array, Floats, name)
        lacking = builder.and_(builder.not_(self._field(array, FLAGS, I32)), I32(WRITABLE_C_ORDER))
        self.fail_if(cgutils.is_true(builder, lacking), f"writable C order for {name}", BufferError)
        shape, size = self._field(array, SHAPE, I64.as_pointer()), cgutils.alloca_once(builder, I64)
        builder.store(I64(1), size)
        with cgutils.for_range(builder, self._field(array, RANK, I32)) as axis:
            length = builder.load(builder.gep(shape, [axis.index]))
            builder.store(builder.mul(builder.load(size), length), size)
        return [data, builder.load(size)]

    def _list(self, items: Any, hint: Any, name: str) -> Any:
        [hint] = typing.get_args(hint)
        builder, kind = self.builder, _numba_type(hint)
        size = call(builder, "PyList_Size", I64, items)
        self.expect(builder.icmp_signed("<", size, I64(0)), 0, f"a list for {name}")
        element = context.get_data_type(kind)
        bytes_needed = builder.mul(size, I64(context.get_abi_sizeof(element)))
        memory = call(builder, "PyMem_Malloc", ADDRESS, bytes_needed)
        self.expect(cgutils.is_null(builder, memory), 0, f"enough memory for {name}")
        with builder.goto_entry_block():
            self.allocations.append(cgutils.alloca_once(builder, ADDRESS))
        builder.store(memory, self.allocations[-1])
        table = builder.bitcast(memory, element.as_pointer())
        with cgutils.for_range(builder, size) as loop:
            value = self.read(
                call(builder, "PyList_GetItem", ADDRESS, items, loop.index), hint, name
            )
            context.pack_value(builder, kind, value, builder.gep(table, [loop.index]))
        return table

    def _field(self, value: Any, offset: int, kind: Any) -> Any:
        address = self.builder.gep(value, [I64(object.__basicsize__ + offset)])
        return self.builder.load(self.builder.bitcast(address, kind.as_pointer()))

    def symbol(self, name: str) -> Any:
        """An address that the launcher supplies."""
        module, name = self.builder.module, f"nnlite_{name}"
        return module.globals.get(name) or ir.GlobalVariable(module, I8, name)

    def expect(self, value: Any, wanted: int, description: str) -> None:
        self.fail_if(self.builder.icmp_signed("!=", value, value.type(wanted)), description)

    def fail_if(self, condition: Any, expected: str = "", error: type = TypeError) -> None:
        builder = self.builder
        with builder.if_then(condition, likely=False):
            if expected:
                message = f"kernel {self.kernel_name} expected {expected}"
                text = context.insert_const_string(builder.module, message)
                call(builder, "PyErr_SetString", VOID, self.symbol(error.__name__), text)
            builder.branch(self.failure)

    def leave(self, result: Any) -> None:
        for allocation in self.allocations:
            call(self.builder, "PyMem_Free", VOID, self.builder.load(allocation))
        self.builder.ret(result)
