"""Ops as launches whose arguments are settled in advance, for a program that is run many times.

`PLANS[name](result, *inputs, **options)` launches nothing. It returns the launches that would fill
`result`, which is in C order, from whatever the inputs then hold. So there is a plan only for work
whose technique does not depend on values, and `suits` says which that is.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from nnlite_kernels import Array, settings
from nnlite_kernels.cpu import products
from nnlite_kernels.cpu.layout import FLOAT32, GRAIN
from nnlite_kernels.cpu.linear import _column_sums
from nnlite_kernels.cpu.products import dense, thin
from nnlite_kernels.cpu.runtime import count_tasks
from nnlite_kernels.cpu.runtime.buffers import ALIGNMENT
from nnlite_kernels.cpu.strided import plan_for, walk
from nnlite_kernels.orders import Shape

#: A built-in function, and then its arguments.
Launch: TypeAlias = tuple[Any, ...]


def buffer(size: int) -> Array:
    """Aligned bytes that are no part of the pool."""
    raw = np.zeros(size + ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % ALIGNMENT :][:size]


def suits(name: str, inputs: Sequence[Any], result: Any, options: Mapping[str, Any]) -> bool:
    """Whether an op has a plan for operands of these shapes and dtypes."""
    if any(x is not None and getattr(x, "dtype", None) != FLOAT32 for x in (*inputs, result)):
        return False
    first = inputs[0].shape
    if name in ("linear", "matmul"):
        if len(first) != 2 or len(inputs[1].shape) != 2 or products.PLATFORM_BLAS:
            return False
        (rows, depth), cols = first, result.shape[1]
        work = _work(rows, depth, cols)
        is_thin = (thin.suits(rows, depth, cols) or cols == 1) and depth * max(rows, cols) > GRAIN
        return depth <= products.LONGEST_SUM and work < products.WORTH_SAMPLING and not is_thin
    if name in ("sum", "mean", "mse_loss"):
        is_small = math.prod(first) <= settings.SMALL
        if name == "mse_loss":
            return is_small and options["reduction"] != "none" and first == inputs[1].shape
        return is_small or (name == "sum" and _by_columns(first, options["dims"]))
    return True


def loop(kernel: Any, results: list[Array], inputs: list[Array]) -> list[Launch]:
    return [kernel.planned(results, inputs)]


def copy(result: Array, x: Array) -> list[Launch]:
    if x.dtype != FLOAT32:
        return [(result.__setitem__, ..., x)]
    arrays = [result, x]
    return [(walk.linked(), count_tasks(result.size, GRAIN), plan_for(arrays, 1), arrays, 0, None)]


def _work(rows: int, depth: int, cols: int) -> int:
    return (rows + 8) * (depth + 8) * (cols + 8)


def _product(result: Array, a: Array, b: Array, bias: Array | None = None) -> list[Launch]:
    launches = []
    if bias is not None and bias.strides != (4,):
        source, bias = bias, np.empty(bias.shape, FLOAT32)
        launches = copy(bias, source)
    n_tasks = count_tasks(_work(len(a), len(b), b.shape[1]), products.PRODUCT_GRAIN)
    return [*launches, (dense.dense_product.linked(), n_tasks, a, b, result, bias)]


def _by_columns(shape: Shape, dims: Shape) -> bool:
    return len(shape) == 2 and dims == (0,) and shape[0] <= 4096


def _sum(result: Array, x: Array, *, dims: Shape, keepdim: bool) -> list[Launch]:
    if not _by_columns(x.shape, dims):
        return [(np.add.reduce, x, dims, None, result, keepdim)]
    launches = []
    if not x.flags.c_contiguous:
        source, x = x, np.empty(x.shape, FLOAT32)
        launches = copy(x, source)
    return [*launches, (_column_sums.linked(), count_tasks(x.size, 4 * GRAIN), x, 1, result)]


def _mean(result: Array, x: Array, *, dims: Shape, keepdim: bool) -> list[Launch]:
    count = np.array(x.size // result.size, FLOAT32)
    return [*_sum(result, x, dims=dims, keepdim=keepdim), (np.divide, result, count, result)]


def _mse_loss(result: Array, x: Array, target: Array, *, reduction: str) -> list[Launch]:
    errors = np.empty(x.shape, FLOAT32)
    launches: list[Launch] = [(np.subtract, x, target, errors)]
    launches.append((errors.reshape(-1).dot, errors.reshape(-1), result))
    count = np.array(x.size, FLOAT32)
    return launches + [(np.divide, result, count, result)] * (reduction == "mean")


def _cat(result: Array, *parts: Array, lengths: Sequence[int], dim: int) -> list[Launch]:
    places = np.split(result, np.cumsum(lengths)[:-1], dim)
    return [x for place, part in zip(places, parts, strict=True) for x in copy(place, part)]


def _stack(result: Array, *parts: Array, dim: int) -> list[Launch]:
    places = np.moveaxis(result, dim, 0)
    return [x for i, part in enumerate(parts) for x in copy(places[i, ...], part)]


def _embed(result: Array, x: Array, *, index: Any, shape: Shape, fill: float) -> list[Launch]:
    return [*copy(result, np.array(fill, FLOAT32)), (result.__setitem__, index, x)]


PLANS: dict[str, Callable[..., list[Launch]]] = {
    "cat": _cat,
    "clone": copy,
    "contiguous": copy,
    "embed": _embed,
    "linear": lambda result, x, weight, bias: _product(result, x, weight.T, bias),
    "matmul": _product,
    "mean": _mean,
    "mse_loss": _mse_loss,
    "stack": _stack,
    "sum": _sum,
}
