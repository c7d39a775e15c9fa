"""The checker catches and names each planted bug, and passes ops that are awkward but right."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nnlite
import nnlite.nn.functional as F
from nnlite import nn
from nnlite.autograd import Function
from nnlite.core.random import default_generator
from nnlite.testing import gradcheck


def op(forward, backward):
    """A `Function` from `forward(*inputs)` and `backward(g, *inputs)`."""

    class Op(Function):
        @staticmethod
        def forward(ctx, *inputs):
            ctx.save_for_backward(*inputs)
            return forward(*inputs)

        @staticmethod
        def backward(ctx, g):
            return backward(g, *ctx.saved_tensors)

    return Op


def randn(*shapes):
    return [nnlite.randn(shape) for shape in shapes]


def failure(*args, **options):
    with pytest.raises(AssertionError) as caught:
        gradcheck(*args, **options)
    return str(caught.value)


def overwriting(g, x):
    grad = nnlite.zeros_like(x)
    grad[[0, 0, 2]] = g
    return grad


BUGS = {
    "sign": (nnlite.cos, lambda g, x: g * x.sin(), [(2, 3)], "a wrong sign"),
    "factor": (nnlite.square, lambda g, x: g * x, [(2, 3)], "constant factor. Backward gives 0.5 "),
    "0.1%": (nnlite.exp, lambda g, x: 1.001 * g * x.exp(), [(2, 3)], "gives 1.001 times"),
    "0.1% of one number": (nnlite.exp, lambda g, x: 0.999 * g * x.exp(), [()], "gives 0.999 times"),
    "transposed gradient": (
        nnlite.matmul,
        lambda g, a, b: (g @ b.T, g.T @ a),
        [(2, 3), (3, 3)],
        "a transposition",
    ),
    "transposed factor": (
        nnlite.matmul,
        lambda g, a, b: (g @ b, a.T @ g),
        [(2, 3), (3, 3)],
        "a transposition",
    ),
    "transposed shape": (nnlite.t, lambda g, x: g, [(2, 3)], "a transposition"),
    "reshape for transpose": (nnlite.t, lambda g, x: g.reshape(2, 3), [(2, 3)], "a transposition"),
    "first slice": (nnlite.add, lambda g, a, b: (g, g[0]), [(4, 3), (3,)], "missed sum"),
    "last slice": (nnlite.add, lambda g, a, b: (g, g[:, -1:]), [(4, 3), (4, 1)], "along axis 1"),
    "mean for sum": (nnlite.add, lambda g, a, b: (g, g.mean(0)), [(4, 3), (3,)], "missed sum"),
    "wrong axis": (nnlite.add, lambda g, a, b: (g, g.sum(1)), [(4, 3), (3,)], "missed sum"),
    "not expanded": (nnlite.sum, lambda g, x: g, [(3,)], "does not expand"),
    "ignored upstream": (nnlite.exp, lambda g, x: x.exp(), [(2, 3)], "ignored upstream gradient"),
    "ignored by a loss": (nnlite.sum, lambda g, x: x * 0 + 1, [(3,)], "ignored upstream gradient"),
    "zeros from softmax": (lambda x: x.softmax(0), lambda g, x: g * 0, [(4,)], "no gradient"),
    "None": (nnlite.mul, lambda g, a, b: (g * b, None), [(3,), (3,)], "no gradient"),
    "swapped": (nnlite.mul, lambda g, a, b: (g * a, g * b), [(3,), (3,)], "belongs to input 1"),
    "branch": (F.leaky_relu, lambda g, x: g * (x > 0), [(20,)], "wrong branch"),
    "repeated index": (lambda x: x[[0, 0, 2]], overwriting, [(3,)], "repeated index"),
    "formula": (nnlite.tanh, lambda g, x: g * (1 - x * x), [(5,)], "wrong formula"),
    "formula on one number": (nnlite.tanh, lambda g, x: g * (1 - x * x), [()], "wrong formula"),
    "straight through": (nnlite.round, lambda g, x: g, [(3,)], "a flat function"),
    "NaN": (nnlite.exp, lambda g, x: g * (x - x) / (x - x), [(2,)], "NaN or infinity"),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught_and_named(bug, seed):
    forward, backward, shapes, cause = BUGS[bug]
    nnlite.manual_seed(seed)
    assert cause in failure(op(forward, backward), randn(*shapes), seed=seed)


def test_the_report_shows_the_worst_element():
    errors = nnlite.tensor([[1, 1.001, 1], [1, 1, 1.5]], dtype=nnlite.float64)
    wrong = op(nnlite.add, lambda g, a, b: (g, g * errors))
    text = failure(wrong, [nnlite.ones(2, 3), nnlite.full((2, 3), 7.0)])
    assert "input 1, of shape (2, 3), is wrong in 2 of 6 elements" in text
    assert "Worst element: [1, 2], where the value is 7" in text


@pytest.mark.parametrize("scale", [1e-12, 1e-6, 1, 1e6, 1e12])
@pytest.mark.parametrize(
    ("forward", "slope"),
    [
        (nnlite.log, lambda x: 1 / x),
        (nnlite.square, lambda x: 2 * x),
        (nnlite.reciprocal, lambda x: -1 / x / x),
        (nnlite.abs, nnlite.sign),
        (lambda x: x * 1e-20, lambda x: 1e-20),
        (lambda x: x + 1000, lambda x: 1),
    ],
)
def test_the_scale_neither_hides_an_error_nor_makes_one(forward, slope, scale):
    x = (nnlite.rand(4) + 0.5) * scale
    assert gradcheck(op(forward, lambda g, x: g * slope(x)), x)
    assert "1.001 times" in failure(op(forward, lambda g, x: 1.001 * g * slope(x)), x)


def test_a_small_gradient_is_not_judged_by_a_large_one_beside_it():
    x = nnlite.tensor([20.0, -20.0])
    wrong = op(nnlite.exp, lambda g, x: g * x.exp() * nnlite.where(x < 0, 1.001, 1.0))
    assert "Worst element: [1]" in failure(wrong, x)


@pytest.mark.parametrize("seed", range(4))
def test_a_backward_that_is_right_for_one_sign_of_upstream_is_caught(seed):
    failure(op(nnlite.exp, lambda g, x: g.abs() * x.exp()), randn(()), seed=seed)


def test_a_mixed_up_needs_input_grad_is_caught():
    class Mul(Function):
        @staticmethod
        def forward(ctx, a, b):
            ctx.save_for_backward(a, b)
            return a * b

        @staticmethod
        def backward(ctx, g):
            a, b = ctx.saved_tensors
            return (g * b, g * a) if ctx.needs_input_grad[0] else (None, None)

    assert "needs_input_grad" in failure(Mul, randn(3, 3))


def test_second_derivatives_are_checked_on_request():
    on_arrays = op(nnlite.exp, lambda g, x: g.detach().array * np.exp(x.detach().array))
    detached = op(lambda x: x**3, lambda g, x: 3 * g * x * x.detach())
    for wrong, cause in [(on_arrays, "leaves the tape"), (detached, "0.5 times")]:
        assert gradcheck(wrong, randn(3))
        text = failure(wrong, randn(3), order=2)
        assert "second derivative" in text and cause in text
    assert gradcheck(op(lambda x: x**3, lambda g, x: 3 * g * x * x), randn(3), order=2)


ZEROS, TIES = np.zeros(4), np.array([1.0, 1, 1, 0, -1, -1])
AWKWARD = {
    "relu at 0": (F.relu, ZEROS),
    "abs at 0": (nnlite.abs, ZEROS),
    "next to a kink": (F.relu, np.array([1e-4, -1e-6, 1e-8, -1e-11, 1e-300])),
    "both halves at 0": (lambda x: (F.relu(x), F.relu(-x)), ZEROS),
    "clamp on its limits": (lambda x: x.clamp(-1, 1), TIES),
    "tied maximum": (nnlite.amax, TIES),
    "tied sort": (nnlite.sort, np.ones(12)),
    "tied median": (lambda x: x.sort().values[1], np.ones(3)),
    "tied windows": (lambda x: F.max_pool2d(F.relu(x), 2, 1), np.zeros((1, 3, 3))),
    "steps": (lambda x: x.floor() * x, TIES),
    "norm at 0": (nnlite.norm, ZEROS),
    "flat at 0": (lambda x: x**3, ZEROS),
    "edge of the domain": (nnlite.sqrt, np.array([0.0, 1.0])),
    "masked logits": (lambda x: x.log_softmax(0), np.array([1, -np.inf, 2])),
    "saturated": (nnlite.sigmoid, np.array([-800.0, -30, 30, 800])),
    "fast wave": (lambda x: (1e4 * x).sin(), TIES / 7),
    "far wave": (nnlite.sin, TIES * 1e7),
    "cancellation": (lambda x: (x + 1e6) - 1e6, TIES / 7),
    "no dependence": (lambda x: x.softmax(0).sum(), TIES),
    "tiny and normalised": (lambda x: x / x.norm(), TIES * 1e-9),
    "empty": (nnlite.exp, np.zeros((0, 3))),
    "several results": (lambda x: {"best": x.max(0), "rest": [x.exp(), x > 0, None]}, TIES),
    "integer inputs": (lambda x, i, n: x[i] ** n, [TIES, np.array([0, 0, 4]), 2]),
    "nested inputs": (nnlite.cat, [[ZEROS, TIES]]),
    "one tensor twice": (nnlite.mul, [nnlite.ones(2)] * 2),
    "expanded": (nnlite.exp, nnlite.ones(1).expand(3)),
    "makes its own tensors": (lambda x: nnlite.ones(2, 6) @ x, TIES.astype(np.float32)),
    "takes a gradient itself": (
        lambda x, w: nnlite.autograd.grad((x * w).sin().sum(), x, create_graph=True),
        [TIES, TIES],
    ),
    "dropout": (lambda x: F.dropout(x).square(), TIES),
    "NumPy's dropout": (lambda x: x * (np.random.rand(6) < 0.5), TIES),
    "its own generator": (lambda x, g: x * nnlite.rand(6, generator=g), [TIES, nnlite.Generator()]),
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", AWKWARD)
def test_an_awkward_op_that_is_right_passes(name, seed):
    assert gradcheck(*AWKWARD[name], order=2, seed=seed) is True


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("forward", "backward", "x", "cause"),
    [
        (nnlite.abs, lambda g, x: -g * x.sign(), ZEROS, "wrong sign"),
        (F.relu, lambda g, x: 1.001 * g * (x > 0), ZEROS, "1.001 times"),
        (F.relu, lambda g, x: g, np.zeros(1), "wrong"),
        (nnlite.amax, lambda g, x: g * (x == x.amin()), np.ones(4), "wrong"),
        (nnlite.sqrt, lambda g, x: g / x.sqrt(), ZEROS, "2 times"),
        (F.relu, lambda g, x: g * ((x > 0) + 5 * (x == 0)), ZEROS, "special point"),
        (nnlite.abs, lambda g, x: g * x / x.abs(), ZEROS, "special point"),
        (nnlite.prod, lambda g, x: g * (x.prod() / x).nan_to_num(), TIES, "special point"),
    ],
)
def test_a_kink_does_not_hide_a_bug(forward, backward, x, cause, seed):
    assert cause in failure(op(forward, backward), x, seed=seed)


def test_pieces_that_meet_smoothly_need_the_true_slope():
    def softplus(x):
        return F.relu(x) + (-x.abs()).exp().log1p()

    assert "special point" in failure(softplus, np.zeros(2))


def test_a_mask_that_backward_draws_again_is_caught():
    failure(op(F.dropout, lambda g, x: F.dropout(g)), randn(20))


class Stateful(nn.Module):
    def __init__(self, activation=nnlite.tanh):
        super().__init__()
        self.first, self.drop, self.last = nn.Linear(3, 4), nn.Dropout(), nn.Linear(4, 2)
        self.activation = activation
        self.register_buffer("scale", nnlite.ones(4))
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        self.scale.mul_(2)
        return self.last(self.drop(self.activation(self.first(x)) * self.scale * self.calls))


def test_a_module_is_checked_and_left_as_it_was():
    model, x = Stateful(), nnlite.randn(2, 3, requires_grad=True)
    model.first.weight.grad = nnlite.ones(4, 3)
    before = {name: value.clone() for name, value in model.state_dict().items()}
    random_state, numpy_state = default_generator.get_state(), np.random.get_state()[1:3]
    with nnlite.no_grad():
        assert gradcheck(model, x, order=2)
        assert gradcheck(model.forward, x)
        assert gradcheck(lambda net, x: net(x).square(), [model, x])
    for name, value in model.state_dict().items():
        assert value.dtype == nnlite.float32 and value.equal(before[name])
    assert model.first.weight.grad.equal(nnlite.ones(4, 3))
    assert model.last.weight.grad is None and x.grad is None and model.calls == 0
    assert default_generator.get_state() == random_state
    np.testing.assert_equal(np.random.get_state()[1:3], numpy_state)
    assert nnlite.get_default_dtype() == nnlite.float32


def test_a_wrong_parameter_gradient_is_named_unless_the_parameter_is_frozen():
    model, x = Stateful(op(nnlite.sin, lambda g, x: -g * x.cos()).apply).eval(), randn((2, 3))
    assert "parameter first.weight" in failure(model, x, wrt=[])
    assert nnlite.get_default_dtype() == nnlite.float32
    model.first.requires_grad_(False)
    assert gradcheck(model, x, wrt=[])


def test_wrt_holds_the_other_inputs_constant():
    assert gradcheck(op(nnlite.mul, lambda g, a, b: (g * b, None)), randn(3, 3), wrt=[0])


def test_a_large_tensor_is_sampled():
    calls = []
    assert gradcheck(lambda x: calls.append(0) or 2 * x, randn(5000), max_elements=10)
    assert len(calls) < 40
    forgets_the_end = op(lambda x: 2 * x, lambda g, x: 2 * g * (nnlite.arange(5000) < 4999))
    assert "[4999]" in failure(forgets_the_end, randn(5000), max_elements=10)


def test_the_copies_keep_odd_strides():
    seen = set()
    for x in np.ones((2, 3), np.float32).T, np.ones(6)[::2], np.ones(3)[::-1]:
        gradcheck(lambda x: seen.add(x.is_contiguous()) or x, x)
    assert seen == {False}


def test_functions_that_cannot_be_checked_are_refused():
    rng = np.random.default_rng(0)
    assert "different results" in failure(lambda x: x * rng.random(), randn(2))
    assert "backward changed" in failure(op(nnlite.exp, lambda g, x: g * x.exp_()), randn(2))
    assert "forward changed input 0" in failure(
        op(lambda x: x.mul_(2), lambda g, x: 2 * g), randn(2)
    )
    assert "raised ZeroDivisionError" in failure(op(nnlite.exp, lambda g, x: 1 / 0), randn(2))
    for error, text, fn, inputs, options in [
        (TypeError, "got float32", lambda x: x.float(), randn(2), {}),
        (TypeError, "closes over a module", lambda x: nnlite.ones(2).float() @ x, randn(2), {}),
        (TypeError, "no float tensor", nnlite.argmax, randn(2), {}),
        (ValueError, "nothing to check", nnlite.exp, nnlite.arange(3), {}),
        (ValueError, "no finite result", nnlite.log, -nnlite.ones(2), {}),
        (ValueError, "order=3", nnlite.exp, randn(2), {"order": 3}),
        (ValueError, "wrt=", nnlite.exp, randn(2), {"wrt": [1]}),
        (ValueError, "wrt=", nnlite.exp, randn(2), {"wrt": 0}),
        (TypeError, "the class ReLU", nn.ReLU, randn(2), {}),
    ]:
        with pytest.raises(error, match=text):
            gradcheck(fn, inputs, **options)


def test_a_function_that_ignores_its_copies_does_not_pass():
    model, x = nn.Linear(2, 2).double(), nnlite.ones(2).double()
    for ignored in model.weight, model:
        with pytest.raises(ValueError, match="reads an original"):
            gradcheck(lambda _: model(x), ignored)


def test_threads_that_check_at_once_take_turns():
    def slow(x):
        time.sleep(1e-4)
        return F.dropout(x * nnlite.rand(2))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(gradcheck, [slow] * 4, randn(2, 2, 2, 2)))
    assert nnlite.get_default_dtype() == nnlite.float32


def test_another_thread_keeps_its_dtype_and_its_draws():
    drawn = []

    def fn(x):
        drawn.append(pool.submit(nnlite.rand, 1).result())
        return F.dropout(x * nnlite.rand(2))

    x = randn(2)[0]
    nnlite.manual_seed(5)
    with ThreadPoolExecutor(1) as pool:
        assert gradcheck(fn, x)
    nnlite.manual_seed(5)
    assert len(drawn) > 2
    assert all(y.dtype == nnlite.float32 and y.equal(nnlite.rand(1)) for y in drawn)


def test_only_property_checks_need_hypothesis():
    program = """
import sys
sys.modules["hypothesis"] = None
import nnlite
assert "nnlite.testing" not in sys.modules
from nnlite.testing import check_function, gradcheck
assert gradcheck(nnlite.exp, nnlite.ones(2))
try:
    check_function(nnlite.exp)
except ImportError as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "pip install hypothesis" in done.stdout, done.stderr
