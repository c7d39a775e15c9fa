"""Where kernels cannot run, nnlite says so once and gives the definitions' results."""

import sys

import numpy as np
import pytest

import nnlite
import nnlite.nn.functional as F
from nnlite import nn
from nnlite_kernels import cpu, settings
from nnlite_kernels.cpu import products
from nnlite_kernels.cpu.elementwise import Loop
from nnlite_kernels.cpu.runtime import Floats, Kernel, checks, kernel, launcher
from tests.kernels.harness import kernels_off, normal
from tests.kernels.test_library_life import finish, start

SLOWLY = "nnlite runs without its kernels, and so more slowly: "
PROGRAM = """
import nnlite
x = nnlite.ones(300, 300, requires_grad=True)
(x @ x).relu().sum().backward()
print(x.grad.unique().tolist())
"""
DENY_EXECUTABLE_MEMORY = """
import ctypes
if ctypes.CDLL(None).prctl(65, 1, 0, 0, 0):  # PR_SET_MDWE, since Linux 6.3
    raise SystemExit(print("cannot be denied"))
"""


@pytest.mark.parametrize(
    ("before", "reason"),
    [
        ("sys.modules['numba'] = sys.modules['llvmlite'] = None", "Numba is not installed"),
        ("os.environ['NUMBA_DISABLE_JIT'] = '1'", "NUMBA_DISABLE_JIT is set"),
        ("import numba.core.codegen as c; del c.JITCodeLibrary", "does not work here (ImportError"),
        pytest.param(
            DENY_EXECUTABLE_MEMORY,
            "this system denies executable memory",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="needs prctl"),
        ),
    ],
    ids=["missing", "disabled", "changed", "denied"],
)
def test_a_program_still_runs(before, reason, tmp_path):
    output = finish(start("-c", f"import os, sys\n{before}{PROGRAM}", NNLITE_CACHE_DIR=tmp_path))
    if output == "cannot be denied\n":
        pytest.skip("this system cannot deny executable memory")
    note, result = output.splitlines()
    assert note.startswith(SLOWLY) and reason in note and result == "[600.0]"


@pytest.fixture
def untried(monkeypatch):
    """The runtime as a new process has it."""
    monkeypatch.setattr(settings, "tried", False)
    monkeypatch.setattr(settings, "enabled", True)
    monkeypatch.setattr(launcher, "_problem", "")
    monkeypatch.setattr(Loop, "_address", property(lambda _: 0, lambda *_: None), raising=False)
    unlinked = property(lambda self: self._first_launch, lambda *_: None)
    monkeypatch.setattr(Kernel, "launch", unlinked, raising=False)


def leaf(*shape, grad=False):
    x = nnlite.tensor(normal(*shape), requires_grad=True)
    x.grad = x.detach().clone() if grad else None
    return x


def gradient(function, *shape):
    y = function(x := leaf(*shape))
    y.backward(nnlite.from_numpy(normal(*y.shape)))
    return x.grad


def two_gradients():
    x, grad = leaf(200, 200), leaf(200, 200).detach()
    return nnlite.autograd.grad([x.view(-1), x.view(-1)], x, [grad.view(-1)] * 2)[0]


def edited(edit):
    edit([x := leaf(100, 100, grad=True)])
    return np.stack([x.detach(), x.grad])


def replayed():
    step = nnlite.capture(lambda x: x * x + 1)
    return [step(nnlite.arange(5.0)) for _ in range(4)][-1]


FIRST_WORK = {
    "op": lambda: gradient(lambda x: x.softmax(1), 100, 100),
    "formula": lambda: gradient(nnlite.exp, 200, 200),
    "backward of a view": lambda: gradient(lambda x: x.view(200, 200).t(), 40_000),
    "backward of a lookup": lambda: gradient(lambda x: F.embedding(np.arange(200), x), 200, 200),
    "backward after BLAS": lambda: gradient(
        lambda b: F.linear(leaf(99, 200), leaf(99, 200), b), 99
    ),
    "two gradients": two_gradients,
    "bfloat16": lambda: F.linear(*[leaf(99, 99).detach().bfloat16()] * 2).float(),
    "uniform": lambda: nnlite.rand(300, 300),
    "normal": lambda: nnlite.randn(300, 300),
    "update": lambda: edited(lambda params: nnlite.optim.Adam(params).step()),
    "clip": lambda: edited(lambda params: nn.utils.clip_grad_value_(params, 0.5)),
    "capture": replayed,
}


@pytest.mark.parametrize("name", FIRST_WORK)
def test_whatever_would_launch_first(name, untried, monkeypatch, caplog):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    monkeypatch.setattr(products, "PLATFORM_BLAS", "BLAS" in name)
    actual = FIRST_WORK[name]()
    assert caplog.messages == [SLOWLY + "NUMBA_DISABLE_JIT is set"]
    nnlite.manual_seed(0)
    with kernels_off():
        np.testing.assert_array_equal(actual, FIRST_WORK[name]())


def test_a_kernel_that_does_not_compile_is_blamed_unless_numba_is_newer(monkeypatch, caplog):
    @kernel
    def wrong(task: int, n_tasks: int, x: Floats) -> None:
        x.no_such_thing()

    assert not cpu.problem()
    monkeypatch.setattr(settings, "enabled", True)
    monkeypatch.setattr(launcher, "_problem", "")
    monkeypatch.setattr(checks, "TESTED_NUMBA", (99, 0))
    with pytest.raises(Exception, match="no_such_thing"):
        wrong.linked()
    assert settings.enabled
    monkeypatch.setattr(checks, "TESTED_NUMBA", (0, 1))
    monkeypatch.setitem(cpu.OPS, "softmax", lambda x, **_: wrong.launch(1, x))
    assert nnlite.ones(2).softmax(0).tolist() == [0.5, 0.5]
    assert not settings.enabled and "Numba does not work here" in caplog.text


@pytest.mark.parametrize("field", ["DATA", "RANK", "DTYPE", "FLAGS", "KIND", "ITEMSIZE", "SHAPE"])
def test_a_field_of_numpys_that_moved_is_noticed(field, monkeypatch):
    from nnlite_kernels.cpu.runtime.compiler import entry

    checks.check_array_layout()
    monkeypatch.setattr(entry, field, getattr(entry, field) + 8)
    with pytest.raises(RuntimeError, match="lays its arrays out in a new way"):
        checks.check_array_layout()


def test_arguments_that_arrive_changed_are_noticed():
    launch = Kernel(checks.echo).linked()
    with pytest.raises(RuntimeError, match="wrong results"):
        checks.check_echo(lambda n, m, items, *rest: launch(n, m, items[::-1], *rest))
