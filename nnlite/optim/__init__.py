"""Optimizers. In their equations θ is a parameter, g its gradient, and t the step, from 1."""

from nnlite.optim import cntk, lr_scheduler, swa_utils
from nnlite.optim.adadelta import Adadelta
from nnlite.optim.adafactor import Adafactor
from nnlite.optim.adagrad import Adagrad
from nnlite.optim.adam import Adam
from nnlite.optim.adamax import Adamax
from nnlite.optim.adamw import AdamW
from nnlite.optim.asgd import ASGD
from nnlite.optim.lbfgs import LBFGS
from nnlite.optim.muon import Muon
from nnlite.optim.nadam import NAdam
from nnlite.optim.optimizer import Optimizer
from nnlite.optim.radam import RAdam
from nnlite.optim.rmsprop import RMSprop
from nnlite.optim.rprop import Rprop
from nnlite.optim.sgd import SGD
from nnlite.optim.sparse_adam import SparseAdam

__all__ = [
    "ASGD",
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Muon",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "Rprop",
    "SparseAdam",
    "cntk",
    "lr_scheduler",
    "swa_utils",
]
