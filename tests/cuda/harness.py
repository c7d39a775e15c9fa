"""Compare an op on its CUDA kernels, in float32, with its definition on the CPU in float64."""

import contextlib
import os
from unittest import mock

import cupy
import numpy as np

import nnlite
from nnlite_kernels import cuda
from nnlite_kernels.cuda import blas, convolution, embedding, grids, implicit
from tests.cuda.emulator import state
from tests.kernels.harness import (
    any_textures,
    assert_close,
    assert_within_terms,
    is_float,
    kernels_off,
    lay_out,
    like_real_data,
    sums_of_terms,
    textured,
)

#: A sanitizer needs each array to end where its allocation does, and to start out unwritten.
GUARD = 0 if os.environ.get("NNLITE_TEST_SANITIZER") else 512


def upload(array):
    """A copy on the GPU with the same strides, and the same bytes around and between."""
    if array is None or array.size == 0 or not isinstance(array.base, np.ndarray):
        return None if array is None else cupy.asarray(array)
    low, high = np.lib.array_utils.byte_bounds(array.base if GUARD else array)
    start = low - array.base.ctypes.data
    memory = cupy.asarray(array.base.ravel("K").view(np.uint8)[start : start + high - low])
    pointer = memory.data + (array.ctypes.data - low)
    return cupy.ndarray(array.shape, array.dtype, pointer, array.strides)


def download(tensor):
    return tensor.detach().cpu().numpy()


@contextlib.contextmanager
def guard_bands():
    """New arrays are full of NaN, and the memory on both sides of them must be left alone."""
    handed_out = []

    def allocate(size):
        start = cupy.cuda.MemoryPointer(cupy.cuda.Memory(size + 2 * GUARD), 0)
        if GUARD:
            # Each array has a NaN of its own, or a copy from one band to another would not show.
            nans = np.full(GUARD + size // 4, 0x7FC00000 + len(handed_out), np.uint32)
            memory, before = cupy.ndarray(size + 2 * GUARD, np.uint8, start), nans.view(np.uint8)
            memory.set(before := before[: len(memory)])
            handed_out.append((memory, before))
        return start + GUARD

    with cupy.cuda.using_allocator(allocate):
        yield
    for memory, before in handed_out:
        changed = memory.get() != before
        assert not (changed[:GUARD] | changed[-GUARD:]).any(), "a kernel wrote outside its array"


@contextlib.contextmanager
def cramped():
    """Limits so low that small arrays take every loop that large ones would."""
    with (
        mock.patch.object(grids, "MAX_BLOCKS", 2),
        mock.patch.object(convolution, "WORKSPACE", 1000),
        mock.patch.object(blas, "LONGEST_SUM", 100),
        mock.patch.object(implicit, "SHORTEST_SUM", 20),
        mock.patch.object(embedding, "SEGMENT", 50),
    ):
        yield


def threads_reversed():
    """On a real GPU this changes nothing, and the run is a plain repeat."""
    return mock.patch.object(state, "reverse", True)


@contextlib.contextmanager
def kernels_taken():
    """Gives the names of the ops and updates that a CUDA kernel takes."""
    taken = []

    def spy(name, kernel):
        def spied(*arguments, **options):
            result = kernel(*arguments, **options)
            taken.extend([name] if result else [])
            return result

        return spied

    with contextlib.ExitStack() as stack:
        for table in (cuda.OPS, cuda.UPDATES, cuda.CLIPS):
            stack.enter_context(mock.patch.dict(table, {n: spy(n, k) for n, k in table.items()}))
        loop = cuda.Loop.__call__
        stack.enter_context(mock.patch.object(cuda.Loop, "__call__", spy("loop", loop)))
        yield taken


def agree(run, tolerance=1e-5, floor=0.0, terms=None):
    """Check `run(place)`, which makes tensors with `place(array)` and returns a list of tensors.

    On the GPU it matches the float64 definition, also in cramped grids, gives the same bits in both
    orders of threads, and stays inside its arrays. Returns the names of the kernels that it took.
    With `terms`, the sums of their terms' magnitudes, results are judged element by element.
    """

    def on_cpu(array):
        return nnlite.tensor(array, dtype=nnlite.float64 if is_float(array) else None)

    def on_gpu(setting):
        with setting, guard_bands():
            return [download(x) for x in run(lambda array: nnlite.as_tensor(upload(array)))]

    with kernels_off():
        expected = [download(x) for x in run(on_cpu)]
    with kernels_taken() as taken:
        runs = [on_gpu(setting) for setting in (contextlib.nullcontext(), threads_reversed())]
        runs.append(on_gpu(cramped()))
    assert taken, "no kernel ran"
    for truth, sums, first, again, narrow in zip(expected, terms or expected, *runs, strict=True):
        assert first.dtype == np.float32
        assert first.tobytes() == again.tobytes(), "the result depends on the order of threads"
        for actual in first, narrow:
            if terms:
                assert_within_terms(actual, truth, sums)
            else:
                assert_close(actual, truth, tolerance, floor)
    return set(taken)


def compare(function, *inputs, frozen=(), slopes="noise", **bounds):
    """`agree` for the values and gradients of a function, which must leave its inputs alone."""

    def run(place):
        tensors = [None if x is None else place(x) for x in inputs]
        leaves = [
            x.requires_grad_()
            for i, x in enumerate(tensors)
            if is_float(inputs[i]) and i not in frozen
        ]
        before = [download(x).copy() for x in tensors if x is not None]
        outputs = function(*tensors)
        outputs = list(outputs) if isinstance(outputs, tuple | list) else [outputs]
        rng, grads = np.random.default_rng(0), []
        for output in outputs:
            order = rng.permutation(output.ndim) if output.numel() % 2 else None
            grads.append(place(lay_out(textured(slopes, output.shape, len(grads)), order)))
        gradients = nnlite.autograd.grad(outputs, leaves, grads)
        for tensor, given in zip((x for x in tensors if x is not None), before, strict=True):
            np.testing.assert_array_equal(download(tensor), given, "an input changed")
        return [*outputs, *gradients]

    return agree(run, **bounds)


def compare_terms(function, *inputs, slopes="noise"):
    """`compare` for sums of products, which holds each element to its own terms."""
    terms = sums_of_terms(function, inputs, slopes=slopes)
    return compare(function, *inputs, slopes=slopes, terms=terms)


def compare_on_real_data(data, function, *inputs):
    """`compare_terms`, with the arrays and the gradients filled with drawn textures."""
    inputs = data.draw(like_real_data(*inputs))
    return compare_terms(function, *inputs, slopes=data.draw(any_textures))
