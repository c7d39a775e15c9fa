"""CUDA kernels, for CuPy's float32 arrays. Importing this package imports CuPy.

Each `.cu` file holds one technique, with its idea on top, and a Python module launches it. They
share `launcher` (typed calls), `grids` (launch shapes), `layout` (memory) and `blas` (products).
Nothing here waits for the GPU, apart from reading the `flag`.
"""

from typing import Any

import numpy as np

from nnlite_kernels import Array, Clip, Op, Result, Update
from nnlite_kernels.cuda import (
    activations,
    attention,
    clipping,
    convolution,
    dropout,
    embedding,
    flag,
    layout,
    linear,
    losses,
    normalization,
    pooling,
    recurrent,
    softmax,
    updates,
)
from nnlite_kernels.cuda.elementwise import Loop

__all__ = ["CLIPS", "OPS", "UPDATES", "Loop", "flag"]


def _for_float32(op: Op) -> Op:
    """Other dtypes and empty arrays are left to the definitions, which CuPy runs."""

    def checked(*arrays: Array | None, **options: Any) -> Result | None:
        given = [x for x in arrays if x is not None]
        takes = given[0].dtype == np.float32 and all(x.size for x in given)
        return op(*arrays, **options) if takes else None

    return checked


_OPS: dict[str, Op] = {
    "attention": attention.attention,
    "avg_pool2d": pooling.avg_pool2d,
    "batch_norm": normalization.batch_norm,
    "batch_norm_eval": normalization.batch_norm_eval,
    "contiguous": layout.contiguous,
    "conv2d": convolution.conv2d,
    "conv_transpose2d": convolution.conv_transpose2d,
    "cross_entropy": losses.cross_entropy,
    "dropout": dropout.dropout,
    "embedding": embedding.embedding,
    "gru": recurrent.gru,
    "layer_norm": normalization.layer_norm,
    "linear": linear.linear,
    "log_softmax": softmax.log_softmax,
    "lstm": recurrent.lstm,
    "matmul": linear.matmul,
    "max_pool2d": pooling.max_pool2d,
    "mse_loss": losses.mse_loss,
    "norms": clipping.norms,
    "rnn": recurrent.rnn,
    "softmax": softmax.softmax,
    **activations.OPS,
}
OPS = {name: _for_float32(op) for name, op in _OPS.items()}
UPDATES: dict[str, Update] = {
    "running_statistics": normalization.running_statistics,
    **updates.UPDATES,
}
CLIPS: dict[str, Clip] = {"clip_norm": clipping.clip_norm, "clip_value": clipping.clip_value}
