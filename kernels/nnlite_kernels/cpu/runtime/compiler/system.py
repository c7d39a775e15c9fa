"""The instructions behind what only the thread pool needs: atomics and calls to C."""

from typing import Any

from llvmlite import ir
from numba import types

from nnlite_kernels.cpu.runtime import language
from nnlite_kernels.cpu.runtime.compiler.frontend import primitive
from nnlite_kernels.cpu.runtime.compiler.values import I32, I64, call

ORDER = "seq_cst"


@primitive(language.atomic_load, lambda *_: types.int64)
def _atomic_load(builder: Any, signature: Any, words: Any, index: Any) -> Any:
    return builder.load_atomic(builder.gep(words, [index]), ORDER, 8)


@primitive(language.atomic_swap, lambda *_: types.int64)
def _atomic_swap(builder: Any, signature: Any, words: Any, index: Any, value: Any) -> Any:
    return builder.atomic_rmw("xchg", builder.gep(words, [index]), value, ORDER)


@primitive(language.atomic_add, lambda *_: types.int64)
def _atomic_add(builder: Any, signature: Any, words: Any, index: Any, value: Any) -> Any:
    return builder.atomic_rmw("add", builder.gep(words, [index]), value, ORDER)


@primitive(language.atomic_replace, lambda *_: types.boolean)
def _atomic_replace(builder: Any, signature: Any, words: Any, index: Any, *values: Any) -> Any:
    return builder.extract_value(builder.cmpxchg(builder.gep(words, [index]), *values, ORDER), 1)


@primitive(language.pause, lambda: types.void)
def _pause(builder: Any, signature: Any) -> None:
    if builder.module.triple.startswith("x86"):
        call(builder, "llvm.x86.sse2.pause", ir.VoidType())
    elif builder.module.triple.startswith(("aarch64", "arm64")):
        call(builder, "llvm.aarch64.isb", ir.VoidType(), I32(15))


def _c_result(function: Any, *_: Any) -> Any:
    return types.int64 if function == types.int64 or isinstance(function, types.Literal) else None


@primitive(language.call_c, _c_result)
def _call_c(builder: Any, signature: Any, function: Any, *values: Any) -> Any:
    words = [value if value.type == I64 else builder.ptrtoint(value, I64) for value in values]
    if isinstance(signature.args[0], types.StringLiteral):
        return call(builder, signature.args[0].literal_value, I64, *words)
    kind = ir.FunctionType(I64, [I64] * len(words))
    return builder.call(builder.inttoptr(function, kind.as_pointer()), words)
