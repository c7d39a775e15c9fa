"""Compare an op on its kernel, in float32, with its definition in float64."""

import contextlib
import copy
import functools
import math
import sys
from pathlib import Path
from unittest import mock

import numpy as np
from hypothesis import strategies as st

import nnlite
import nnlite.data
from nnlite_kernels import cpu, settings
from nnlite_kernels.cpu.runtime import Kernel, buffers

GUARD = 256
#: The contract: an error over the sum of its own terms' magnitudes.
TOLERANCE = 1e-4
#: Among a million ReLUs or maxima, rounding decides a few, and each moves a gradient a little.
NEAR_TIES = 1e-2
task_counts = st.sampled_from([1, 3, 16])


def lay_out(values, order=None, step=1):
    """A copy with its axes in memory in this `order`, and NaN in the gaps and all around."""
    order = list(range(values.ndim) if order is None else order)
    shape = [values.shape[axis] for axis in order]
    filler = np.nan if values.dtype.kind == "f" else -(2**40)
    storage = np.full(math.prod(shape) * abs(step) + 2 * GUARD, filler, values.dtype)
    laid = storage[GUARD:-GUARD][::step].reshape(shape).transpose(np.argsort(order))
    laid[...] = values
    return laid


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


@functools.cache
def packaged_images():
    """The packaged pictures, from 0 to 1, and their labels."""
    folder = Path(nnlite.data.__file__).with_name("fashion_mnist_sample")
    images, labels = (
        np.asarray(nnlite.data.read_idx(next(folder.glob(f"train-{kind}*"))))
        for kind in ("images", "labels")
    )
    return np.float32(images / 255), np.int64(labels)


def _pictures(rng, shape):
    rows, cols = (1, 1, *shape)[-2:]
    cut = packaged_images()[0][:, np.arange(rows)[:, None] % 28, np.arange(cols) % 28]
    return cut[rng.integers(len(cut), size=shape[:-2])].reshape(shape)


def _places(shape):
    """One value for all channels, which are the second axis."""
    return (*shape[:1], *(1,) * len(shape[1:2]), *shape[2:])


def _spoiled(value):
    def make(rng, shape):
        values = rng.standard_normal(shape)
        values.flat[rng.integers(values.size)] = value
        return values

    return make


#: Values as real data has them, and as noise does not. Each is made from a generator and a shape.
TEXTURES = {
    "noise": lambda r, s: r.standard_normal(s),
    "rectified": lambda r, s: np.maximum(r.standard_normal(s), 0),
    "one sign": lambda r, s: r.random(s),
    "constant": lambda r, s: np.full(s, r.random() + 0.1),
    "mostly zeros": lambda r, s: r.random(s) * (r.random(s) < 0.05),
    "background": lambda r, s: r.standard_normal(s) * (r.random(_places(s)) < 0.3),
    "mask": lambda r, s: np.broadcast_to(r.random(_places(s)) < 0.3, s),
    "faint background": lambda r, s: r.random(s) * np.where(r.random(_places(s)) < 0.1, 1, 1e-3),
    "wide range": lambda r, s: r.standard_normal(s) * np.exp(3 * r.standard_normal(s)),
    "uneven places": lambda r, s: r.random(s) * np.exp(3 * r.standard_normal(_places(s))),
    "tiny": lambda r, s: 1e-14 * r.standard_normal(s),
    "outlier": _spoiled(1e6),
    "pictures": _pictures,
}
SPOILED = {"NaN": _spoiled(np.nan), "infinity": _spoiled(np.inf)}
textures = st.sampled_from(list(TEXTURES))
any_textures = st.sampled_from([*TEXTURES, *SPOILED])


def textured(texture, shape, seed=0):
    """Fixed float32 values of one of the `TEXTURES`, or `SPOILED` ones."""
    make = (TEXTURES | SPOILED)[texture]
    return np.array(make(np.random.default_rng([seed, *shape]), tuple(shape)), "f4")


@st.composite
def like_real_data(draw, *inputs, kinds=any_textures):
    """These arrays, in their own layouts, filled with drawn textures."""
    for x in filter(is_float, inputs):
        x[...] = textured(draw(kinds), x.shape, draw(st.integers(0, 99)))
    return inputs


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
        if sys._getframe(2).f_code is not Kernel._first_launch.__code__:  # Loading is no launch.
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


def assert_same_non_finite(actual, expected):
    """NaNs and infinities are where the definition has them, and nowhere else."""
    assert actual.shape == expected.shape
    finite = np.isfinite(expected)
    assert not np.isfinite(actual[~finite]).any(), "a NaN or an infinity vanished"
    assert np.isfinite(actual[finite]).all(), "a NaN or an infinity spread"
    return finite


def assert_close(actual, expected, tolerance=1e-5, floor=0.0):
    """Within `tolerance` of the norm (or of `floor`), and finite just where `expected` is."""
    finite = assert_same_non_finite(actual, expected)
    error = np.linalg.norm(actual[finite] - expected[finite])
    assert error <= tolerance * max(np.linalg.norm(expected[finite]), floor)


def assert_within_terms(actual, expected, terms, tolerance=TOLERANCE):
    """Each element is within `tolerance` of `terms`, the sum of its own terms' magnitudes."""
    finite = assert_same_non_finite(actual, expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    error, allowed = abs(actual[finite] - expected[finite]), tolerance * terms[finite]
    allowed += np.finfo("f4").tiny * (allowed > 0)  # below which float32 has fewer digits
    assert (error <= allowed).all(), f"{(error > allowed).sum()} are off beside their own terms"


def values_and_gradients(function, inputs, dtype, frozen=(), slopes="noise", change=lambda x: x):
    """The outputs of `function`, then its gradients for fixed output gradients in odd layouts.

    Those have the texture `slopes`. `change` is applied to them, and to the inputs.
    """
    inputs = [change(x) if is_float(x) else x for x in inputs]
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
            values = np.asarray(change(textured(slopes, output.shape, len(grads))), dtype)
            order = rng.permutation(output.ndim) if rng.random() < 0.5 else None
            grads.append(nnlite.from_numpy(lay_out(values, order)))
        gradients = nnlite.autograd.grad(outputs, leaves, grads) if leaves else []
    return [np.asarray(tensor) for tensor in (*outputs, *gradients)]


def is_float(array):
    return array is not None and array.dtype.kind == "f"


def sums_of_terms(function, inputs, frozen=(), slopes="noise"):
    """For a function that only multiplies and adds: each result's sum of its terms' magnitudes."""
    with kernels_off():
        return values_and_gradients(function, inputs, np.float64, frozen, slopes, abs)


def _run(function, inputs, tasks, forced, frozen, slopes="noise"):
    """Pairs of a result on the kernels and by the definition, and the names of the kernels."""
    before = [None if x is None else x.tobytes() for x in inputs]
    with kernels_off():
        expected = values_and_gradients(function, inputs, np.float64, frozen, slopes)
    with kernels_on(tasks, forced=forced) as launched:
        actual = values_and_gradients(function, inputs, np.float32, frozen, slopes)
        again = values_and_gradients(function, inputs, np.float32, frozen, slopes)
    assert launched or not forced, "no kernel ran"
    assert before == [None if x is None else x.tobytes() for x in inputs], "an input changed"
    for first, second in zip(actual, again, strict=True):
        assert first.dtype == np.float32
        assert first.tobytes() == second.tobytes(), "two runs differ"
    return zip(actual, expected, strict=True), set(launched)


def compare(function, *inputs, tasks=3, forced=True, frozen=(), tolerance=1e-5, floor=0.0):
    """Check `function` of tensors on these arrays, and return the names of the kernels it ran.

    Values and gradients match the definition, repeat bit for bit, and leave the inputs and the
    guard bands alone. Inputs at the positions in `frozen` get no gradient. `floor` is the least
    norm to judge an error by, for results that cancel to almost nothing.
    """
    results, launched = _run(function, inputs, tasks, forced, frozen)
    for actual, expected in results:
        assert_close(actual, expected, tolerance, floor)
    return launched


def compare_terms(
    function, *inputs, tasks=3, frozen=(), slopes="noise", tolerance=TOLERANCE, terms=None
):
    """`compare` for sums of products, which holds each element to its own terms.

    A function that does more than multiply and add must be given its `terms`.
    """
    results, launched = _run(function, inputs, tasks, True, frozen, slopes)
    terms = terms or sums_of_terms(function, inputs, frozen, slopes)
    for (actual, expected), each in zip(results, terms, strict=True):
        assert_within_terms(actual, expected, each, tolerance)
    return launched


@st.composite
def real_cases(draw, cases):
    """`compare_terms` for a drawn function and its arrays, with all textures drawn too."""
    function, *inputs = draw(cases)
    options = {"tasks": draw(task_counts), "slopes": draw(any_textures)}
    return functools.partial(compare_terms, function, *draw(like_real_data(*inputs)), **options)


def assert_first_step_matches_float64(model, batch, loss, tolerance=1e-4):
    """Each gradient of `loss(model, batch)` on the kernels is the float64 definition's.

    A gradient that is 0 but for rounding, as a bias's before a norm is, is judged by the largest.
    """

    def gradients(model, dtype):
        nnlite.manual_seed(0)
        arrays = [np.asarray(x) for x in batch]
        result = loss(
            model, tuple(nnlite.tensor(x.astype(dtype) if is_float(x) else x) for x in arrays)
        )
        getattr(result, "loss", result).mean().backward()
        return {name: p.grad.numpy() for name, p in model.named_parameters() if p.requires_grad}

    with kernels_off():
        expected = gradients(copy.deepcopy(model).double(), np.float64)
    with kernels_on() as launched:
        actual = gradients(model, np.float32)
    assert launched
    largest = max(map(np.linalg.norm, expected.values()))
    for name, truth in expected.items():
        size = np.linalg.norm(truth) if np.linalg.norm(truth) > 1e-9 * largest else largest / 100
        assert np.linalg.norm(actual[name] - truth) <= tolerance * size, name
