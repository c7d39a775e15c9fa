"""Random programs whose values are used many times, against differences and against PyTorch."""

import pytest
from hypothesis import given, strategies as st

import nnlite
from nnlite.testing import gradcheck, strategies
from tests.ops import checks
from tests.ops.rows import call
from tests.support import examples


def square(x):
    return x.expand(3, 3)


#: Each takes the library and two values that broadcast to (3, 3), and gives another such value.
STEPS = {
    "add": lambda lib, a, b: a + b,
    "sub": lambda lib, a, b: a - b / 2,
    "mul": lambda lib, a, b: a * b.tanh(),
    "div": lambda lib, a, b: a / (1 + b * b),
    "same": lambda lib, a, b: a,
    "sin": lambda lib, a, b: a.sin(),
    "relu": lambda lib, a, b: a.relu(),
    "maximum": lambda lib, a, b: lib.maximum(a, b),
    "where": lambda lib, a, b: lib.where(lib.eye(3) > 0, a, b),
    "sum": lambda lib, a, b: a.mean(),
    "rows": lambda lib, a, b: square(a).logsumexp(1, keepdim=True),
    "transpose": lambda lib, a, b: square(a).T,
    "matmul": lambda lib, a, b: square(a) @ square(b).sigmoid(),
    "linear": lambda lib, a, b: lib.nn.functional.linear(square(a), square(b).cos(), square(a)[0]),
    "softmax": lambda lib, a, b: square(a).softmax(0),
    "index": lambda lib, a, b: square(a)[[2, 0, 2]],
    "cat and split": lambda lib, a, b: lib.cat([square(a), square(b)]).split([1, 3, 2])[1],
    "unbind": lambda lib, a, b: lib.stack(square(a).unbind()[::-1], 1),
    "loss": lambda lib, a, b: lib.nn.functional.mse_loss(square(a).tanh(), square(b).sin()),
    "conv2d": lambda lib, a, b: lib.nn.functional.conv2d(
        square(a)[None], square(b).tanh()[None, None] / 3, padding=1
    )[0],
}

#: A step names its operands by how far back they were computed.
programs = st.lists(
    st.tuples(st.sampled_from(list(STEPS)), st.integers(1, 4), st.integers(1, 9)),
    min_size=4,
    max_size=14,
)


def inputs(**options):
    return strategies.broadcastable_tensors(3, (3, 3), requires_grad=True, **options)


def run(library, program, leaves):
    values = list(leaves)
    for name, *distances in program:
        values.append(STEPS[name](library, *(values[-n % len(values)] for n in distances)))
    return values[-3:]


@examples(25)
@given(programs, inputs(ties=True))
def test_derivatives_agree_with_differences(program, leaves):
    # Where terms cancel to an exact 0, their rounding is all that is left.
    assert gradcheck(
        lambda *xs: run(nnlite, program, xs), leaves, order=2, atol=1e-10, max_elements=3
    )


@examples(60)
@given(programs, inputs())
def test_three_orders_of_derivatives_agree_with_pytorch(program, leaves):
    torch = pytest.importorskip("torch")
    own = call(*leaves)
    actual, expected = (
        checks.outcome(library, run(library, program, given.args), given, order=3)
        for library, given in [(nnlite, own), (torch, checks.to_torch(torch, own))]
    )
    checks.assert_same(actual, expected, own)


@examples(25)
@given(programs, inputs())
def test_backward_fills_in_what_grad_returns(program, leaves):
    loss = sum(y.sin().sum() for y in run(nnlite, program, leaves))
    expected = nnlite.autograd.grad(loss, leaves, retain_graph=True, allow_unused=True)
    loss.backward(retain_graph=True)
    loss.backward()
    for leaf, grad in zip(leaves, expected, strict=True):
        assert leaf.grad is None if grad is None else leaf.grad.allclose(2 * grad, 1e-12, 1e-12)
