"""A costly ufunc of NumPy's or SciPy's on all threads. They let go of the GIL, but use one."""

import contextlib
import contextvars
import threading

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
    own, *others = parts
    started, done = list[threading.Thread](), list[Array]()

    def run(*part: Array) -> None:
        done.append(ufunc(*part))

    # Plain threads, since an executor refuses all work once the main thread has ended.
    with contextlib.suppress(RuntimeError):  # No thread is to be had.
        for part in others:  # NumPy keeps its warnings' settings in the context.
            thread = threading.Thread(target=contextvars.copy_context().run, args=(run, *part))
            thread.start()
            started.append(thread)
    run(*own)
    for thread in started:
        thread.join()
    return result if len(done) == n_tasks else None
