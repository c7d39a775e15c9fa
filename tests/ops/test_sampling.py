"""Random ops: each row gives a call, and the distribution that its elements must follow."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
import pytest

import nnlite
import nnlite.nn.functional as F
from nnlite import ones, tensor, zeros
from nnlite.core.random import default_generator
from tests.ops import checks
from tests.ops.rows import Op, call, refuses
from tests.support import DEPTH

N = 20_000
WEIGHTS = tensor([1.0, 0, 3, 4])


@dataclasses.dataclass(repr=False)
class Distribution(Op):
    cdf: Callable = None


def row(name, arguments, cdf, refusals=()):
    return Distribution(name, lambda d: arguments.map(nnlite.clone), refusals, cdf=cdf)


def uniform(low, high):
    return lambda x: np.clip((x - low) / (high - low), 0, 1)


def normal(mean, std):
    return np.vectorize(lambda x: (1 + math.erf((x - mean) / std / math.sqrt(2))) / 2)


def discrete(weights, first=0):
    totals = np.cumsum([0, *weights]) / sum(weights)
    return lambda x: totals[np.clip(np.floor(x) - first + 1, 0, len(weights)).astype(int)]


DISTRIBUTIONS = [
    row("rand", call(N), uniform(0, 1), [refuses(TypeError, "int64", 2, dtype=nnlite.long)]),
    row("rand", call((2, N), dtype=nnlite.float16), uniform(0, 1)),
    row("randn", call(2, N), normal(0, 1), [refuses(ValueError, "-1", -1)]),
    row("rand_like", call(zeros(N).double()), uniform(0, 1)),
    row("randn_like", call(zeros(N, 2)), normal(0, 1), [refuses(TypeError, "int64", tensor(1))]),
    row("randint", call(3, (N,)), discrete([1] * 3), [refuses(ValueError, "low=2", 2, 2, (1,))]),
    row("randint", call(-2, 3, size=(N,)), discrete([1] * 5, -2)),
    row("randperm", call(N), discrete([1] * N), [refuses(ValueError, "-1", -1)]),
    row("normal", call(3, 2, (N,)), normal(3, 2), [refuses(ValueError, "std=-1", 0, -1, (1,))]),
    row("normal", call(-ones(N, 1), ones(2) / 2), normal(-1, 0.5)),
    row("bernoulli", call(ones(N) / 5), discrete([4, 1]), [refuses(ValueError, "1]", 2 * ones(1))]),
    row("multinomial", call(WEIGHTS, N, True), discrete(WEIGHTS.tolist())),
    row(
        "multinomial",
        call(WEIGHTS.repeat(N, 1), 1),
        discrete(WEIGHTS.tolist()),
        [refuses(ValueError, "at least 4", WEIGHTS, 4), refuses(ValueError, ">= 0", -WEIGHTS, 1)],
    ),
    row("uniform_", call(zeros(N), -1, 3), uniform(-1, 3), [refuses(ValueError, "2", ones(1), 2)]),
    row("normal_", call(zeros(N), 1, 3), normal(1, 3), [refuses(ValueError, "-1", ones(1), 0, -1)]),
    row("bernoulli_", call(zeros(N), 0.7), discrete([3, 7])),
    row("bernoulli_", call(zeros(2, N), ones(N) / 4), discrete([3, 1])),
    row(
        "exponential_",
        call(zeros(N), 2),
        lambda x: 1 - np.exp(-2 * x),
        [refuses(ValueError, "0", ones(1), 0)],
    ),
    row("log_normal_", call(zeros(N), 1, 0.5), lambda x: normal(1, 0.5)(np.log(x))),
    row("cauchy_", call(zeros(N), 1, 2), lambda x: np.arctan((x - 1) / 2) / math.pi + 0.5),
    row(
        "geometric_",
        call(zeros(N), 0.25),
        lambda x: 1 - 0.75 ** np.floor(x),
        [refuses(ValueError, "p=1", ones(1), 1)],
    ),
    row(
        "random_",
        call(zeros(N).long(), 3),
        discrete([1] * 3),
        [refuses(ValueError, "0", ones(1), 0)],
    ),
    row("random_", call(zeros(N), -1, 2), discrete([1] * 3, -1)),
    row("random_", call(zeros(N, dtype=nnlite.uint8)), discrete([1] * 256)),
    row("randint_like", call(zeros(N), 2, 5), discrete([1] * 3, 2)),
    row(
        "poisson",
        call(2 * ones(N)),
        discrete([2**k / math.factorial(k) for k in range(20)]),
        [refuses(ValueError, "negative", -ones(1))],
    ),
]
each_row = pytest.mark.parametrize("op", DISTRIBUTIONS, ids=repr)


def sample(op, **options):
    args, kwargs = op.draw(None)
    return checks.find(nnlite, op.paths[-1])(*args, **kwargs, **options)


def assert_follows(x, cdf):
    """Kolmogorov and Smirnov's test. By chance it fails less than once in a million times."""
    values = np.sort(x.double().numpy().ravel())
    points = np.concatenate([values[::20], values[::20] - 1e-6])
    observed = np.searchsorted(values, points, side="right") / values.size
    assert abs(observed - cdf(points)).max() < 2.7 / math.sqrt(values.size)


def assert_unrelated(a, b):
    correlation = np.corrcoef(a.double().numpy().ravel(), b.double().numpy().ravel())[0, 1]
    assert abs(correlation) < 5 / math.sqrt(a.numel())


@each_row
def test_draws_follow_the_distribution_and_are_independent(op):
    for _ in range(DEPTH):
        first, second = sample(op).flatten(), sample(op).flatten()
        assert_follows(first, op.cdf)
        assert_unrelated(first, second)
        assert_unrelated(first[1:], first[:-1])


@each_row
def test_a_seed_repeats_the_draws_and_a_generator_keeps_to_itself(op):
    nnlite.manual_seed(5)
    first, state = sample(op), default_generator.get_state()
    assert sample(op, generator=nnlite.Generator().manual_seed(5)).equal(first)
    assert not sample(op, generator=nnlite.Generator().manual_seed(6)).equal(first)
    assert default_generator.get_state() == state


@each_row
def test_shape_and_dtype_are_pytorchs(op):
    torch = pytest.importorskip("torch")
    args, kwargs = checks.to_torch(torch, op.draw(None))
    theirs, own = checks.find(torch, op.paths[-1])(*args, **kwargs).numpy(), sample(op)
    assert (own.shape, own.dtype) == (theirs.shape, theirs.dtype)


@each_row
def test_errors(op):
    checks.errors(op)


def test_the_random_state_can_be_restored():
    state, first = nnlite.get_rng_state(), nnlite.rand(3)
    assert nnlite.get_rng_state() != state
    nnlite.set_rng_state(state)
    assert nnlite.rand(3).equal(first)


def test_rounding_never_reaches_the_upper_limit():
    assert nnlite.rand(N, dtype=nnlite.float16).max() < 1
    assert zeros(N, dtype=nnlite.float16).uniform_(1, 2).max() < 2


def test_multinomial_without_replacement_draws_from_what_is_left():
    draws = nnlite.multinomial(WEIGHTS.repeat(N, 1), 3)
    assert (draws.sort().values == tensor([0, 2, 3])).all()
    assert_follows(draws[draws[:, 0] == 3, 1], discrete([1, 0, 3]))


def test_every_permutation_is_as_likely():
    codes = nnlite.stack([nnlite.randperm(3) for _ in range(1000)]) @ tensor([9, 3, 1])
    assert_follows(codes.unique(return_inverse=True)[1], discrete([1] * 6))


@pytest.mark.parametrize("p", [0.1, 0.5, 0.9])
def test_dropout_zeroes_that_share_and_keeps_the_mean(p):
    first, second = F.dropout(ones(N), p), F.dropout(ones(N), p)
    np.testing.assert_allclose(first.unique(), [0, 1 / (1 - p)], 1e-6)
    assert_follows(first > 0, discrete([p, 1 - p]))
    assert_unrelated(first, second)
    assert_unrelated(first[1:], first[:-1])
    channels = F.dropout2d(ones(100, 200, 2, 2), p)
    assert channels.amin((2, 3)).equal(channels.amax((2, 3)))
    assert_follows(channels[..., 0, 0] > 0, discrete([p, 1 - p]))
