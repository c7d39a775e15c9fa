"""The table's checks of forward mode and of `vmap`."""

import numpy as np
import pytest

import nnlite
from nnlite.core.nested import leaves
from nnlite.func import jvp, vjp, vmap
from tests.ops.checks import ERRORS, PLAIN, TIED, apply, each_example

SHAPE, VALUE = "shape depends on each sample", "Python needs its value"
#: The rows that `vmap` refuses some calls of, by the reason that its error gives.
NOT_BATCHED = {
    # With a batched mask, or without `dim`.
    SHAPE: """argwhere nonzero nnlite.where unique unique_consecutive masked_select __getitem__
    nanmedian""",
    # The value is the result, or sets its shape, or decides which ops run.
    VALUE: """allclose equal __contains__ one_hot bincount repeat_interleave histc histogram
    masked_scatter embedding_bag quantile nanquantile linalg.cholesky_ex linalg.lstsq""",
}


def assert_close(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    a, b = (x.detach().cpu().numpy().astype(np.float64) for x in (actual, expected))
    tolerance = 1e-8 if actual.dtype == nnlite.float64 else 1e-4
    scale = abs(b[np.isfinite(b)]).max(initial=1)
    if not (abs(a - b) <= tolerance * scale).all():
        np.testing.assert_allclose(a, b, tolerance, tolerance * scale)


def function_of(op, path, call, chosen):
    """The row as a function of the chosen tensors, which returns a list of tensors."""

    def function(*given):
        new = dict(zip(map(id, chosen), given, strict=True))
        return leaves(apply(op, path, call.map(lambda x: new.get(id(x), x))), nnlite.Tensor)

    return function


def floats(tensors):
    return [y for y in tensors if y.is_floating_point()]


def noise(rng, tensors):
    return [x.new_tensor(rng.uniform(-1, 1, x.shape)) for x in tensors]


def forward_mode(op, device="cpu"):
    """⟨u, J·t⟩ by forward mode is ⟨Jᵀ·u, t⟩ by the backward pass, which `derivatives` checks."""

    def check(path, call, kind):
        rng, xs = np.random.default_rng(0), [x for x in call.tensors() if x.requires_grad]
        function = function_of(op, path, call, xs)
        if not xs or not (expected := floats(function(*xs))):
            return
        ts, us = noise(rng, xs), noise(rng, expected)
        ys, moved = jvp(lambda *given: floats(function(*given)), tuple(xs), tuple(ts))
        for y, twin in zip(ys, expected, strict=True):
            assert_close(y, twin)
        total = sum((y * u).sum().double() for y, u in zip(expected, us, strict=True))
        grads = [nnlite.zeros_like(x) for x in xs]
        if total.requires_grad:
            grads = nnlite.autograd.grad(total, xs, materialize_grads=True)
        forward = sum((t * u).sum().item() for t, u in zip(moved, us, strict=True))
        reverse = sum((t * g).sum().item() for t, g in zip(ts, grads, strict=True))
        is_wide = all(y.dtype == nnlite.float64 for y in [*xs, *ys])
        if np.isfinite(reverse):
            assert forward == pytest.approx(reverse, *[1e-8 if is_wide else 1e-2] * 2)

    each_example(op, device, 1, [PLAIN, TIED], check)


def variant(x, rng):
    """Another sample: floats a little smaller, and integers in another order."""
    values = x.detach().cpu().numpy()
    if x.is_floating_point():
        return x.new_tensor(values * rng.uniform(0.9, 1))
    return x.new_tensor(np.flip(values).copy())


def batching(op, device="cpu"):
    """Values and each sample's gradients are a loop's, with all inputs batched, and with some."""
    reasons = [reason for reason, names in NOT_BATCHED.items() if op.name in names.split()]
    rng = np.random.default_rng(0)

    def check(path, call, kind):
        tensors = list(dict.fromkeys(call.tensors()))
        if not tensors:
            return
        batched = [x for x in tensors if kind is PLAIN or rng.random() < 0.5] or tensors[-1:]
        wrt = [x for x in tensors if x.requires_grad]
        plain = function_of(op, path, call, tensors)

        def function(*given):
            """The results, and the gradients of the batched inputs and of the shared ones."""
            own = dict(zip(batched, given, strict=True))

            def differentiated(*variables):
                new = own | dict(zip(wrt, variables, strict=True))
                ys = plain(*[new.get(x, x) for x in tensors])
                return [*floats(ys), nnlite.zeros(())], ys

            if not wrt:
                return differentiated()[1]
            ys, pull, results = vjp(differentiated, *[own.get(x, x) for x in wrt], has_aux=True)
            return [*results, *pull(noise(np.random.default_rng(1), ys))]

        first = [x.detach() for x in batched]
        with nnlite.no_grad():
            second, expected = [variant(x, rng) for x in first], [function(*first)]
            try:
                expected.append(function(*second))
            except ERRORS:  # Not every op takes its integers in another order.
                second = [variant(x, rng) if x.is_floating_point() else x for x in first]
                expected.append(function(*second))
            batches = [nnlite.stack([a, b, a]) for a, b in zip(first, second, strict=True)]
            try:
                actual = vmap(function, randomness="same")(*batches)
            except RuntimeError as error:
                if not any(reason in str(error) for reason in reasons):
                    raise
                return
        for y, a, b in zip(actual, *expected, strict=True):
            assert_close(y, nnlite.stack([a, b, a]))

    each_example(op, device, 1, [PLAIN, TIED], check)


TRANSFORMS = [forward_mode, batching]
