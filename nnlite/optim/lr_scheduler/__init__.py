"""Learning-rate schedules. In their equations t is the count, from 0, and lr₀ the first rate.

As in PyTorch, the step, exponential, constant, linear, polynomial and cosine schedules scale the
rate that they find, so that two of them on one optimizer multiply.
"""

from nnlite.optim.lr_scheduler.base import LRScheduler
from nnlite.optim.lr_scheduler.combined import ChainedScheduler, SequentialLR
from nnlite.optim.lr_scheduler.cycles import CosineAnnealingWarmRestarts, CyclicLR
from nnlite.optim.lr_scheduler.decays import (
    ConstantLR,
    CosineAnnealingLR,
    ExponentialLR,
    LinearLR,
    MultiStepLR,
    PolynomialLR,
    StepLR,
)
from nnlite.optim.lr_scheduler.functions import InverseTimeLR, LambdaLR, ListLR, MultiplicativeLR
from nnlite.optim.lr_scheduler.one_cycle import OneCycleLR
from nnlite.optim.lr_scheduler.plateau import ReduceLROnPlateau
from nnlite.optim.optimizer import Optimizer as Optimizer

#: PyTorch's older spelling.
_LRScheduler = LRScheduler

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialLR",
    "InverseTimeLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "ListLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]
