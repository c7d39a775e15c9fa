"""`autograd`'s conveniences, and `utils.checkpoint`."""

import tracemalloc

import numpy as np
import pytest

import nnlite
from nnlite import autograd, nn
from nnlite.core.grad_mode import mode
from nnlite.core.nested import leaves
from nnlite.testing import assert_close
from nnlite.utils.checkpoint import checkpoint, checkpoint_sequential


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("name", autograd.functional.__all__)
def test_functional_agrees_with_pytorch(name, create_graph):
    def results(engine):
        rng = np.random.default_rng(0)
        a, b, unused = xs = tuple(
            engine.tensor(rng.normal(size=shape), requires_grad=True) for shape in [(2, 3), 3, ()]
        )

        def function(a, b, unused):
            return (a.sin() @ b**2).sum() if name[0] == "h" or name == "vhp" else (a * b, b.exp())

        v = {"jacobian": [], "hessian": [], "vjp": [(a * 2, b * 3)]}.get(
            name, [(a * 2, -b, unused)]
        )
        with engine.no_grad():
            found = getattr(engine.autograd.functional, name)(function, xs, *v, create_graph)
        found = leaves(found)
        assert any(x.requires_grad for x in found) == create_graph
        if create_graph:
            found += engine.autograd.grad(sum((x**2).sum() for x in found), (a, b))
        return [x.detach().numpy() for x in found]

    assert_close(results(nnlite), results(pytest.importorskip("torch")))


def cube(slope, decorate=lambda backward: backward):
    class Cube(autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x**3

        @staticmethod
        @decorate
        def backward(ctx, g):
            return g * slope(*ctx.saved_tensors)

    return Cube.apply


def test_gradcheck_tells_right_from_wrong():
    x = nnlite.randn(2, 2, dtype=nnlite.float64, requires_grad=True)
    before = x.tolist()
    assert autograd.gradcheck(cube(lambda x: 3 * x**2), (x,), eps=1e-6, atol=1e-4)
    assert autograd.gradgradcheck(cube(lambda x: 3 * x**2), x)
    assert not autograd.gradgradcheck(cube(lambda x: 3 * x.detach() ** 2), x, raise_exception=False)
    with pytest.raises(RuntimeError, match="Jacobian mismatch"):
        autograd.gradcheck(cube(lambda x: 3.1 * x**2), x)
    assert x.tolist() == before and x.grad is None


def test_once_differentiable_refuses_a_second_derivative():
    x = nnlite.tensor(2.0, requires_grad=True)
    y = cube(lambda x: 3 * x**2, autograd.function.once_differentiable)(x)
    (slope,) = autograd.grad(y, x, create_graph=True)
    assert slope == 12
    with pytest.raises(RuntimeError, match="once_differentiable"):
        (slope + x).backward()


def test_a_function_saves_a_sparse_tensor():
    class Propagate(autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(edges := nnlite.tensor([[0.0, 2.0], [0.0, 0.0]]).to_sparse())
            return edges @ x

        @staticmethod
        def backward(ctx, g):
            return ctx.saved_tensors[0].t() @ g

    x = nnlite.ones(2, 1, requires_grad=True)
    assert autograd.grad(Propagate.apply(x).sum(), x)[0].tolist() == [[0], [2]]


@pytest.mark.parametrize("earlier", ["nothing", "elsewhere", "inside", "not through data"])
def test_an_edit_through_data_spoils_only_what_it_overlaps(earlier):
    stages, w = nnlite.ones(2, 4), nnlite.ones(2, requires_grad=True)
    loss = (stages[:, :2] * w).sum()
    if earlier != "nothing":
        target = stages if earlier == "not through data" else stages.data
        target[:, 1 if earlier == "inside" else 2] = 5
    stages.data[:, 3] = 7
    if earlier in ("nothing", "elsewhere"):
        assert autograd.grad(loss, w)[0].tolist() == [2, 2]
    else:
        with pytest.raises(RuntimeError, match="changed in place"):
            loss.backward()


def test_a_variable_is_a_leaf_over_the_same_memory():
    x = nnlite.ones(2, requires_grad=True) * 2
    v = autograd.Variable(x, requires_grad=True)
    v.data[0] = 5
    assert v.is_leaf and v.requires_grad and x[0] == 5 and isinstance(x, autograd.Variable)


def test_anomalies_raise_only_while_asked():
    def backward():
        (nnlite.zeros(1, requires_grad=True).sqrt() * 0).backward()

    with autograd.detect_anomaly():
        with autograd.set_detect_anomaly(False):
            backward()
        with pytest.raises(RuntimeError, match="sqrt returned nan"):
            backward()
    backward()
    assert mode.interceptor is None


@pytest.mark.parametrize("order", [1, 2])
def test_a_checkpoint_changes_no_bit(order):
    block = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.ReLU(inplace=True), nn.Linear(4, 4))
    data = nnlite.randn(5, 4)

    def gradients(call):
        def inner(x, *, gain):
            first, _ = call(block, x).tanh().chunk(2, 1)
            return {"y": first * gain, "n": 3}

        nnlite.manual_seed(1)
        x = block(data)  # The weights are used outside too.
        loss = call(inner, x, gain=x[:, 2:])["y"].sum() + call(block, data).square().sum()
        nnlite.rand(1)
        for _ in range(order - 1):
            found = autograd.grad(loss, block.parameters(), create_graph=True)
            loss = sum(g.square().sum() for g in found)
        once = autograd.grad(loss, block.parameters(), retain_graph=True)
        return once, autograd.grad(loss, block.parameters()), nnlite.rand(1)

    tolerances = {"rtol": 0, "atol": 0} if order == 1 else {}
    assert_close(gradients(checkpoint), gradients(lambda f, *a, **k: f(*a, **k)), **tolerances)


def test_a_checkpoint_saves_memory():
    layers, x = [nnlite.sin] * 64, nnlite.randn(10_000, dtype=nnlite.float64, requires_grad=True)

    def peak(segments):
        tracemalloc.start()
        try:
            checkpoint_sequential(layers, segments, x).sum().backward()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(8) < peak(1) / 3


@pytest.mark.parametrize("edited", [0, 1])
def test_a_checkpoint_refuses_to_run_on_other_values(edited):
    x, weight = nnlite.ones(2), nn.Parameter(nnlite.ones(2))
    y = checkpoint(lambda x: (x + weight).exp(), x)
    (x, weight)[edited].data.add_(1)
    with pytest.raises(RuntimeError, match="changed in place"):
        y.sum().backward()
