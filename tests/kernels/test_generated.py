"""Elementwise kernels that are made from an op's own formulas."""

import math

import numpy as np
import pytest
import scipy.special
from hypothesis import given, strategies as st

import nnlite
from nnlite.core.apply import apply
from nnlite.core.op import Op
from nnlite_kernels import expressions
from nnlite_kernels.cpu.elementwise import Loop, generator
from tests.kernels.harness import arrays, compare, kernels_on, lay_out, normal, task_counts
from tests.support import examples

EDGES = [0, 1e-45, 1e-39, 1e-20, 0.5, 1, 2, 10, 88.7, 89.4, 103, 8191, 1e6, 3e38, np.inf, np.nan]
UNARY = "exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
REFERENCES = {name: getattr(np, name) for name in UNARY.split()} | {
    "exp2": np.exp2,
    "erf": scipy.special.erf,
    "erfc": scipy.special.erfc,
    "sigmoid": scipy.special.expit,
}
OF_TWO = {"pow", "remainder", "floor_divide", "fmod", "atan2", "copysign", "hypot"}


def run_step(name, *inputs):
    def formula(*x):
        return [x[0].call(name, *x)]

    return Loop(*expressions.trace(formula, [x.dtype for x in inputs]))(*inputs)[0]


def assert_rounded(actual, exact, tolerance, floor=3e-45):
    expected = exact.astype(np.float32)
    np.testing.assert_array_less(
        np.where(actual == expected, 0, np.nan_to_num(abs(actual - exact), posinf=np.inf)),
        np.nan_to_num(tolerance * abs(exact)) + floor,
    )
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(expected))
    known = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[known]), np.signbit(expected[known]))


def test_every_function_is_tested():
    assert REFERENCES.keys() | OF_TWO == expressions.FUNCTIONS


@pytest.mark.parametrize("name", REFERENCES)
@np.errstate(all="ignore")
def test_a_function_keeps_its_digits_and_signs_everywhere(name):
    near_one, turns = 1 + np.arange(-50, 50) * 2.0**-23, np.arange(5000) * math.pi / 2
    x = np.concatenate([EDGES, np.geomspace(1e-44, 1e38, 5000), near_one, turns, np.r_[:110:0.01]])
    x = np.float32(np.concatenate([x, -x]))
    exact = REFERENCES[name](np.float64(x))
    # The rounding of x² is magnified in erfc's tail. Two functions stop at the least normal floats.
    tolerance = 6e-7 + (6e-8 * x.clip(0, 11) ** 2 if name == "erfc" else 0)
    floor = 3e-38 if name in ("erfc", "sigmoid") else 3e-45
    assert_rounded(run_step(name, x), exact, tolerance, floor)


@pytest.mark.parametrize("name", sorted(OF_TWO))
@np.errstate(all="ignore")
def test_a_function_of_two_keeps_its_digits_and_signs(name):
    values = np.concatenate([EDGES, np.arange(1, 20), np.arange(1, 30) / 10, abs(normal(40))])
    b = np.float32(np.concatenate([values, -values]))
    for a in b[:, None], b[:, None] * 0 + 7.3:
        exact = getattr(np, name)(np.float64(a), np.float64(b))
        assert_rounded(run_step(name, a, b), exact, 4e-7)
        assert_rounded(run_step(name, b, a), getattr(np, name)(np.float64(b), np.float64(a)), 4e-7)


def test_logarithms_of_whole_powers_are_whole():
    for name, base, most in ("log2", 2.0, 100), ("log10", 10.0, 11):
        assert run_step(name, np.float32(base ** np.arange(most))).tolist() == list(range(most))


SWELL = Op(
    "swell",
    lambda a, b, mask, *, rate: np.where(mask, a * b, rate * a**3 - b),
    lambda g, a, b, mask, rate: g * np.where(mask, b, 3 * rate * a**2),
    lambda g, a, mask: g * np.where(mask, a, -1),
    None,
)


@st.composite
def broadcasting(draw):
    shape = draw(st.lists(st.sampled_from([1, 2, 3, 5, 17, 70]), max_size=4))
    shape = shape if math.prod(shape) < 30_000 else shape[:2]

    def operand():
        own = [size if draw(st.integers(0, 3)) else 1 for size in shape]
        return draw(arrays(own[draw(st.sampled_from([0, 0, 0, 1, 4])) :], zeros=0.1))

    mask = np.asarray(operand() > 0)
    return operand(), operand(), mask[::-1] if mask.ndim and draw(st.booleans()) else mask


@examples(60)
@given(broadcasting(), task_counts, st.sampled_from([(), (0,), (1,)]))
def test_a_new_op_needs_no_kernel_of_its_own(inputs, tasks, frozen):
    def swell(*x):
        return apply(SWELL, *x, rate=0.3)

    assert "walk" in compare(swell, *inputs, tasks=tasks, frozen=frozen, floor=1)


@examples(40)
@given(broadcasting(), task_counts)
def test_arithmetic_and_comparisons_give_numpys_bits(inputs, tasks):
    a, b, _ = inputs
    with kernels_on(tasks) as launched:
        x, y = nnlite.from_numpy(a), nnlite.from_numpy(b)
        found = [x < y, x.lerp(y, 0.25), x * -0.0, x * 0.0, x**2]
    assert len(launched) == len(found)
    for actual, expected in zip(
        found, [a < b, a + (b - a) * 0.25, a * -0.0, a * 0.0, a * a], strict=True
    ):
        assert actual.numpy().tobytes() == np.asarray(expected).tobytes()


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1), (3, 2, 1, 0), (1, 0, 2, 3)])
def test_a_result_keeps_the_layout_of_its_input(order):
    x = lay_out(normal(2, 5, 3, 4), order)
    with kernels_on():
        y = nnlite.from_numpy(normal(5, 1, 1)) * nnlite.from_numpy(x)
    assert y.numpy().strides == x.strides


def test_new_numbers_need_no_new_code():
    x = nnlite.from_numpy(normal(9))
    with kernels_on():
        nnlite.nn.functional.leaky_relu(x * 0.3, 0.7) ** 0.3
        count = generator.compiled.cache_info().currsize
        for rate in 0.1, 0.2, 1.7:
            y = x * rate
            nnlite.nn.functional.leaky_relu(y, rate) ** rate
            np.testing.assert_array_equal(y.numpy(), x.numpy() * rate)
    assert generator.compiled.cache_info().currsize == count


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: x if x.sum() > 0 else -x,
        lambda x: x / len(x),
        lambda x: x * np.arange(9, dtype=x.dtype),
        lambda x: x.astype(np.float64) + 1,
        lambda x: np.where(x > 0, 1, 2),
        lambda x: np.cbrt(x),
    ],
)
def test_a_formula_that_cannot_be_traced_stays_in_numpy(formula):
    with kernels_on() as launched:
        y = apply(Op("odd", formula), nnlite.from_numpy(normal(9)))
    assert not launched
    np.testing.assert_array_equal(y.numpy(), formula(normal(9)), strict=True)


def test_small_operands_that_broadcast_to_many_elements_get_a_kernel():
    with kernels_on(forced=False) as launched:
        nnlite.ones(100) * nnlite.ones(1, 100)
        assert not launched
        nnlite.ones(200, 1) * nnlite.ones(200)
    assert launched


@pytest.mark.parametrize("forced", [False, True])
def test_summing_gradients_in_place_changes_nothing_that_can_be_seen(forced):
    x, given = nnlite.ones(40, requires_grad=True), nnlite.ones(40)
    with kernels_on(forced=forced):
        h = x * 2
        (skip := h + h * 3).retain_grad()
        (skip + h + skip * 5).backward(given)
    assert [set(y.tolist()) for y in (given, skip.grad, x.grad)] == [{1}, {6}, {50}]


@pytest.mark.parametrize("name", ["tanh", "sigmoid", "gelu", "silu", "softplus"])
def test_a_recorded_derivative_is_one_node_and_has_derivatives_of_its_own(name):
    function, nodes = getattr(nnlite.nn.functional, name), []

    def second_slope(x):
        y = function(x)
        for _ in range(2):
            (y,) = nnlite.autograd.grad(y, x, x * 0.5, create_graph=True)
            nodes.append(y.grad_fn.op.name)
        return y

    compare(second_slope, normal(5, 37), tolerance=2e-5)
    assert nodes[2] == f"{name}_backward" != nodes[0]
