"""Modules, layers and losses."""

from nnlite.nn import functional, init, utils
from nnlite.nn.activations import LeakyReLU, LogSoftmax, ReLU, Sigmoid, Softmax, Tanh
from nnlite.nn.containers import ModuleList, Sequential
from nnlite.nn.convolution import Conv2d
from nnlite.nn.dropout import Dropout, Dropout2d
from nnlite.nn.linear import Flatten, Identity, Linear
from nnlite.nn.losses import CrossEntropyLoss, MSELoss, NLLLoss
from nnlite.nn.module import Module
from nnlite.nn.parameter import Parameter
from nnlite.nn.pooling import MaxPool2d

__all__ = [
    "Conv2d",
    "CrossEntropyLoss",
    "Dropout",
    "Dropout2d",
    "Flatten",
    "Identity",
    "LeakyReLU",
    "Linear",
    "LogSoftmax",
    "MSELoss",
    "MaxPool2d",
    "Module",
    "ModuleList",
    "NLLLoss",
    "Parameter",
    "ReLU",
    "Sequential",
    "Sigmoid",
    "Softmax",
    "Tanh",
    "functional",
    "init",
    "utils",
]
