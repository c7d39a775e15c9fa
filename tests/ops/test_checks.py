"""The table's checks can fail: each catches a faulty op of its own kind."""

import numpy as np
import pytest

import nnlite
from nnlite.core import op
from nnlite.ops.operands import floating
from nnlite_kernels import settings
from tests.ops import checks
from tests.ops.rows import Op, call


def exp_with(value=np.exp, derivative=lambda g, x: g * x.exp(), read=floating):
    def slope(g, x):
        found = derivative(g, nnlite.as_tensor(x))
        return found if nnlite.is_tensor(g) else found.array

    faulty = op.Op("exp", lambda x: value(x), slope)

    def exp(x):
        return faulty(read("exp", x))

    return exp


def run(check, exp, monkeypatch):
    monkeypatch.setattr(nnlite, "exp", exp)
    check(Op("nnlite.exp", lambda d: call(d.tensor(d.shape(1)))))


@pytest.mark.parametrize("check", checks.CHECKS)
def test_the_op_without_a_fault_passes(check, monkeypatch):
    run(check, exp_with(), monkeypatch)


@pytest.mark.parametrize(
    ("check", "exp"),
    [
        (checks.derivatives, exp_with(derivative=lambda g, x: 1.001 * g * x.exp())),
        (checks.derivatives, exp_with(derivative=lambda g, x: g * x.detach().exp())),
        (checks.parity, exp_with(derivative=lambda g, x: 1.000001 * g * x.exp())),
        (checks.parity, exp_with(lambda a: np.exp(a.astype(np.float64)))),
        (checks.parity, exp_with(lambda a: np.exp(np.nan_to_num(a)))),
        (checks.parity, exp_with(lambda a: np.exp(a) if a.size else a.ravel())),
        (checks.kernel, exp_with(lambda a: np.exp(a) * (1.001 if settings.forced else 1))),
        (checks.inputs, exp_with(lambda a: np.exp(a, out=a))),
        (checks.inputs, exp_with(lambda a: np.exp(a.ravel("K")).reshape(a.shape))),
        (checks.errors, exp_with(read=lambda op, x: floating("log", x))),
    ],
    ids=lambda value: value.__name__,
)
def test_a_fault_is_caught(check, exp, monkeypatch):
    with pytest.raises(AssertionError):
        run(check, exp, monkeypatch)
