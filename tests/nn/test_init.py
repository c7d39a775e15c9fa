import numpy as np
import pytest

import nnlite
from nnlite import nn
from nnlite.nn import init
from tests.nn.twins import assert_same_distribution

CALLS = [
    ("zeros_", {}),
    ("ones_", {}),
    ("constant_", {"val": 0.3}),
    ("uniform_", {}),
    ("uniform_", {"a": -3, "b": 1}),
    ("normal_", {}),
    ("normal_", {"mean": 2, "std": 0.1}),
    ("trunc_normal_", {}),
    ("trunc_normal_", {"std": 0.1, "a": -0.2, "b": 0.2}),
    ("trunc_normal_", {"a": 1.5, "b": 3}),
    ("trunc_normal_", {"mean": 1, "a": -2, "b": -0.5}),
    ("xavier_uniform_", {}),
    ("xavier_normal_", {"gain": 2}),
    ("kaiming_uniform_", {}),
    ("kaiming_uniform_", {"a": 5**0.5}),
    ("kaiming_normal_", {"mode": "fan_out", "nonlinearity": "tanh"}),
    ("orthogonal_", {"gain": 3}),
]
SHAPE = (90, 40, 3, 2)


def test_every_initialiser_is_compared():
    compared_exactly = {"calculate_gain", "dirac_", "eye_", "sparse_"}
    assert {name for name, _ in CALLS} == set(init.__all__) - compared_exactly


@pytest.mark.parametrize(("name", "options"), CALLS)
def test_draws_have_pytorchs_distribution(name, options):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    theirs = getattr(torch.nn.init, name)(torch.empty(SHAPE), **options)
    assert_same_distribution(
        getattr(init, name)(nnlite.empty(SHAPE), **options).numpy(), theirs.numpy()
    )


@pytest.mark.parametrize(("name", "options"), CALLS)
def test_a_parameter_is_filled_in_place_off_the_tape_and_repeatably(name, options):
    weight = nn.Parameter(nnlite.full((4, 3), 77.0))
    memory = weight.numpy()
    assert getattr(init, name)(weight, **options) is weight
    assert weight.is_leaf and weight.requires_grad and (memory != 77).all()
    nnlite.manual_seed(0)
    np.testing.assert_array_equal(getattr(init, name)(nnlite.empty(4, 3), **options), memory)


@pytest.mark.parametrize(("name", "options"), CALLS)
def test_an_empty_tensor_is_left_alone(name, options):
    assert getattr(init, name)(nnlite.empty(0, 3), **options).shape == (0, 3)


def test_a_slice_of_a_parameter_can_be_filled():
    bias = nn.Parameter(nnlite.zeros(4))
    init.ones_(bias[1:3])
    assert bias.tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (4, 2, 3)])
def test_orthogonal_has_orthonormal_rows_or_columns(shape):
    matrix = init.orthogonal_(nnlite.empty(shape), gain=2).flatten(1).numpy()
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), 2, rtol=1e-6)


def test_eye():
    assert init.eye_(nnlite.empty(2, 3)).tolist() == [[1, 0, 0], [0, 1, 0]]


def test_a_far_tail_is_drawn_from_and_not_clipped_to():
    draws = init.trunc_normal_(nnlite.empty(2000, dtype=nnlite.float64), a=10, b=11).numpy()
    assert 10 < draws.min() < draws.max() < 11
    assert draws.mean() == pytest.approx(10.098, abs=0.01)


@pytest.mark.parametrize(
    "call",
    [
        ["linear"],
        ["conv2d"],
        ["sigmoid"],
        ["tanh"],
        ["relu"],
        ["selu"],
        ["leaky_relu"],
        ["leaky_relu", 0.2],
    ],
)
def test_gains_are_pytorchs(call):
    torch = pytest.importorskip("torch")
    assert init.calculate_gain(*call) == pytest.approx(torch.nn.init.calculate_gain(*call))
