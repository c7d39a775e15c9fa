"""What the runtime takes for granted about the system, NumPy and Numba, tried before it is trusted.

The compiler builds on Numba's internals, and its code reads NumPy's C structures. Either may change
in a release that came after ours. Each check raises an error that says what is wrong.
"""

import ctypes
import importlib.util
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nnlite_kernels.cpu.runtime.language import Doubles, Flat, Matrix, load, store

#: The newest release that the tests have passed on.
TESTED_NUMBA = (0, 68)


def check_system() -> None:
    """Cached code would run without Numba. But what is compiled yet must not decide what runs."""
    if importlib.util.find_spec("numba") is None:
        raise RuntimeError("Numba is not installed")
    if os.environ.get("NUMBA_DISABLE_JIT", "0") not in ("0", ""):
        raise RuntimeError("NUMBA_DISABLE_JIT is set")
    import llvmlite.binding as llvm

    try:
        llvm.check_jit_execution()
    except OSError as error:
        raise RuntimeError("this system denies executable memory") from error


def check_array_layout() -> None:
    """Read an array as an entry point would, but follow no address until the rest has matched."""
    from nnlite_kernels.cpu.runtime.compiler import entry

    def field(value: object, offset: int, kind: Any) -> Any:
        return kind.from_address(id(value) + object.__basicsize__ + offset)

    array, pair = np.zeros((3, 5), np.complex64), ctypes.POINTER(ctypes.c_int64 * 2)
    if not (
        field(array, entry.DATA, ctypes.c_void_p).value == array.ctypes.data
        and field(array, entry.RANK, ctypes.c_int32).value == 2
        and field(array, entry.DTYPE, ctypes.c_void_p).value == id(array.dtype)
        and field(array, entry.FLAGS, ctypes.c_int32).value == array.flags.num
        and field(array.dtype, entry.KIND, ctypes.c_char).value == b"c"
        and field(array.dtype, entry.ITEMSIZE, ctypes.c_int64).value == 8
        and tuple(field(array, entry.SHAPE, pair).contents) == array.shape
        and tuple(field(array, entry.STRIDES, pair).contents) == array.strides
    ):
        raise RuntimeError(f"NumPy {np.__version__} lays its arrays out in a new way")


class _Mixed(NamedTuple):
    flag: bool
    number: float
    whole: int


def echo(task: int, n_tasks: int, m: Matrix, items: list[_Mixed], flat: Flat, out: Doubles) -> None:
    """A kernel with a parameter of each form, which writes down what arrived."""
    out[0], out[1], out[2], out[3] = m.rows, m.cols, m.row_stride, m.col_stride
    out[4], out[5], out[6], out[7] = items[1].flag, items[1].number, items[1].whole, flat.size
    store(flat.data, 0, 2 * load(m.data, 0, min(m.rows, 3)), 3)


def check_echo(launch: Callable[..., None]) -> None:
    """Numba must lay out tuples and pass arguments as the entry points expect."""
    matrix = np.arange(1, 11, dtype=np.float32).reshape(2, 5).T
    flat, out = np.zeros(4, np.float32), np.zeros(8)
    launch(1, matrix, [_Mixed(False, 0, 0), _Mixed(True, 0.5, -(2**40))], flat, out)
    if [*out, *flat] != [5, 2, 1, 5, 1, 0.5, -(2**40), 4, 2, 4, 6, 0]:
        raise RuntimeError("a trial kernel gave wrong results")
