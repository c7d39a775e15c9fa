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
from nnlite.ops.losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    huber_loss,
    kl_div,
    l1_loss,
    mse_loss,
    smooth_l1_loss,
)
from nnlite.ops.normalization import batch_norm, layer_norm, normalize
from nnlite.ops.pooling import adaptive_avg_pool2d, avg_pool2d, max_pool1d, max_pool2d
from nnlite.ops.products import linear
from nnlite.ops.resizing import interpolate, pad

__all__ = [
    "adaptive_avg_pool2d",
    "avg_pool2d",
    "batch_norm",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "conv1d",
    "conv2d",
    "conv_transpose2d",
    "cross_entropy",
    "dropout",
    "dropout2d",
    "elu",
    "embedding",
    "gelu",
    "huber_loss",
    "interpolate",
    "kl_div",
    "l1_loss",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "logsigmoid",
    "max_pool1d",
    "max_pool2d",
    "mse_loss",
    "nll_loss",
    "normalize",
    "one_hot",
    "pad",
    "relu",
    "scaled_dot_product_attention",
    "sigmoid",
    "silu",
    "smooth_l1_loss",
    "softmax",
    "softplus",
    "tanh",
]
