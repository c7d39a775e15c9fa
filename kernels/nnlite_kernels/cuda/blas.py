"""The one way into cuBLAS.

CuPy's own batched product copies transposed operands, and cannot add to its result or write into
part of an array. cuBLAS itself does all three at no cost, so it is called directly. TF32, which
keeps 10 bits of each factor, stays off unless CuPy's switch CUPY_TF32=1 is set.
"""

import ctypes
import functools
import os

import cupy

from nnlite_kernels import Array, settings
from nnlite_kernels.cuda.layout import address, dense, empty

_FLOAT = cupy.cuda.runtime.CUDA_R_32F
#: cuBLAS promises no order for its sums, so a longer inner axis goes in parts.
LONGEST_SUM = 1 << 16


def product(
    a: Array, b: Array, out: Array | None = None, *, scale: float = 1, add: bool = False
) -> Array:
    """scale·a @ b, stored in or added to `out`: float32 matrices, or equal batches of them."""
    m, k, n = a.shape[-2], a.shape[-1], b.shape[-1]
    out = empty(*a.shape[:-1], n) if out is None else out
    if k > LONGEST_SUM:
        for first in range(0, k, LONGEST_SUM):
            part = slice(first, first + LONGEST_SUM)
            product(a[..., part], b[..., part, :], out, scale=scale, add=add or first > 0)
        return out
    (a, flip_a, lead_a), (b, flip_b, lead_b) = _operand(a), _operand(b)
    lead_out = _row_length(out)
    if lead_out is None or b.shape != (*a.shape[:-2], k, n) or out.shape != (*a.shape[:-1], n):
        raise ValueError(f"product: got {a.shape} @ {b.shape} for rows of shape {out.shape}")
    cublas = cupy.cuda.cublas
    precision = cublas.CUBLAS_COMPUTE_32F_FAST_TF32 if _wants_tf32() else cublas.CUBLAS_COMPUTE_32F
    if settings.factors.dtype == "float16":  # The tensor cores then round nothing away.
        precision = cublas.CUBLAS_COMPUTE_32F_FAST_16F
    elif settings.factors.dtype == "bfloat16":
        precision = cublas.CUBLAS_COMPUTE_32F_FAST_16BF
    alpha, beta = ctypes.c_float(scale), ctypes.c_float(add)
    # cuBLAS is column-major, so it sees each matrix transposed. It is asked for outᵀ = bᵀ·aᵀ.
    start = cupy.cuda.get_cublas_handle(), flip_b, flip_a, n, m, k, ctypes.addressof(alpha)
    left, right = (address(b), _FLOAT, lead_b), (address(a), _FLOAT, lead_a)
    result = ctypes.addressof(beta), address(out), _FLOAT, lead_out
    method = precision, cublas.CUBLAS_GEMM_DEFAULT
    if a.ndim == 2 or len(a) == 1:
        cublas.gemmEx(*start, *left, *right, *result, *method)
    else:
        step_a, step_b, step_out = (x.strides[0] // x.itemsize for x in (a, b, out))
        cublas.gemmStridedBatchedEx(
            *start, *left, step_b, *right, step_a, *result, step_out, len(a), *method
        )
    return out


@functools.cache
def _wants_tf32() -> bool:
    return os.environ.get("CUPY_TF32", "0") not in ("", "0")


def _operand(x: Array) -> tuple[Array, int, int]:
    """x, or a copy if cuBLAS cannot follow its strides; 1 if it is column-major; its row length."""
    if x.strides[0] >= 0:
        if lead := _row_length(x):
            return x, 0, lead
        if lead := _row_length(x.mT):
            return x, 1, lead
    return dense(x), 0, x.shape[-1]


def _row_length(x: Array) -> int | None:
    """The distance between rows, if they are unbroken and follow each other."""
    (rows, columns), (down, across) = x.shape[-2:], x.strides[-2:]
    length: int = down // x.itemsize if rows > 1 else columns
    return length if length >= columns and (across == x.itemsize or columns == 1) else None
