"""What every row of the table must pass. Each check takes the row and a device."""

import contextlib
import re
import warnings
import zlib
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest

import nnlite
from nnlite.core.device import is_array
from nnlite.core.nested import leaves as flatten, map_nested
from nnlite.core.value_checks import raise_bad_index
from nnlite.testing import gradcheck
from nnlite_kernels import settings
from tests.ops.rows import DTYPES, Draw, find
from tests.support import DEPTH

#: Kinds of example, as options of `Draw`. An op must take the first three. It may refuse the others
#: with a clear error, but only where PyTorch refuses them too.
PLAIN, TIED, SINGLE = {}, {"ties": True}, {"dtype": nnlite.float32}
EMPTY, SPECIAL = {"empty": True}, {"specials": True, "ties": True}
MIXED = {"dtype": nnlite.float32, "dtypes": DTYPES, "ties": True}
VALID = (PLAIN, TIED, SINGLE)

ERRORS = (TypeError, ValueError, IndexError, RuntimeError, ZeroDivisionError)
TOLERANCES = {2: 2e-2, 4: 5e-5, 8: 1e-10}


def each_example(op, device, count, kinds, check):
    """Run `check(path, call, kind)` on `count` seeded examples of each kind."""
    for seed in range(count * DEPTH * len(kinds)):
        kind = kinds[seed % len(kinds)]
        draw = Draw(np.random.default_rng([zlib.crc32(op.name.encode()), seed]), **kind)
        call = op.draw(draw).map(lambda x: copy_of(x, x.array, device))
        on_tensor = call.args and nnlite.is_tensor(call.args[0])
        path = draw.pick(*[p for p in op.paths if on_tensor or not p.startswith("Tensor.")])
        try:
            with warnings.catch_warnings(action="error", category=RuntimeWarning):
                check(path, call, kind)
        except Exception as error:
            error.add_note(f"Example {seed}: {path}, {call}")
            raise


def copy_of(x, array, device=None, dtype=None):
    return nnlite.tensor(
        array, dtype=dtype, device=device or x.device, requires_grad=x.requires_grad
    )


class Outcome(NamedTuple):
    values: list
    #: For each input that needs one: its gradient, then the same for each higher order.
    gradients: list


def apply(op, path, call):
    nnlite.manual_seed(0)
    results = op.run(find(nnlite, path), *call.args, **call.kwargs)
    raise_bad_index()  # A GPU reports one only when it is read.
    return results


def outcome(library, results, call, order=1):
    """The results and their gradients, as arrays. The library is nnlite or PyTorch."""

    def arrays(items):
        return [x.detach().cpu().numpy().copy() if library.is_tensor(x) else x for x in items]

    rng, results = np.random.default_rng(0), flatten(results)
    leaves = [x for x in flatten(call) if library.is_tensor(x) and x.requires_grad]
    values, gradients = arrays(results), []
    for level in range(order if leaves else 0):
        seeds = [rng.integers(-8, 8, np.shape(y)) / 4 + 0.125 for y in arrays(results)]
        # Of several results, one may go unused, as often happens in a model.
        unused = sum(seed.size for seed in seeds) % (2 * len(seeds)) if len(seeds) > 1 else None
        terms = [
            (y * y.new_tensor(seed)).sum().double()
            for i, (y, seed) in enumerate(zip(results, seeds, strict=True))
            if library.is_tensor(y) and y.requires_grad and i != unused
        ]
        results = [library.zeros_like(x) for x in leaves]
        if terms:
            results = library.autograd.grad(
                terms, leaves, create_graph=level < order - 1, materialize_grads=True
            )
        gradients += arrays(results)
    return Outcome(values, gradients)


def ours(op, path, call, kind, order=1):
    """nnlite's outcome, or None if it refuses an example that it may refuse."""
    try:
        results = apply(op, path, call)
    except ERRORS as error:
        if kind in VALID or not re.match(r"[\w ]+: .*(got|expected)", str(error)):
            raise
        return None
    return outcome(nnlite, results, call, 0 if kind is SPECIAL else order)


@np.errstate(invalid="ignore")
def assert_same(actual, expected, call, same_dtypes=True):
    """Equal up to the rounding of the narrowest float that took part."""
    arrays = [x.array for x in call.tensors()] + actual.values
    floats = [x.itemsize for x in arrays if is_array(x) and x.dtype.kind == "f"]
    tolerance = TOLERANCES[min(floats, default=8)]
    for what, own, theirs in zip(Outcome._fields, actual, expected, strict=True):
        assert len(own) == len(theirs), f"got {len(own)} {what}, expected {len(theirs)}"
        for i, (a, b) in enumerate(zip(own, theirs, strict=True)):
            if not isinstance(b, np.ndarray):
                assert (type(a), a) == (type(b), b)
                continue
            assert a.shape == b.shape, f"{what}[{i}] has shape {a.shape}, expected {b.shape}"
            if same_dtypes:
                assert a.dtype == b.dtype, f"{what}[{i}] has dtype {a.dtype}, expected {b.dtype}"
            a, b = a.astype(np.float64), b.astype(np.float64)
            scale = abs(b[np.isfinite(b)]).max(initial=1) if what == "gradients" else 1
            if not (abs(a - b) <= tolerance).all():  # Most are, and this test is far quicker.
                np.testing.assert_allclose(a, b, tolerance, tolerance * scale, err_msg=what)


def derivatives(op, device="cpu"):
    """First and second derivatives agree with central differences, on kinks too."""

    def check(path, call, kind):
        def function(*leaves):
            given = iter(leaves)
            results = apply(op, path, call.map(lambda x: next(given) if x.requires_grad else x))
            return [y for y in flatten(results) if getattr(y, "dtype", "") == "float64"]

        leaves = [x for x in call.tensors() if x.requires_grad]
        results = function(*leaves)
        # Differences need a finite result. The comparison with PyTorch covers the rest.
        if leaves and results and all(y.isfinite().all() for y in results):
            slopes = outcome(nnlite, results, call).gradients
            order = 1 if any(np.isinf(slope).any() for slope in slopes) else 2
            gradcheck(function, leaves, order=order, max_elements=8)

    each_example(op, device, 2, [PLAIN, TIED], check)


def to_torch(torch, call):
    def convert(x):
        if nnlite.is_tensor(x):
            return torch.tensor(x.detach().cpu().numpy().copy(), requires_grad=x.requires_grad)
        return getattr(torch, x.name) if isinstance(x, np.dtype) else x

    return map_nested(convert, call)


def views(library, results, call):
    """For each result, whether it shares memory with an input."""
    outputs, given = (
        [x.detach().numpy() for x in flatten(part) if library.is_tensor(x)]
        for part in (results, call)
    )
    return [any(np.shares_memory(y, x) for x in given) for y in outputs]


def parity(op, device="cpu"):
    """Values, dtypes and gradients are PyTorch's, and so is the choice of a view or a copy."""
    torch = pytest.importorskip("torch")

    def check(path, call, kind):
        actual, twin = ours(op, path, call, kind), to_torch(torch, call)
        try:
            with warnings.catch_warnings(action="ignore"):
                nnlite.manual_seed(0)
                run, first = (op.oracle, torch) if op.oracle else (op.run, find(torch, path))
                results = run(first, *twin.args, **twin.kwargs)
                expected = outcome(torch, results, twin, 0 if kind is SPECIAL else 1)
        except ERRORS:
            if kind in VALID:
                raise
            return
        assert actual is not None, f"PyTorch takes this: {apply(op, path, call)}"
        assert_same(actual, expected, call)
        if kind is PLAIN and device == "cpu" and not op.oracle:
            assert views(nnlite, apply(op, path, call), call) == views(torch, results, twin)

    each_example(op, device, 4, [*VALID, EMPTY, SPECIAL, MIXED, MIXED, MIXED], check)


@contextlib.contextmanager
def kernels(forced):
    """Every kernel on, however small the work, or every kernel off."""
    with mock.patch.multiple(settings, enabled=forced, forced=forced):
        yield


def kernel(op, device="cpu"):
    """float32 on the kernels, with any strides, agrees with the float64 definition on the CPU."""

    def check(path, call, kind):
        wide = call.map(
            lambda x: copy_of(x, x.array, "cpu", nnlite.float64 if x.is_floating_point() else None)
        )
        with kernels(False):
            expected = ours(op, path, wide, kind, order=2)
        with kernels(True):
            for order in (1, 2) if expected else ():
                actual = ours(op, path, call.map(strided) if order == 1 else call, kind, order)
                gradients = expected.gradients[: len(expected.gradients) * order // 2]
                assert_same(actual, Outcome(expected.values, gradients), call, same_dtypes=False)

    each_example(op, device, 2, [SINGLE, SINGLE | TIED | EMPTY], check)


def strided(x):
    """A copy of x with its axes in reverse order in memory, with gaps, and the first backward."""
    memory = x.xp.full([2 * size for size in x.shape], 1, x.dtype, order="F")
    steps = [slice(None, None, 2 if dim else -2) for dim in range(x.ndim)]
    view = nnlite.as_tensor(memory[(*steps, ...)])
    return view.copy_(x.detach()).requires_grad_(x.requires_grad)


def inputs(op, device="cpu"):
    """Strides make no difference, arrays may stand for tensors, and no input is changed."""

    def check(path, call, kind):
        before = [x.detach().cpu().numpy().copy() for x in call.tensors()]
        expected = ours(op, path, call, kind)
        for x, old in zip(call.tensors(), before, strict=True):
            np.testing.assert_array_equal(x.detach().cpu().numpy(), old, strict=True)
            assert x._version == 0 and x.grad is None
        if expected is None:
            return
        assert_same(ours(op, path, call.map(strided), kind), expected, call)
        for y in filter(nnlite.is_tensor, flatten(apply(op, path, call))):
            for x in call.tensors():
                if x.device == y.device and np.may_share_memory(x.array, y.array):
                    assert y._memory is x._memory, "a view must count edits with its source"
        if kind is not MIXED:
            # The first tensor stays one for a method, and for its device to be known.
            kept = call.tensors()[: path.startswith("Tensor.") or device != "cpu"]
            plain = call.map(lambda x: x if any(x is y for y in kept) else x.cpu().numpy())
            actual = ours(op, path, plain, kind, order=0)
            assert_same(actual, Outcome(expected.values, []), call)

    each_example(op, device, 2, [*VALID, EMPTY, SPECIAL, MIXED], check)


def errors(op, device="cpu"):
    """Bad arguments raise an error that names the op, what it got and what it expected."""

    def assert_refused(path, call, error, text):
        with pytest.raises(error) as caught:
            apply(op, path, call)
        message = str(caught.value)
        function = find(nnlite, path)
        names = {path.rpartition(".")[2], function.__name__}
        assert message.partition(":")[0] in names or "__" in path, message
        assert text in message and re.search("got|expected", message), message

    for refusal in op.refusals:
        call = refusal.call.map(lambda x: x.to(device))
        assert_refused(op.paths[0], call, refusal.error, refusal.text)

    def check(path, call, kind):
        first = call.args[0] if call.args else None
        if op.run is type(op).run and nnlite.is_tensor(first):
            if not path.startswith("Tensor.") and op.name not in TAKE_ANY_DATA:
                assert_refused(path, call._replace(args=("text", *call.args[1:])), TypeError, "str")
            if call.kwargs.get("dim") is not None:
                assert_refused(
                    path, call._replace(kwargs=call.kwargs | {"dim": 9}), IndexError, "9"
                )

    each_example(op, device, 4, [PLAIN], check)


TAKE_ANY_DATA = {"tensor", "as_tensor", "FloatTensor", "LongTensor"}

CHECKS = [derivatives, parity, kernel, inputs, errors]
