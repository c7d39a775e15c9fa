"""CPU kernels. Importing this package does not import Numba."""

from nnlite_kernels import Op, Update

OPS: dict[str, Op] = {}
UPDATES: dict[str, Update] = {}
