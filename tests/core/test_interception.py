"""Batching, casting and replaying, each in miniature: an interceptor is all that they take."""

import threading

import numpy as np
import pytest

import nnlite
from nnlite.autograd import grad
from nnlite.core.interception import Interceptor
from nnlite.core.op import Op
from nnlite.ops.fusion import fused


@fused("scaled_exp")
def scaled_exp(x, *, factor):
    return (x * factor).exp()


def model(x, w):
    return (scaled_exp(x @ w, factor=0.1) + 1).sum(1).reshape(-1, 1).tanh()


class Batch(Interceptor):
    """The program sees one sample, and each of its tensors stands for a batch of them."""

    def __init__(self):
        self.batches = {}

    def sample_of(self, batch):
        self.batches[sample := batch[0].detach()] = batch
        return sample

    def intercept(self, op, inputs, options):
        if op.kind == "fused":
            return self.look_inside(op, inputs, options)
        if op.kind == "reduction":
            options = options | {"dims": tuple(dim + 1 for dim in options["dims"])}
        elif op.kind == "view":
            options = {"shape": (-1, *options["shape"])}
        return self.sample_of(op(*[self.batches.get(x, x) for x in inputs], **options))


class HalfProducts(Interceptor):
    def intercept(self, op, inputs, options):
        if op.kind == "product":
            inputs = [x.to(nnlite.float16) for x in inputs]
        return op(*inputs, **options)


class Replay(Interceptor):
    """Notes the primitives, those of the backward pass too, and runs them again on arrays."""

    def __init__(self):
        self.steps = []

    def intercept(self, op, inputs, options):
        if op.kind == "fused" or op.name == "backward":
            return self.look_inside(op, inputs, options)
        result = op(*inputs, **options)
        self.steps.append((op, [getattr(x, "array", x) for x in inputs], options, result.array))
        return result

    def __call__(self, old, new, result):
        values = {id(old.array): new}
        for op, inputs, options, array in self.steps:
            values[id(array)] = op.value(*[values.get(id(x), x) for x in inputs], **options)
        return values[id(result.array)]


@pytest.fixture
def w():
    return nnlite.randn(3, 4, requires_grad=True)


def test_a_batching_rule_for_each_kind(w):
    batch, batching = nnlite.randn(5, 2, 3), Batch()
    x = batching.sample_of(batch)
    with batching:
        y = model(x, w)
    actual, expected = batching.batches[y], nnlite.stack([model(x, w) for x in batch])
    assert y.shape == (2, 1) and actual.allclose(expected)
    assert grad(actual.sum(), w)[0].allclose(grad(expected.sum(), w)[0], atol=1e-6)


def test_casting_one_kind(w):
    x = nnlite.randn(2, 3)
    with HalfProducts():
        y = model(x, w)
    (slope,) = grad(y.sum(), w)
    assert (y.dtype, slope.dtype) == (nnlite.float16, nnlite.float32)
    assert y.float().allclose(model(x, w), 1e-2)


def test_replaying_both_passes(w):
    x, other = nnlite.randn(2, 2, 3) * 9
    with Replay() as replay:
        (slope,) = grad(model(x, w).log().sum(), w)
    expected = grad(model(other, w).log().sum(), w)[0]
    np.testing.assert_allclose(replay(x, other.array, slope), expected, 1e-4)


def test_interceptors_nest_and_keep_to_their_thread(w):
    x = nnlite.randn(2, 3)
    with Replay() as outer, HalfProducts():
        x @ w
        thread = threading.Thread(target=x.exp)
        thread.start()
        thread.join()
    assert [step[0].name for step in outer.steps] == ["cast", "cast", "matmul"]


def test_a_users_op_does_not_get_the_kernel_of_one_with_its_name():
    @fused
    def relu(x):
        return 2 * x

    assert relu(-nnlite.ones(100, 100)).unique().tolist() == [-2]


def test_an_op_of_ones_own_has_derivatives_of_any_order():
    cube = Op("cube", lambda x: x * x * x, lambda g, x: 3 * g * x * x)
    x = nnlite.tensor(2.0, requires_grad=True)
    (slope,) = grad(cube(x), x, create_graph=True)
    assert (cube(2), slope.item(), grad(slope, x)[0].item()) == (8, 12, 12)


def test_a_fused_ops_edited_result_leaves_its_gradient_right():
    x = nnlite.zeros(1, requires_grad=True)
    y = scaled_exp(x, factor=2)
    y[...] += 1
    assert grad(y, x)[0].item() == 2


@pytest.mark.parametrize("needed", [False, True])
def test_a_definition_may_not_read_a_weight_behind_the_tapes_back(w, needed):
    with pytest.raises(RuntimeError, match="positional argument"):
        scaled_exp(nnlite.ones(4, requires_grad=needed), factor=w).sum().backward()
