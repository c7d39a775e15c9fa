"""NVIDIA's precompiled libraries. NumPy answers for cuBLAS and for sorting, and the rest raise."""

import ctypes
import importlib
import traceback
import types
from ctypes import POINTER, c_int, c_longlong, c_ssize_t

import ml_dtypes
import numpy as np
from nvmath.bindings import cycublas

from tests.cuda.emulator import runtime, state
from tests.cuda.emulator.rebinding import point_to

_SUCCESS, _INVALID_VALUE, _NOT_SUPPORTED = 0, 7, 15
_DTYPES = {0: np.float32, 1: np.float64, 2: np.float16}
#: The type of alpha and beta: for CUDA_R_32F, _64F, CUBLAS_COMPUTE_32F, _64F and _32F_FAST_TF32.
_SCALARS = {0: np.float32, 1: np.float64, 68: np.float32, 70: np.float64, 77: np.float32}
#: _32F_FAST_16F and _32F_FAST_16BF, and what they round the factors to.
_ROUNDED = {74: np.float16, 75: ml_dtypes.bfloat16}
_SCALARS |= dict.fromkeys(_ROUNDED, np.float32)

#: The compute type of the latest product.
last_compute_type = None


def view(pointer, dtype, shape, steps=None):
    """NumPy's view of some memory, with `steps` counted in elements."""
    dtype = np.dtype(dtype)
    strides = steps and tuple(step * dtype.itemsize for step in steps)
    interface = {"version": 3, "data": (pointer, False), "typestr": dtype.str}
    interface |= {"shape": tuple(shape), "strides": strides}
    return np.asarray(types.SimpleNamespace(__array_interface__=interface))


def _matrices(pointer, kind, lead, stride, *, count, rows, columns, transposed=False):
    """Column-major matrices, or None where cuBLAS's rules or an allocation's bounds are broken."""
    if transposed:
        rows, columns = columns, rows
    if lead < max(rows, 1) or stride < 0:
        return None
    stored = view(pointer, _DTYPES[kind], (count, rows, columns), (stride, 1, lead))
    extent = ((count - 1) * stride + (columns - 1) * lead + rows) * stored.itemsize
    if stored.size and not runtime.is_on_device(pointer, extent):
        return None
    return stored.mT if transposed else stored


def _batched_product(handle, flip_a, flip_b, m, n, k, alpha, *rest):
    global last_compute_type
    a, b, beta, c, (count, last_compute_type, _algorithm) = (
        rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
    )  # fmt: skip
    if last_compute_type not in _SCALARS or {a[1], b[1], c[1]} - _DTYPES.keys():
        return _NOT_SUPPORTED
    left = _matrices(*a, count=count, rows=m, columns=k, transposed=flip_a)
    right = _matrices(*b, count=count, rows=k, columns=n, transposed=flip_b)
    out = _matrices(*c, count=count, rows=m, columns=n)
    if left is None or right is None or out is None:
        return _INVALID_VALUE
    state.counts["launches"] += 1
    if not state.computing:
        return _SUCCESS
    alpha, beta = (view(at, _SCALARS[last_compute_type], ()) for at in (alpha, beta))
    with np.errstate(all="ignore"):
        if short := _ROUNDED.get(last_compute_type):
            left, right = (x.astype(short).astype(x.dtype) for x in (left, right))
        out[...] = alpha * (left @ right) + (beta * out if beta else 0)
    return _SUCCESS


def _product(*given):
    return _batched_product(*given[:10], 0, *given[10:13], 0, *given[13:17], 0, 1, *given[17:])


def _listed_products(kind):
    """The form that takes a list of pointers to matrices, which CuPy uses to broadcast."""

    def products(*given):
        *start, a, lead_a, b, lead_b, beta, c, lead_c, count = given
        launches = state.counts["launches"]
        for a_i, b_i, c_i in zip(
            *(view(at, np.int64, [count]).tolist() for at in (a, b, c)), strict=True
        ):
            operands = a_i, kind, lead_a, b_i, kind, lead_b, beta, c_i, kind, lead_c
            if status := _product(*start, *operands, kind, 0):
                return status
        state.counts["launches"] = launches + 1
        return _SUCCESS

    return products


def _store(value):
    def function(*arguments):
        arguments[-1][0] = value
        return _SUCCESS

    return function


def _guarded(function):
    """ctypes prints a callback's exception and returns anything, which could read as success."""

    def guarded(*arguments):
        try:
            return function(*arguments)
        except Exception:
            traceback.print_exc()
            return _NOT_SUPPORTED

    return guarded


def install_cublas():
    """CuPy's own wrappers stay in place: these are the C functions that they call."""
    pointer = c_ssize_t

    def product_of(*operand):
        return [pointer, *[c_int] * 5, pointer, *operand, *operand, pointer, *operand]

    for name, function, parameters in [
        ("cublasCreate", _store(1), [POINTER(pointer)]),
        ("cublasDestroy", lambda handle: 0, [pointer]),  # It may run at shutdown, so no globals.
        ("cublasSetStream", lambda handle, stream: _SUCCESS, [pointer, pointer]),
        ("cublasGetVersion", _store(120901), [pointer, POINTER(c_int)]),
        ("cublasSgemmBatched", _listed_products(0), [*product_of(pointer, c_int), c_int]),
        ("cublasDgemmBatched", _listed_products(1), [*product_of(pointer, c_int), c_int]),
        ("cublasGemmEx", _product, [*product_of(pointer, c_int, c_int), c_int, c_int]),
        (
            "cublasGemmStridedBatchedEx",
            _batched_product,
            [*product_of(pointer, c_int, c_int, c_longlong), c_int, c_int, c_int],
        ),
    ]:
        point_to(cycublas, name, ctypes.CFUNCTYPE(c_int, *parameters)(_guarded(function)))
    # Imported by name, it skips CuPy's search for the real library.
    importlib.import_module("cupy_backends.cuda.libs.cublas")


def _start_sorting(descending):
    if descending:
        raise NotImplementedError("the emulator sorts only upward")
    runtime.wait()


def _sort(dtype, values, keys, shape, descending):
    _start_sorting(descending)
    view(values, dtype, shape).sort(kind="stable")


def _argsort(dtype, indices, values, keys, shape, descending):
    _start_sorting(descending)
    view(indices, np.int64, shape)[...] = view(values, dtype, shape).argsort(kind="stable")


def _refusal(name):
    def refuse(*arguments, **options):
        raise NotImplementedError(f"{name} is precompiled for a GPU, and cannot be emulated")

    return refuse


def replace_precompiled(cupy):
    """Left alone, these would launch nothing and return whatever the memory held."""
    for module in (cupy.random, cupy.cuda.thrust, cupy.cuda.cub):
        for name in dir(module):
            if not name.startswith("_") and callable(getattr(module, name)):
                setattr(module, name, _refusal(f"{module.__name__}.{name}"))
    cupy.cuda.thrust.sort, cupy.cuda.thrust.argsort = _sort, _argsort
