"""Compare an op on its kernel, in float32, with its definition in float64."""

import contextlib
import math
import sys
from unittest import mock

import numpy as np
from hypothesis import strategies as st

import nnlite
from nnlite_kernels import cpu, settings
from nnlite_kernels.cpu.runtime import Kernel, buffers

GUARD = 256
task_counts = st.sampled_from([1, 3, 16])


def lay_out(values, order=None, step=1):
    """A copy with its axes in memory in this `order`, and NaN in the gaps and all around."""
    order = list(range(values.ndim) if order is None else order)
    shape = [values.shape[axis] for axis in order]
    filler = np.nan if values.dtype.kind == "f" else -(2**40)
    storage = np.full(math.prod(shape) * abs(step) + 2 * GUARD, filler, values.dtype)
    copy = storage[GUARD:-GUARD][::step].reshape(shape).transpose(np.argsort(order))
    copy[...] = values
    return copy


def normal(*shape, zeros=0.0):
    """Fixed normal float32 values, about a fraction `zeros` of them exactly 0."""
    rng = np.random.default_rng(shape)
    return np.float32(rng.standard_normal(shape) * (rng.random(shape) >= zeros))


@st.composite
def arrays(draw, shape, *, zeros=0.0, scale=1.0):
    """Normal float32 values in a drawn layout, about a fraction `zeros` of them exactly 0."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    values = np.asarray(scale * rng.standard_normal(shape) * (rng.random(shape) >= zeros), "f4")
    if draw(st.booleans()):
        return lay_out(values)
    order = draw(st.permutations(range(len(shape))))
    return lay_out(values, order, draw(st.sampled_from([1, 1, 2, -1])))


@contextlib.contextmanager
def guard_bands():
    """Kernels get buffers full of NaN, and must leave the memory on both sides of them alone."""
    handed_out, real = [], buffers.empty

    def empty(shape, dtype=buffers.FLOAT32):
        storage = np.full(math.prod(shape) * dtype.itemsize + 2 * GUARD, 0xFF, np.uint8)
        handed_out.append(storage)
        return storage[GUARD:-GUARD].view(dtype).reshape(shape)

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(buffers, "SMALLEST", 0))
        for name, module in list(sys.modules.items()):
            if name.startswith("nnlite_kernels.cpu") and getattr(module, "empty", None) is real:
                stack.enter_context(mock.patch.object(module, "empty", empty))
        yield
    for storage in handed_out:
        assert (storage[:GUARD] == 0xFF).all(), "a kernel wrote before its buffer"
        assert (storage[-GUARD:] == 0xFF).all(), "a kernel wrote past its buffer"


@contextlib.contextmanager
def kernels_on(tasks=3, *, forced=True):
    """Run on `tasks` threads, and give the list of kernels launched, complete at the end."""
    launched, threads = [], cpu.get_num_threads()

    def spy(kernel):
        launched.append(kernel.function.__name__)
        return vars(kernel)["launch"]

    def keep(kernel, launch):
        vars(kernel)["launch"] = launch

    cpu.set_num_threads(tasks)
    try:
        with (
            mock.patch.multiple(settings, enabled=True, forced=forced),
            mock.patch.object(Kernel, "launch", property(spy, keep), create=True),
            guard_bands(),
        ):
            yield launched
    finally:
        cpu.set_num_threads(threads)


def kernels_off():
    return mock.patch.object(settings, "enabled", False)


def assert_close(actual, expected, tolerance=1e-5, floor=0.0, spread=True):
    """Within `tolerance` of the norm (or of `floor`), and not finite wherever `expected` is not."""
    assert actual.shape == expected.shape
    finite = np.isfinite(expected)
    assert not np.isfinite(actual[~finite]).any(), "a NaN or an infinity vanished"
    if spread and not finite.all():
        finite &= np.isfinite(actual)  # it may spread further than in the definition
    error = np.linalg.norm(actual[finite] - expected[finite])
    assert error <= tolerance * max(np.linalg.norm(expected[finite]), floor)


def values_and_gradients(function, inputs, dtype, frozen=()):
    """The outputs of `function`, then its gradients for fixed output gradients in odd layouts."""
    tensors = [
        None if x is None else nnlite.from_numpy(x.astype(dtype, copy=False) if is_float(x) else x)
        for x in inputs
    ]
    leaves = [t for i, t in enumerate(tensors) if is_float(inputs[i]) and i not in frozen]
    for leaf in leaves:
        leaf.requires_grad = True
    with np.errstate(all="ignore"):
        outputs = function(*tensors)
        outputs = list(outputs) if isinstance(outputs, tuple | list) else [outputs]
        rng, grads = np.random.default_rng(sum(np.size(x) for x in inputs)), []
        for output in outputs:
            values = np.asarray(rng.standard_normal(output.shape), "f4").astype(dtype)
            order = rng.permutation(output.ndim) if rng.random() < 0.5 else None
            grads.append(nnlite.from_numpy(lay_out(values, order)))
        gradients = nnlite.autograd.grad(outputs, leaves, grads) if leaves else []
    return [np.asarray(tensor) for tensor in (*outputs, *gradients)]


def is_float(array):
    return array is not None and array.dtype.kind == "f"


def compare(
    function, *inputs, tasks=3, forced=True, frozen=(), tolerance=1e-5, floor=0.0, spread=True
):
    """Check `function` of tensors on these arrays, and return the names of the kernels it ran.

    Values and gradients match the definition, repeat bit for bit, and leave the inputs and the
    guard bands alone. Inputs at the positions in `frozen` get no gradient. `floor` is the least
    norm to judge an error by, for results that cancel to almost nothing. With `spread` off, what
    is finite in the definition must be finite here.
    """
    before = [None if x is None else x.tobytes() for x in inputs]
    with kernels_off():
        expected = values_and_gradients(function, inputs, np.float64, frozen)
    with kernels_on(tasks, forced=forced) as launched:
        actual = values_and_gradients(function, inputs, np.float32, frozen)
        again = values_and_gradients(function, inputs, np.float32, frozen)
    assert launched or not forced, "no kernel ran"
    assert before == [None if x is None else x.tobytes() for x in inputs], "an input changed"
    for first, second, truth in zip(actual, again, expected, strict=True):
        assert first.dtype == np.float32
        assert first.tobytes() == second.tobytes(), "two runs differ"
        assert_close(first, truth, tolerance, floor, spread)
    return set(launched)
