"""What every CPU kernel is written with.

A kernel is a serial function of `(task, n_tasks, ...)` that does its share of the work:

    @kernel
    def _double(task: int, n_tasks: int, x: Floats, y: Floats, size: int) -> None:
        start, stop = span(task, n_tasks, size, LANES)
        for i in range(start, stop, LANES):
            store(y, i, 2 * load(x, i, stop - i), stop - i)

    _double.launch(count_tasks(x.size, 50_000), x, y, x.size)

Numba compiles it on its first launch and the machine code is kept on disk, so only a first run
imports Numba at all.
"""

from nnlite_kernels.cpu.runtime.buffers import empty, empty_like, zeros
from nnlite_kernels.cpu.runtime.functions import (
    add_compensated,
    ceil_div,
    exp,
    maximum,
    minimum,
    round_up,
    sigmoid,
    span,
    stream,
    tanh,
)
from nnlite_kernels.cpu.runtime.host import CACHE_LINE, LANES, PAGE, REGISTERS
from nnlite_kernels.cpu.runtime.language import (
    Bytes,
    Doubles,
    Flat,
    Floats,
    Ints,
    Longs,
    Matrix,
    Vec,
    add_outer,
    any_lane,
    as_bits,
    as_floats,
    combine,
    fma,
    helper,
    lane_bits,
    lane_max,
    lane_numbers,
    lane_sum,
    load,
    load_tile,
    lowest_bit,
    missing,
    new_tile,
    prefetch,
    prefetch_to_write,
    routine,
    scratch,
    splat,
    sqrt,
    store,
    store_tile,
    transposed,
    where,
)
from nnlite_kernels.cpu.runtime.launcher import Kernel, kernel
from nnlite_kernels.cpu.runtime.threads import count_tasks

__all__ = [
    "CACHE_LINE",
    "LANES",
    "PAGE",
    "REGISTERS",
    "Bytes",
    "Doubles",
    "Flat",
    "Floats",
    "Ints",
    "Kernel",
    "Longs",
    "Matrix",
    "Vec",
    "add_compensated",
    "add_outer",
    "any_lane",
    "as_bits",
    "as_floats",
    "ceil_div",
    "combine",
    "count_tasks",
    "empty",
    "empty_like",
    "exp",
    "fma",
    "helper",
    "kernel",
    "lane_bits",
    "lane_max",
    "lane_numbers",
    "lane_sum",
    "load",
    "load_tile",
    "lowest_bit",
    "maximum",
    "minimum",
    "missing",
    "new_tile",
    "prefetch",
    "prefetch_to_write",
    "round_up",
    "routine",
    "scratch",
    "sigmoid",
    "span",
    "splat",
    "sqrt",
    "store",
    "store_tile",
    "stream",
    "tanh",
    "transposed",
    "where",
    "zeros",
]
