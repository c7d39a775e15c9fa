"""What the benchmarks ran on, and how many multiply-adds a second it can do at best."""

import importlib.metadata
import os
import platform
from typing import Any

import numpy as np
from rounds import median_seconds

import nnlite
from nnlite_kernels import cpu
from nnlite_kernels.cpu.runtime import LANES, Floats, add_outer, kernel, new_tile, store_tile

ROWS, VECTORS, REPEATS = 6, 2, 2_000_000


@kernel
def _multiply_add(task: int, n_tasks: int, x: Floats, out: Floats) -> None:
    tile = new_tile(ROWS, VECTORS)
    for _ in range(REPEATS):
        tile = add_outer(tile, x, 1, x)
    store_tile(tile, out + task * ROWS * VECTORS * LANES, VECTORS * LANES)


def peak_multiply_adds(threads: int) -> float:
    """Multiply-adds a second on twelve independent vectors a thread, with no memory traffic."""
    nnlite.set_num_threads(threads)
    x = np.linspace(0.1, 0.2, 4 * LANES, dtype=np.float32)
    out = np.empty(threads * ROWS * VECTORS * LANES, np.float32)
    seconds = min(
        median_seconds(lambda: _multiply_add.launch(threads, x, out), 0.05) for _ in range(4)
    )
    return out.size * REPEATS / seconds


def describe(threads: int) -> dict[str, Any]:
    import threadpoolctl

    installed = {each.name.lower(): each.version for each in importlib.metadata.distributions()}
    blas = [each for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"]
    return {
        **{key: value for key, value in cpu.describe().items() if "cache" not in key},
        "threads": threads,
        "blas": ", ".join(f"{each['internal_api']} {each.get('architecture')}" for each in blas),
        "OPENBLAS_CORETYPE": os.environ.get("OPENBLAS_CORETYPE", "unset"),
        "python": platform.python_version(),
        **{
            name: installed[name]
            for name in ("numpy", "numba", "torch", "jax")
            if name in installed
        },
    }
