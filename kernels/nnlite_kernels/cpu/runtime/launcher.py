"""From a kernel to something that Python can call: fetch or compile its code, and link it in.

The code holds its own entry point, which reads the arguments, lets go of the GIL and hands the
tasks to the thread pool. So a launch costs about as much as any built-in function.
"""

import ctypes
import functools
import logging
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from nnlite_kernels import UnavailableError, interrupts, settings
from nnlite_kernels.cpu.runtime import checks, threads

#: What compiled code uses of Python's C API.
PYTHON_API = (
    "PyErr_Occurred", "PyErr_SetString", "PyEval_RestoreThread", "PyEval_SaveThread",
    "PyFloat_AsDouble", "PyList_GetItem", "PyList_Size", "PyLong_AsLongLong", "PyMem_Free",
    "PyMem_Malloc", "PyObject_IsInstance", "PyObject_IsTrue", "PyThread_acquire_lock",
    "PyThread_allocate_lock", "PyThread_release_lock", "PyThread_start_new_thread",
    "PyTuple_GetItem", "PyTuple_Size", "Py_IncRef",
)  # fmt: skip
_FASTCALL = 0x80

_log = logging.getLogger("nnlite_kernels")
_problem = ""
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A child must not inherit a compilation that another thread left half done.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


class Kernel:
    """A function of `(task, n_tasks, ...)`, compiled when it is first launched."""

    #: `launch(n_tasks, ...)` runs every task, and returns when all are done.
    launch: Callable[..., None]

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function
        self.launch = self._first_launch

    def linked(self) -> Callable[..., None]:
        """`launch` as the built-in function that it becomes."""
        with _lock, interrupts.postponed():
            if self.launch == self._first_launch:
                self.launch = _builtin(_address(self.function, from_python=True))
        return self.launch

    def _first_launch(self, *arguments: object) -> None:
        self.linked()(*arguments)


def kernel(function: Callable[..., None]) -> Kernel:
    """Make `function` a kernel. See `language` for what it may take and use."""
    return Kernel(function)


def c_function(function: Callable[..., None]) -> int:
    """The address of a function of integers and pointers, for a kernel to pass to `call_c`."""
    with _lock, interrupts.postponed():
        return _address(function, from_python=False)


def problem() -> str:
    """Why kernels cannot run here, or "". The first call starts the runtime to find out."""
    if not settings.tried:
        threads.get_num_threads()
        with _lock, interrupts.postponed():
            try:
                if not settings.tried:
                    checks.check_system()
                    _link_runtime()
            except Exception as error:
                _turn_off(error)
            settings.tried = True
    return _problem


def _address(function: Callable[..., None], *, from_python: bool) -> int:
    if not problem():
        try:
            return _link(function, from_python=from_python)
        except Exception as error:
            numba = sys.modules.get("numba")
            if numba and numba.version_info.short <= checks.TESTED_NUMBA:
                raise  # The fault is the kernel's own.
            _turn_off(error)
    raise UnavailableError(f"{_problem}. With NNLITE_KERNELS=0, nnlite needs no kernel")


def _turn_off(error: Exception) -> None:
    global _problem
    _problem = str(error).strip().partition("\n")[0]
    if type(error) is not RuntimeError:
        _problem = f"Numba does not work here ({type(error).__name__}: {_problem})"
    _log.warning("nnlite runs without its kernels, and so more slowly: %s", _problem)
    settings.enabled = False


def _link_runtime() -> None:
    """Give an address to each name that a kernel's entry point refers to."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    for name in PYTHON_API:
        llvm.add_symbol(name, ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value)
    for kind in BufferError, TypeError, np.ndarray:
        llvm.add_symbol(f"nnlite_{kind.__name__}", id(kind))
    llvm.add_symbol("nnlite_None", id(None))
    llvm.add_symbol("nnlite_board", threads.board.ctypes.data)
    llvm.add_symbol("nnlite_run_tasks", _link(threads.run_tasks, from_python=False))
    checks.check_echo(_builtin(_link(checks.echo, from_python=True)))
    threads.board[threads.WORKER_MAIN] = _link(threads.worker_main, from_python=False)


def _link(function: Callable[..., None], *, from_python: bool) -> int:
    """Load the code of `function` for good, and return the address of its entry point."""
    import llvmlite
    import llvmlite.binding as llvm

    from nnlite_kernels.cpu.runtime import cache

    triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # not every system tells; the processor's name then implies them
        features = ""
    machine = llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=3, jit=True)

    def build() -> bytes:
        _start_compiler()
        from nnlite_kernels.cpu.runtime.compiler import machine_code

        return machine_code(function, machine, from_python=from_python)

    code = cache.fetch(function, f"{llvmlite.__version__} {triple} {cpu} {features}", build)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return int(_immortal(engine).get_function_address("entry"))


@functools.cache
def _start_compiler() -> None:
    checks.check_array_layout()  # Cached code is of one NumPy and one Python, so this is enough.
    _log.info("Compiling kernels for this CPU (first run only)")


def _builtin(address: int) -> Callable[..., None]:
    """A built-in function, made from a `PyMethodDef` of name, address, convention and docstring."""
    name = _immortal(ctypes.create_string_buffer(b"launch"))
    definition = _immortal((ctypes.c_void_p * 4)(ctypes.addressof(name), address, _FASTCALL, None))
    new = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
    launch: Callable[..., None] = new(("PyCFunction_NewEx", ctypes.pythonapi))(definition, 0, 0)
    return launch


def _immortal(value: Any) -> Any:
    """Keep `value` even while the interpreter shuts down, when a worker may still be spinning."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value
