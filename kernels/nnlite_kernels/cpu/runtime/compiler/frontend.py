"""Numba's part: infer the types of a function, and translate it to LLVM without optimising."""

import functools
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.typing import signature
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from nnlite_kernels.cpu.runtime.language import CALLABLE

context = cpu_target.target_context
_taught: set[Callable[..., Any]] = set()


class _Collector(JITCodeLibrary):  # type: ignore[misc]
    """Keeps a function's LLVM code, where Numba would optimise and emit every helper by itself."""

    def __init__(self, name: str) -> None:
        super().__init__(context.codegen(), name)
        self.modules: list[Any] = []
        self.callees: list[Any] = []

    def add_ir_module(self, module: Any) -> None:
        self.modules.append(module)

    def add_linking_library(self, library: Any) -> None:
        self.callees.append(library)


@functools.cache
def translate(function: Callable[..., Any], argument_types: tuple[Any, ...]) -> Any:
    """Numba's compile result for `function` on arguments of these types."""
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_rewrites = True
    flags.nrt = False
    flags.error_model = "numpy"
    with global_compiler_lock:
        for new in CALLABLE.keys() - _taught:
            _teach(new)
        library = _Collector(function.__name__)
        compiled = compiler.compile_extra(
            cpu_target.typing_context, context, function, argument_types, None, flags, {}, library
        )
    definition = library.modules[-1].get_global(compiled.fndesc.llvm_func_name)
    definition.attributes.add("alwaysinline" if CALLABLE.get(function, True) else "noinline")
    return compiled


def modules_of(library: Any) -> list[str]:
    """The LLVM text of a translated function and of everything that it calls."""
    libraries = [library]
    texts: list[str] = []
    for each in libraries:
        if isinstance(each, _Collector):
            texts += map(str, each.modules)
            libraries += [
                callee for callee in dict.fromkeys(each.callees) if callee not in libraries
            ]
        else:
            texts.append(str(each._get_module_for_linking()))
    return texts


def primitive(
    name: Any, result: Callable[..., Any], *patterns: tuple[Any, ...]
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Teach Numba the function or operator `name`.

    `result(*types)` is the type that it returns, or None if it does not apply. The decorated
    `emit(builder, signature, *values)` writes its instructions. An operator needs `patterns` of
    argument types, to tell it from Numba's own.
    """

    def generic(self: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        returns = None if keywords else result(*arguments)
        return None if returns is None else signature(returns, *arguments)

    def register(emit: Callable[..., Any]) -> Callable[..., Any]:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value = emit(builder, signature, *values)
            return context.get_dummy_value() if value is None else value

        template = type("Primitive", (AbstractTemplate,), {"key": name, "generic": generic})
        infer_global(name, types.Function(template))
        for pattern in patterns or [(types.VarArg(types.Any),)]:
            lower_builtin(name, *pattern)(lower)
        return emit

    return register


def _teach(function: Callable[..., Any]) -> None:
    @primitive(function, lambda *arguments: translate(function, arguments).signature.return_type)
    def call(builder: Any, signature: Any, *values: Any) -> Any:
        callee = translate(function, signature.args)
        context.add_linking_libs([callee.library])
        return context.call_internal(builder, callee.fndesc, signature, values)

    _taught.add(function)
