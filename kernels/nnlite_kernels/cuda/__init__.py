"""CUDA kernels, for float32 arrays of CuPy. Importing this package imports CuPy."""

from nnlite_kernels import Op, Update
from nnlite_kernels.cuda import flag

__all__ = ["OPS", "UPDATES", "flag"]

OPS: dict[str, Op] = {}
UPDATES: dict[str, Update] = {}
