"""The emulator itself: CuPy gives NumPy's answers on it, it counts, and it refuses the rest."""

import cupy
import numpy as np
import pytest

from tests.cuda import emulator
from tests.cuda.emulator import building, state
from tests.cuda.harness import threads_reversed
from tests.cuda.machine import emulated_only
from tests.kernels.harness import normal

pytestmark = emulated_only


def add_at(xp, x, index):
    total = xp.zeros_like(x)
    xp.add.at(total, index, x)
    return total


EXPRESSIONS = {
    "elementwise": lambda xp, x, index: np.tanh(x) * 2 + 1,
    "half": lambda xp, x, index: x.astype(np.float16) * 2,
    "reduction": lambda xp, x, index: x.sum(1),
    "position": lambda xp, x, index: x.argmax(0),
    "scan": lambda xp, x, index: x.cumsum(0),
    "mask": lambda xp, x, index: x[x > 0],
    "take": lambda xp, x, index: x[index],
    "atomics": add_at,
    "sort": lambda xp, x, index: np.argsort(x, 0, kind="stable"),
    "product": lambda xp, x, index: x.T @ x,
    "batched": lambda xp, x, index: x.reshape(2, 4, 6) @ x.reshape(2, 6, 4),
    "broadcast": lambda xp, x, index: x.reshape(2, 1, 4, 6) @ x.reshape(2, 6, 4),
}


def kernel(body):
    return cupy.RawKernel(f'extern "C" __global__ void probe(int* out) {{ {body} }}', "probe")


@pytest.mark.parametrize("expression", EXPRESSIONS.values(), ids=EXPRESSIONS)
def test_cupy_gives_the_answers_of_numpy(expression):
    inputs = normal(8, 6), np.arange(8) % 3
    found, expected = expression(cupy, *map(cupy.asarray, inputs)), expression(np, *inputs)
    np.testing.assert_allclose(found.get(), expected, 1e-5, 1e-6, strict=True)


def test_the_ways_of_cupy_are_kept():
    x = cupy.arange(3)
    assert x[cupy.asarray([4])].tolist() == [1]
    with pytest.raises(TypeError):
        x + np.arange(3)


def test_it_counts():
    with emulator.counting() as used:
        x = cupy.asarray(normal(2, 2))
        y = x @ x + cupy.zeros_like(x)
    assert used == {"uploads": 1, "launches": 2, "copies": 1}
    with emulator.counting() as used:
        y[0, 0].item()
    assert used == {"downloads": 1, "waits": 1}


def test_blocks_and_threads_run_in_both_orders():
    out = cupy.zeros(1, np.int32)
    last = kernel("*out = 1000 * blockIdx.y + threadIdx.y * blockDim.x + threadIdx.x;")
    last((1, 3), (8, 8), (out,))
    assert out.item() == 2063
    with threads_reversed():
        last((1, 3), (8, 8), (out,))
    assert out.item() == 0


def test_shuffles_and_ballots_stay_within_a_warp():
    out = cupy.zeros((64, 3), np.int32)
    kernel(
        "int t = threadIdx.x; out[3 * t] = __shfl_xor_sync(~0u, t, 1);"
        "out[3 * t + 1] = __shfl_down_sync(~0u, t, 30);"
        "out[3 * t + 2] = __ballot_sync(~0u, t == 1 || t == 34);"
    )((1,), (64,), (out,))
    assert out.get()[[1, 2, 33]].tolist() == [[0, 31, 2], [3, 2, 2], [32, 63, 4]]


@pytest.mark.parametrize(
    ("body", "grid", "block", "text"),
    [
        ("if (threadIdx.x < 32) __syncthreads();", (1,), (64,), "reached a barrier"),
        ("if (threadIdx.x) __syncwarp();", (1,), (32,), "reached a shuffle"),
        ("__syncwarp();", (1,), (20,), "reached a shuffle"),
        ("", (1,), (1025,), "CUDA refuses"),
        ("", (1, 65536), (1,), "CUDA refuses"),
    ],
)
def test_a_launch_that_cuda_forbids_raises(body, grid, block, text):
    out = cupy.zeros(1, np.int32)
    with pytest.raises(state.LaunchError, match=text):
        kernel(body)(grid, block, (out,))
    kernel("__syncthreads(); atomicAdd(out, 1);")((1,), (64,), (out,))
    assert out.item() == 64


@pytest.mark.parametrize(
    ("use", "error"),
    [
        (lambda: cupy.random.rand(3), NotImplementedError),
        (lambda: cupy.random.default_rng(0), NotImplementedError),
        (lambda: cupy.lexsort(cupy.zeros((2, 2))), NotImplementedError),
        (lambda: cupy.ones(2, np.complex64) * 2, building.BuildError),
        (lambda: cupy.linalg.cholesky(cupy.zeros((2, 2))), ImportError),
        (lambda: cupy.cuda.Stream().begin_capture(), RuntimeError),
    ],
)
def test_what_it_cannot_emulate_raises(use, error):
    with pytest.raises(error):
        use()


@pytest.mark.parametrize(("lead", "host"), [(1, False), (2**20, False), (2, True)])
def test_cublas_refuses_bad_strides_and_host_memory(lead, host):
    x, one, cublas = cupy.zeros((2, 2), np.float32), np.ones(4, np.float32), cupy.cuda.cublas
    bad = one.ctypes.data if host else x.data.ptr, 0, lead
    good, scale = (x.data.ptr, 0, 2), one.ctypes.data
    with pytest.raises(cublas.CUBLASError, match="INVALID_VALUE"):
        cublas.gemmEx(1, 0, 0, 2, 2, 2, scale, *bad, *good, scale, *good, 68, -1)


def test_it_tells_no_time():
    start, stop = cupy.cuda.Event(), cupy.cuda.Event()
    start.record()
    stop.record()
    assert np.isnan(cupy.cuda.get_elapsed_time(start, stop))
