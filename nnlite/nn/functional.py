"""Layers and losses as plain functions. Their definitions are in `nnlite.ops`."""

from nnlite.ops.activations import leaky_relu, log_softmax, relu, sigmoid, softmax, tanh
from nnlite.ops.convolution import conv1d, conv2d, conv_transpose2d
from nnlite.ops.counting import one_hot
from nnlite.ops.cross_entropy import cross_entropy, nll_loss
from nnlite.ops.dropout import dropout, dropout2d
from nnlite.ops.losses import mse_loss
from nnlite.ops.pooling import adaptive_avg_pool2d, avg_pool2d, max_pool1d, max_pool2d
from nnlite.ops.products import linear

__all__ = [
    "adaptive_avg_pool2d",
    "avg_pool2d",
    "conv1d",
    "conv2d",
    "conv_transpose2d",
    "cross_entropy",
    "dropout",
    "dropout2d",
    "leaky_relu",
    "linear",
    "log_softmax",
    "max_pool1d",
    "max_pool2d",
    "mse_loss",
    "nll_loss",
    "one_hot",
    "relu",
    "sigmoid",
    "softmax",
    "tanh",
]
