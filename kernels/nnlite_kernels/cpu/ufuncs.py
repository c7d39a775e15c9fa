"""A costly ufunc of NumPy's or SciPy's on all threads. They let go of the GIL, but use one."""

import contextvars
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from nnlite_kernels import Array
from nnlite_kernels.cpu.runtime import count_tasks

#: Elements that are worth starting a thread for.
GRAIN = 1 << 15


def in_parts(ufunc: np.ufunc, *operands: Array) -> Array | None:
    arrays = np.broadcast_arrays(*operands)
    if (n_tasks := min(count_tasks(arrays[0].size, GRAIN), arrays[0].size)) < 2:
        return None
    dtype = ufunc.resolve_dtypes((*(x.dtype for x in arrays), None))[-1]
    result = np.empty_like(arrays[0], dtype, shape=arrays[0].shape)
    axis = int(np.argmax(result.shape))
    parts = zip(*(np.array_split(x, n_tasks, axis) for x in (*arrays, result)), strict=True)
    with ThreadPoolExecutor(n_tasks) as pool:  # NumPy keeps its warnings' settings in the context.
        tasks = [pool.submit(contextvars.copy_context().run, ufunc, *part) for part in parts]
    for task in tasks:
        task.result()
    return result
