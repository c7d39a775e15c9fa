"""Formulas and their gradients against PyTorch's, and draws against the formulas."""

import copy
import importlib
import math

import numpy as np
import pytest

import nnlite
from nnlite import distributions
from nnlite.testing import assert_close


class Maker:
    """Gives each engine the same parameters, for a batch of shape (2, 3) or one that fits it."""

    def __init__(self, engine, seed=0):
        self.engine, self.rng, self.made = engine, np.random.default_rng(seed), []

    def __getattr__(self, name):
        return getattr(self.engine.distributions, name)

    def between(self, low, high, *shape):
        values = self.rng.uniform(low, high, shape or (2, 3))
        self.made.append(self.engine.tensor(values, requires_grad=True))
        return self.made[-1]

    def real(self, *shape):
        return self.between(-1, 1, *shape)

    def positive(self, *shape):
        return self.between(0.5, 3, *shape)

    def chance(self, *shape):
        return self.between(0.2, 0.8, *shape)

    def matrix(self, *batch):
        root = self.real(*batch, 4, 4)
        return root @ root.mT + self.engine.eye(4, dtype=root.dtype)


def transformed(*makers):
    return lambda m: m.TransformedDistribution(
        m.Normal(m.real(3), m.chance(3)), [make(m) for make in makers]
    )


CASES = {
    **{
        name: lambda m, name=name: getattr(m, name)(m.real(), m.chance(3))
        for name in ["Normal", "Laplace", "Cauchy", "Gumbel", "LogNormal"]
    },
    **{
        name: lambda m, name=name: getattr(m, name)(m.positive())
        for name in ["Exponential", "Chi2", "HalfNormal", "HalfCauchy", "Poisson", "Dirichlet"]
    },
    **{
        name: lambda m, name=name: getattr(m, name)(m.positive(), m.positive(3) + 1)
        for name in ["Gamma", "Beta", "Weibull"]
    },
    **{
        f"{name} {key}": lambda m, name=name, first=first, key=key: getattr(m, name)(
            *[m.chance(1)[0] if x is None else x for x in first], **{key: m.chance()}
        )
        for name, *first in [
            *(["Bernoulli"], ["Geometric"], ["Categorical"], ["OneHotCategorical"]),
            *(["OneHotCategoricalStraightThrough"], ["Binomial", 5], ["NegativeBinomial", 2.5]),
            *(["Multinomial", 4], ["RelaxedBernoulli", None], ["RelaxedOneHotCategorical", None]),
        ]
        for key in ["probs", "logits"]
    },
    "Uniform": lambda m: m.Uniform(m.real(), m.positive() + 1),
    "Pareto": lambda m: m.Pareto(m.positive(), m.positive() + 8),
    "StudentT": lambda m: m.StudentT(m.positive() + 8, m.real(), m.positive()),
    "covariance": lambda m: m.MultivariateNormal(m.real(2, 3, 4), m.matrix()),
    "precision": lambda m: m.MultivariateNormal(m.real(2, 1, 4), precision_matrix=m.matrix(3)),
    "scale_tril": lambda m: m.MultivariateNormal(m.real(4), scale_tril=m.positive(2, 4, 4).tril()),
    "low rank": lambda m: m.LowRankMultivariateNormal(m.real(3, 4), m.real(4, 2), m.positive(3, 4)),
    "Independent": lambda m: m.Independent(m.Normal(m.real(), m.positive()), 1),
    "mixture": lambda m: m.MixtureSameFamily(m.Categorical(m.chance()), CASES["Normal"](m)),
    "mixture of vectors": lambda m: m.MixtureSameFamily(
        m.Categorical(m.chance()), CASES["covariance"](m)
    ),
    "squashed": transformed(
        lambda m: m.TanhTransform(1), lambda m: m.AffineTransform(m.real(), -2)
    ),
    "powers": transformed(
        lambda m: m.SoftplusTransform(), lambda m: m.PowerTransform(m.positive())
    ),
    "events": transformed(
        lambda m: m.IndependentTransform(m.SigmoidTransform(), 1),
        lambda m: m.ComposeTransform([m.ExpTransform().inv, m.ReshapeTransform((3,), (1, 3))]),
        lambda m: m.AffineTransform(1, m.positive(1, 3), event_dim=1),
    ),
    "constrained": transformed(lambda m: m.biject_to(m.constraints.interval(2, 5))),
}
each_case = pytest.mark.parametrize("make", CASES.values(), ids=CASES)


def with_gradients(maker, value):
    if not value.requires_grad:
        return [value.detach().numpy()] + [np.zeros(x.shape) for x in maker.made]
    weights = maker.engine.tensor(np.random.default_rng(1).normal(size=value.shape))
    found = maker.engine.autograd.grad(value, maker.made, weights, True, materialize_grads=True)
    return [x.detach().numpy() for x in (value, *found)]


def agree(ours, a, theirs, b, name):
    pair = with_gradients(ours, a), with_gradients(theirs, b)
    count = None if np.isfinite(pair[1][0]).all() else 1
    assert_close(
        *(x[:count] for x in pair), rtol=1e-5, atol=1e-6, equal_nan=True, msg=f"{name}: {{}}".format
    )


@each_case
def test_formulas_and_gradients_are_pytorchs(make):
    ours, theirs = Maker(nnlite), Maker(pytest.importorskip("torch"))
    a, b = make(ours), make(theirs)
    for name in ["batch_shape", "event_shape", "has_rsample", "has_enumerate_support"]:
        assert getattr(a, name) == getattr(b, name)
    x, reference = a.sample((5,)), b.sample((5,)).numpy()
    assert (x.shape, x.dtype, x.requires_grad) == (reference.shape, reference.dtype, False)
    share = np.full(x.shape, 0.3)
    formulas = {
        **{name: lambda d, _, name=name: getattr(d, name) for name in ["mean", "mode", "stddev"]},
        "log_prob": lambda d, e: d.log_prob(e.tensor(x.numpy())),
        "cdf": lambda d, e: d.cdf(e.tensor(x.numpy())),
        "icdf": lambda d, e: d.icdf(e.tensor(share)),
        "entropy": lambda d, _: d.entropy(),
        "enumerate_support": lambda d, _: d.enumerate_support(),
    }
    for name, formula in formulas.items():
        try:
            expected = formula(b, theirs.engine)
            with_gradients(theirs, expected)
        except NotImplementedError:
            assert name != "log_prob"
        else:
            agree(ours, formula(a, nnlite), theirs, expected, name)
    wider = copy.copy(a).expand((5, *a.batch_shape))
    assert wider.sample().shape == x.shape
    assert_close(wider.log_prob(x), a.log_prob(x))


@each_case
def test_draws_follow_the_density(make):
    """The score has mean 0 only under the density itself. It also gives rsample's gradient."""
    maker, count = Maker(nnlite), 4000
    d = make(maker)
    x = (d.rsample if d.has_rsample else d.sample)((count,))
    if isinstance(d, distributions.Uniform | distributions.Pareto) or "Affine" in str(vars(d)):
        share = d.cdf(x) if not d.event_shape else (x < d.sample((count,))).double()
        assert abs(share.mean() - 0.5) < 0.02  # Here the support moves, so the score says nothing.
        return
    direction = [nnlite.randn_like(p) for p in maker.made]

    def slopes(values):
        """Of each draw's value, as the parameters move in that direction."""
        u = nnlite.zeros_like(values, requires_grad=True)
        pulled = nnlite.autograd.grad(
            values, maker.made, u, create_graph=True, materialize_grads=True
        )
        return nnlite.autograd.grad(pulled, u, direction)[0]

    score = slopes(d.log_prob(x.detach()).reshape(count, -1).sum(1))
    assert abs(score.mean()) < 4 * score.std() / math.sqrt(count)
    if d.has_rsample and not d.support.is_discrete:
        values = x.atan().square().reshape(count, -1).sum(1)
        found = nnlite.autograd.grad(values.mean(), maker.made, materialize_grads=True)
        by_path = sum((g * v).sum() for g, v in zip(found, direction, strict=True))
        by_score = score * (values - values.mean())
        assert abs(by_path - by_score.mean()) < 5 * by_score.std() / math.sqrt(count)


PAIRED = """Normal Laplace Cauchy Gumbel LogNormal Exponential Chi2 HalfNormal Poisson Dirichlet
Gamma Beta Bernoulli Geometric Categorical Binomial OneHotCategorical Uniform covariance precision
scale_tril low Independent"""
SAME = [name for name in CASES if name.split()[0] in PAIRED.split()]
MIXED = [(p, "Normal") for p in ["Beta", "Exponential", "Gamma", "Gumbel", "Laplace", "Uniform"]]
MIXED += [("Normal", "Laplace"), ("Beta", "Exponential"), ("Gamma", "Exponential")]


@pytest.mark.parametrize(
    "pair", [*zip(SAME, SAME, strict=True), *MIXED, ("precision", "low rank")], ids=str
)
def test_divergences_are_pytorchs(pair):
    makers = Maker(nnlite), Maker(pytest.importorskip("torch"))
    a, b = (m.kl_divergence(*(CASES[name](m) for name in pair)) for m in makers)
    agree(makers[0], a, makers[1], b, "kl")


def test_masked_classes_and_certain_trials_stay_finite():
    logits = nnlite.tensor([0.0, -math.inf, 1.0], requires_grad=True)
    masked, even = (
        distributions.Categorical(logits=logits),
        distributions.Categorical(nnlite.ones(3)),
    )
    (
        masked.entropy() + distributions.kl_divergence(masked, even) + masked.log_prob(masked.mode)
    ).backward()
    assert logits.grad.isfinite().all() and 1 not in masked.sample((200,))
    assert distributions.kl_divergence(even, masked) == math.inf
    certain = distributions.Bernoulli(logits=nnlite.tensor([math.inf, -math.inf]))
    assert certain.log_prob(certain.sample()).tolist() == certain.entropy().tolist() == [0, 0]


def test_tiny_concentrations_give_the_ends():
    x = distributions.Beta(1e-4, 1e-4).sample((1000,))
    assert 0.4 < x.mean() < 0.6 and (x * (1 - x)).mean() < 1e-3 and 0 < x.min() < x.max() < 1


def test_the_cache_inverts_a_saturated_tanh():
    d = distributions.TransformedDistribution(
        distributions.Normal(30, 1), distributions.TanhTransform(cache_size=1)
    )
    assert d.log_prob(d.rsample((4,))).isfinite().all()


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda d: d.Normal(0, -1), "scale"),
        (lambda d: d.Normal(math.nan, 1), "loc"),
        (lambda d: d.Uniform(1, 0), "low"),
        (lambda d: d.Bernoulli(0.5, 0.5), "exactly one"),
        (lambda d: d.Bernoulli(0.5).log_prob(nnlite.tensor(0.5)), "value"),
        (lambda d: d.Categorical(nnlite.tensor([2.0, -1.0])), "simplex"),
        (lambda d: d.Dirichlet(nnlite.ones(3)).log_prob(nnlite.ones(1)), "end in"),
        (lambda d: d.MultivariateNormal(nnlite.ones(2), -nnlite.eye(2)), "positive_definite"),
    ],
)
def test_bad_arguments_are_named(mistake, words):
    with pytest.raises(ValueError, match=words):
        mistake(distributions)


def test_each_class_is_where_pytorch_keeps_it():
    theirs = pytest.importorskip("torch").distributions
    for name in set(distributions.__all__) - {"OneHotCategoricalStraightThrough"}:
        if isinstance(kind := getattr(theirs, name), type):
            home = importlib.import_module(kind.__module__.replace("torch", "nnlite"))
            assert getattr(home, name) is getattr(distributions, name)
