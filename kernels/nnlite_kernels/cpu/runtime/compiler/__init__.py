"""From Python to machine code. This is the only package that imports Numba.

Numba turns a kernel and its helpers into LLVM's language. They are then joined, optimised once
and emitted as an object file that needs nothing of Numba to run.
"""

import importlib
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm

from nnlite_kernels.cpu.runtime.compiler import entry, frontend

for _module in ("arithmetic", "memory", "system"):
    importlib.import_module(f"{__name__}.{_module}")  # each teaches Numba part of the language


def machine_code(function: Callable[..., None], machine: Any, *, from_python: bool) -> bytes:
    """An object file whose one symbol, `entry`, is a Python built-in or else a plain C function."""
    compiled = frontend.translate(function, entry.parameter_types(function))
    wrap = entry.python_entry if from_python else entry.c_entry
    module = llvm.parse_assembly(str(wrap(function, compiled)))
    for text in frontend.modules_of(compiled.library):
        module.link_in(llvm.parse_assembly(text))
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != "entry":
            symbol.linkage = "internal"

    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.loop_unrolling = False  # kernels spell out their vectors
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)

    needs = [each.name for each in module.functions if each.name.startswith(("numba_", "NRT_"))]
    if needs:
        raise TypeError(f"kernel {function.__name__} needs Numba at run time, for {needs}")
    return bytes(machine.emit_object(module))
