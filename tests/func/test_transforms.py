"""Randomness, users' own ops, kernels, and what must raise."""

import subprocess
import sys

import numpy as np
import pytest

import nnlite
import nnlite.nn.functional as F
from nnlite import nn
from nnlite.autograd import Function
from nnlite.core.interception import Interceptor
from nnlite.core.op import Op
from nnlite.func import functional_call, grad, hessian, jacfwd, jacrev, jvp, vjp, vmap
from nnlite.testing import gradcheck
from nnlite.utils.checkpoint import checkpoint


@pytest.fixture
def x():
    return nnlite.randn(3, 4, dtype=nnlite.float64)


DRAWS = [
    lambda x: F.dropout(x),
    lambda x: F.dropout(nnlite.ones(64)),
    lambda x: nnlite.randn_like(x),
    lambda x: nnlite.rand(size=(64,)),
    lambda x: nnlite.randint(9, (64,)),
    lambda x: nnlite.randperm(64),
    lambda x: nnlite.bernoulli(x / 2),
    lambda x: nnlite.multinomial(x, 30),
    lambda x: nnlite.normal(x, 1.0),
    lambda x: x.clone().uniform_(),
    lambda x: nnlite.empty(64).exponential_(),
    lambda x: F.scaled_dot_product_attention(*[x.view(1, 32, 2)] * 3, dropout_p=0.5),
]


@pytest.mark.parametrize("chunk_size", [None, 2])
@pytest.mark.parametrize("draw", DRAWS)
def test_randomness(draw, chunk_size):
    ones = nnlite.ones(4, 64)
    with pytest.raises(RuntimeError, match="randomness='error'"):
        vmap(draw)(ones)
    for randomness, distinct in [("same", 1), ("different", 4)]:
        drawn = vmap(draw, randomness=randomness, chunk_size=chunk_size)(ones)
        assert len({str(row.tolist()) for row in drawn}) == distinct


@pytest.mark.parametrize("randomness", ["same", "different"])
def test_derivatives_see_the_mask_of_the_forward_pass(randomness):
    def twice(x):
        return (y := F.dropout(x)), y

    ones = nnlite.ones(3, 32)
    for jacobian in jacrev(twice, has_aux=True), jacfwd(twice, has_aux=True, randomness="same"):
        slopes, y = vmap(jacobian, randomness=randomness)(ones)
        assert slopes.equal(y.diag_embed())


class Exp(Function):
    @staticmethod
    def forward(ctx, x, scale):
        y = nnlite.tensor(np.exp(x.numpy() * scale))
        ctx.save_for_backward(y)
        ctx.scale = scale
        return y

    @staticmethod
    def backward(ctx, g):
        return g * ctx.saved_tensors[0] * ctx.scale, None


class ExpWithJvp(Exp):
    @staticmethod
    def jvp(ctx, t, _):
        return t * ctx.saved_tensors[0] * ctx.scale


class ExpInNumpy(Exp):
    @staticmethod
    def backward(ctx, g):
        return g.numpy() * ctx.saved_tensors[0].numpy() * ctx.scale, None


@pytest.mark.parametrize("function", [Exp, ExpWithJvp])
@pytest.mark.parametrize("inner", [jacrev, jacfwd, vmap])
@pytest.mark.parametrize("outer", [jacrev, jacfwd, vmap])
def test_a_function_under_two_transforms(function, inner, outer, x):
    actual = outer(inner(lambda x: function.apply(x * x, 0.5) * x))(x[:2, :2])
    assert actual.allclose(outer(inner(lambda x: (x * x / 2).exp() * x))(x[:2, :2]))


def test_a_backward_in_numpy_is_batched_but_has_no_forward_mode(x):
    def f(x):
        return ExpInNumpy.apply(x, 2.0)

    assert vmap(jacrev(f))(x).allclose((2 * (2 * x).exp()).diag_embed())
    assert jacrev(f)(x[0]).allclose((2 * (2 * x[0]).exp()).diag())
    with pytest.raises(NotImplementedError, match="ExpInNumpy"):
        jvp(f, (x,), (x,))


def test_a_functions_closure_cannot_pass_for_the_first_sample(x):
    def f(row):
        class Scale(Function):
            forward = staticmethod(lambda ctx, y: y * row)

        return Scale.apply(nnlite.ones(4))

    with pytest.raises(RuntimeError, match="closure of a Function"):
        vmap(f)(x)


def test_checkpoints(x):
    def f(x):
        return (x.sin() * x).softmax(-1).square().sum()

    def saving(x):
        return checkpoint(f, x)

    assert vmap(grad(saving))(x).allclose(vmap(grad(f))(x))
    assert hessian(saving)(x[0]).allclose(hessian(f)(x[0]))


def test_gradcheck_checks_both_transforms(x):
    class WrongJvp(Exp):
        jvp = staticmethod(lambda ctx, t, _: 1.001 * t * ctx.saved_tensors[0] * ctx.scale)

    reverse = Op("reverse", lambda x: x[::-1].copy(), lambda g: reverse(g))  # Not elementwise.
    both = {"forward_mode": True, "vmap": True}
    assert gradcheck(ExpWithJvp, [x, 0.5], **both) and gradcheck(nn.Linear(4, 2), [x], **both)
    assert gradcheck(WrongJvp, [x, 0.5]) and gradcheck(reverse, [x])
    with pytest.raises(AssertionError, match="forward mode is wrong"):
        gradcheck(WrongJvp, [x, 0.5], forward_mode=True)
    with pytest.raises(AssertionError, match="vmap is wrong"):
        gradcheck(reverse, [x], vmap=True)


def test_layers_run_once_and_whole():
    class Names(Interceptor):
        def intercept(self, op, inputs, options):
            names.append(op.name)
            return op(*inputs, **options)

    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 3))
    names, data = [], (nnlite.randn(5, 1, 1, 6, 6), nnlite.randint(3, (5, 1)))
    with Names():
        vmap(lambda x, y: F.cross_entropy(model(x), y))(*data)
    layers = ["conv2d", "max_pool2d", "linear", "cross_entropy"]
    assert [name for name in names if name in [*layers, "windows", "matmul"]] == layers


def test_edits_of_an_input_reach_the_caller(x):
    expected = x * 4
    vmap(lambda row: row.mul_(2), in_dims=1)(x)
    _, tangent = jvp(lambda x: x.mul_(2), (x,), (nnlite.ones_like(x),))
    assert x.equal(expected) and (tangent == 2).all()


@pytest.mark.parametrize("needed", [False, True])
def test_grad_refuses_an_edit_of_its_input_before_it_is_made(x, needed):
    given = x.requires_grad_(needed) * 1
    with pytest.raises(RuntimeError, match="leaf"):
        grad(lambda x: x[0].mul_(2).sum())(given)
    assert given.equal(x)


def test_an_ops_derivative_in_numpy_has_no_forward_mode(x):
    double = Op("double", lambda x: 2 * x, lambda g: nnlite.tensor(2 * np.asarray(g)), kind="copy")
    with pytest.raises(NotImplementedError, match="double"):
        jvp(double, (x,), (x,))


def test_a_draw_in_place_erases_the_tangent(x):
    def f(x):
        y = x * 1
        y[0].normal_()
        return y

    assert jvp(f, (x,), (nnlite.ones_like(x),))[1].sum(1).tolist() == [0, 4, 4]


def test_a_sample_cannot_outlive_vmap(x):
    kept = []
    vmap(lambda row: kept.append(row * 2) or row)(x)
    with pytest.raises(RuntimeError, match="left the function"):
        kept[0] + 1


@pytest.mark.parametrize(
    ("error", "text", "call"),
    [
        (RuntimeError, "needs its value", lambda x: vmap(lambda r: r * r[0].item())(x)),
        (RuntimeError, "needs its value", lambda x: vmap(lambda r: r if r[0] > 0 else -r)(x)),
        (RuntimeError, "needs its value", lambda x: vmap(lambda r: r.detach().numpy())(x)),
        (RuntimeError, "needs its value", lambda x: vmap(lambda r: nnlite.tensor([r[0]]))(x)),
        (RuntimeError, "shape depends", lambda x: vmap(lambda r: r[r > 0])(x)),
        (RuntimeError, "all samples share", lambda x: vmap(x[0].clone().add_)(x)),
        (
            RuntimeError,
            "running statistics",
            lambda x: vmap(nn.BatchNorm1d(1).double())(x[..., None]),
        ),
        (
            RuntimeError,
            "backward",
            lambda x: vmap(lambda r: r.sum().backward())(x.requires_grad_()),
        ),
        (RuntimeError, "leaf", lambda x: vmap(lambda r: r.add_(1))(x.requires_grad_())),
        (
            IndexError,
            "index 7",
            lambda x: vmap(lambda r, i: r[i])(x, nnlite.tensor([[0], [7], [1]])),
        ),
        (IndexError, "7", lambda x: vmap(lambda r, i: r[i])(x, nnlite.tensor([0, 7, 1]))),
        (IndexError, "label 4", lambda x: vmap(F.cross_entropy)(x, nnlite.tensor([0, 1, 4]))),
        (ValueError, "sizes", lambda x: vmap(nnlite.add)(x, x.T)),
        (ValueError, "in_dims", lambda x: vmap(nnlite.add, (0,))(x, x)),
        (ValueError, "out_dims=None", lambda x: vmap(nnlite.sin, out_dims=None)(x)),
        (TypeError, "float", lambda x: vmap(nnlite.add)(x, 1.0)),
        (ValueError, "no axes", lambda x: grad(nnlite.sin)(x)),
        (TypeError, "int64", lambda x: grad(nnlite.sum)(x.long())),
        (ValueError, "argnums", lambda x: grad(nnlite.sum, 1)(x)),
        (TypeError, "has_aux", lambda x: grad(nnlite.sum, has_aux=True)(x)),
        (ValueError, "cotangents", lambda x: vjp(nnlite.sin, x)[1](x[0])),
        (ValueError, "tangents", lambda x: jvp(nnlite.sin, (x,), (x[0],))),
        (RuntimeError, "strict", lambda x: jvp(lambda _: x, (x,), (x,), strict=True)),
        (RuntimeError, "missing", lambda x: functional_call(nn.Linear(4, 1), {}, x, strict=True)),
    ],
)
def test_refusals(error, text, call, x):
    with pytest.raises(error, match=text):
        call(x)
    assert nnlite.core.grad_mode.mode.interceptor is None and nnlite.is_grad_enabled()


def test_a_batched_number_indexes(x):
    picks = nnlite.tensor([3, 0, 1])
    assert vmap(lambda row, i: row[i])(x, picks).equal(x[range(3), picks])
    assert vmap(lambda i: x[1:, i])(picks).equal(x[1:, picks].T)


def test_a_pytorch_program_finds_vmap(tmp_path):
    program = tmp_path / "program.py"
    program.write_text("import torch\nassert torch.vmap is torch.func.vmap\n")
    subprocess.run([sys.executable, "-m", "nnlite", "run", program], check=True)


def test_it_loads_on_first_use():
    code = "import sys, nnlite; assert 'nnlite.func' not in sys.modules; nnlite.vmap"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_batch_cannot_be_assigned_to_an_outside_tensors_data():
    outside = nnlite.zeros(2)

    def assign(x):
        outside.data = x
        return x

    with pytest.raises(RuntimeError, match="vmap"):
        nnlite.vmap(assign)(nnlite.ones(3, 2))
