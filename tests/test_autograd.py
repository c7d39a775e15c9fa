import gc
import weakref

import numpy as np
import pytest

import nnlite
from nnlite.autograd import Function, grad


class Exp(Function):
    @staticmethod
    def forward(ctx, x):
        y = x.exp()
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, g):
        return g * ctx.saved_tensors[0]


def test_a_saved_result_has_second_derivatives():
    x = nnlite.tensor(1.0, requires_grad=True)
    (slope,) = grad(Exp.apply(2 * x), x, create_graph=True)
    assert grad(slope, x)[0].item() == pytest.approx(4 * np.exp(2))


def test_a_saved_result_makes_no_cycle():
    gc.disable()
    try:
        node = weakref.ref(Exp.apply(nnlite.ones(1, requires_grad=True)).grad_fn)
        assert node() is None
    finally:
        gc.enable()


def test_an_overwritten_saved_result_is_an_error():
    y = Exp.apply(nnlite.ones(1, requires_grad=True))
    y.data.zero_()
    with pytest.raises(RuntimeError, match=r"Exp needs a tensor.*changed in place"):
        y.backward()


def test_arrays_options_and_several_results():
    class Scale(Function):
        @staticmethod
        def forward(ctx, x, factor):
            ctx.factor, rank = factor, x.argsort().float()
            ctx.mark_non_differentiable(rank)
            assert ctx.needs_input_grad == (True, False)
            return x.numpy() * factor, x, rank

        @staticmethod
        def backward(ctx, scaled, same, rank):
            assert same.tolist() == rank.tolist() == [0, 0]
            return scaled.numpy() * np.float64(ctx.factor), None

    x = nnlite.ones(2, requires_grad=True)
    scaled, same, rank = Scale.apply(x, 3)
    scaled.sum().backward()
    assert x.is_leaf and same.requires_grad and not rank.requires_grad
    assert x.grad.tolist() == [3, 3] and x.grad.dtype == nnlite.float32


def test_setup_context():
    class Square(Function):
        forward = staticmethod(lambda x: x * x)
        setup_context = staticmethod(lambda ctx, inputs, output: ctx.save_for_backward(*inputs))
        backward = staticmethod(lambda ctx, g: 2 * g * ctx.saved_tensors[0])

    x = nnlite.tensor(3.0, requires_grad=True)
    assert grad(Square.apply(x), x)[0].item() == 6


def test_a_backward_that_edits_its_gradient_spoils_no_other():
    class Reverse(Function):
        forward = staticmethod(lambda ctx, x: x)
        backward = staticmethod(lambda ctx, g: g.mul_(-1))

    a, b = nnlite.ones(2, requires_grad=True), nnlite.ones(2, requires_grad=True)
    (a * 1 + Reverse.apply(b)).backward(nnlite.ones(2))
    assert (a.grad.tolist(), b.grad.tolist()) == ([1, 1], [-1, -1])


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda ctx, g: (g, g), r"Broken.backward: returned 2 gradients, expected 1"),
        (lambda ctx, g: g.T, r"Broken: got a gradient of shape \(3, 2\) for an input of shape"),
        (lambda ctx, g: g[0], r"Broken: got a gradient of shape \(3,\)"),
        (lambda ctx, g: "g", r"Broken.backward: got str"),
    ],
)
def test_a_wrong_backward_is_named(backward, message):
    methods = {"forward": staticmethod(lambda ctx, x: x), "backward": staticmethod(backward)}
    y = type("Broken", (Function,), methods).apply(nnlite.ones(2, 3, requires_grad=True))
    with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
        y.sum().backward()
