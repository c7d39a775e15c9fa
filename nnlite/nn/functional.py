"""Layers and losses as plain functions. Their definitions are in `nnlite.ops`."""

from nnlite.ops.activations import (
    elu,
    gelu,
    leaky_relu,
    log_softmax,
    logsigmoid,
    relu,
    sigmoid,
    silu,
    softmax,
    softplus,
    tanh,
)
from nnlite.ops.attention import scaled_dot_product_attention
from nnlite.ops.convolution import conv1d, conv2d, conv_transpose2d
from nnlite.ops.counting import one_hot
from nnlite.ops.cross_entropy import cross_entropy, nll_loss
from nnlite.ops.dropout import dropout, dropout2d
from nnlite.ops.embedding import embedding
from nnlite.ops.losses import mse_loss
from nnlite.ops.normalization import batch_norm, layer_norm
from nnlite.ops.pooling import adaptive_avg_pool2d, avg_pool2d, max_pool1d, max_pool2d
from nnlite.ops.products import linear

__all__ = [
    "adaptive_avg_pool2d",
    "avg_pool2d",
    "batch_norm",
    "conv1d",
    "conv2d",
    "conv_transpose2d",
    "cross_entropy",
    "dropout",
    "dropout2d",
    "elu",
    "embedding",
    "gelu",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "logsigmoid",
    "max_pool1d",
    "max_pool2d",
    "mse_loss",
    "nll_loss",
    "one_hot",
    "relu",
    "scaled_dot_product_attention",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "tanh",
]
