"""Probability distributions: draws, densities and divergences, all on the tape."""

# ruff: noqa: F403

import re
import sys

from nnlite.distributions import constraints as constraints, transforms, utils as utils
from nnlite.distributions.categorical import (
    Categorical,
    Multinomial,
    OneHotCategorical,
    OneHotCategoricalStraightThrough,
)
from nnlite.distributions.composite import Independent, MixtureSameFamily, TransformedDistribution
from nnlite.distributions.constraint_registry import biject_to, transform_to
from nnlite.distributions.continuous import (
    Cauchy,
    Exponential,
    Gumbel,
    Laplace,
    Normal,
    Pareto,
    Uniform,
    Weibull,
)
from nnlite.distributions.derived import (
    HalfCauchy,
    HalfNormal,
    LogNormal,
    RelaxedBernoulli,
    RelaxedOneHotCategorical,
)
from nnlite.distributions.discrete import Bernoulli, Binomial, Geometric, NegativeBinomial, Poisson
from nnlite.distributions.distribution import Distribution, ExponentialFamily
from nnlite.distributions.gamma import Beta, Chi2, Dirichlet, Gamma, StudentT
from nnlite.distributions.kl import kl_divergence, register_kl
from nnlite.distributions.multivariate_normal import LowRankMultivariateNormal, MultivariateNormal
from nnlite.distributions.transforms import *

__all__ = [
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Chi2",
    "Dirichlet",
    "Distribution",
    "Exponential",
    "ExponentialFamily",
    "Gamma",
    "Geometric",
    "Gumbel",
    "HalfCauchy",
    "HalfNormal",
    "Independent",
    "Laplace",
    "LogNormal",
    "LowRankMultivariateNormal",
    "MixtureSameFamily",
    "Multinomial",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "OneHotCategorical",
    "OneHotCategoricalStraightThrough",
    "Pareto",
    "Poisson",
    "RelaxedBernoulli",
    "RelaxedOneHotCategorical",
    "StudentT",
    "TransformedDistribution",
    "Uniform",
    "Weibull",
    "biject_to",
    "kl_divergence",
    "register_kl",
    "transform_to",
]

# PyTorch has a file for each class, from which programs import it: `distributions.normal.Normal`.
_ODD_FILES = {
    "ExponentialFamily": "exp_family",
    "LowRankMultivariateNormal": "lowrank_multivariate_normal",
    "RelaxedOneHotCategorical": "relaxed_categorical",
    "StudentT": "studentT",
}
for _name in filter(lambda name: name[0].isupper(), __all__):
    _file = _ODD_FILES.get(_name) or re.sub(r"\B(?=[A-Z])", "_", _name).lower()
    _home = sys.modules[globals()[_name].__module__]
    globals()[_file] = sys.modules[f"{__name__}.{_file}"] = _home

__all__ += transforms.__all__
