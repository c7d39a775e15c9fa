"""Modules, layers and losses."""

from nnlite.nn import functional, init, utils
from nnlite.nn.activations import (
    ELU,
    GELU,
    LeakyReLU,
    LogSoftmax,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
)
from nnlite.nn.attention import MultiheadAttention, TransformerEncoder, TransformerEncoderLayer
from nnlite.nn.containers import ModuleDict, ModuleList, ParameterDict, ParameterList, Sequential
from nnlite.nn.convolution import Conv1d, Conv2d, ConvTranspose2d
from nnlite.nn.dropout import Dropout, Dropout2d
from nnlite.nn.embedding import Embedding
from nnlite.nn.linear import Flatten, Identity, Linear, Unflatten
from nnlite.nn.losses import (
    BCELoss,
    BCEWithLogitsLoss,
    CrossEntropyLoss,
    HuberLoss,
    KLDivLoss,
    L1Loss,
    MSELoss,
    NLLLoss,
    SmoothL1Loss,
)
from nnlite.nn.module import Module
from nnlite.nn.normalization import BatchNorm1d, BatchNorm2d, LayerNorm
from nnlite.nn.parameter import Parameter
from nnlite.nn.pooling import AdaptiveAvgPool2d, AvgPool2d, MaxPool1d, MaxPool2d
from nnlite.nn.recurrent import GRU, LSTM, RNN, GRUCell, LSTMCell, RNNCell
from nnlite.nn.resizing import ReflectionPad2d, ReplicationPad2d, Upsample, ZeroPad2d

__all__ = [
    "ELU",
    "GELU",
    "GRU",
    "LSTM",
    "RNN",
    "AdaptiveAvgPool2d",
    "AvgPool2d",
    "BCELoss",
    "BCEWithLogitsLoss",
    "BatchNorm1d",
    "BatchNorm2d",
    "Conv1d",
    "Conv2d",
    "ConvTranspose2d",
    "CrossEntropyLoss",
    "Dropout",
    "Dropout2d",
    "Embedding",
    "Flatten",
    "GRUCell",
    "HuberLoss",
    "Identity",
    "KLDivLoss",
    "L1Loss",
    "LSTMCell",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "LogSoftmax",
    "MSELoss",
    "MaxPool1d",
    "MaxPool2d",
    "Module",
    "ModuleDict",
    "ModuleList",
    "MultiheadAttention",
    "NLLLoss",
    "Parameter",
    "ParameterDict",
    "ParameterList",
    "RNNCell",
    "ReLU",
    "ReflectionPad2d",
    "ReplicationPad2d",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "SmoothL1Loss",
    "Softmax",
    "Softplus",
    "Tanh",
    "TransformerEncoder",
    "TransformerEncoderLayer",
    "Unflatten",
    "Upsample",
    "ZeroPad2d",
    "functional",
    "init",
    "utils",
]
