"""PyTorch's other spelling of `inplace=True`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nnlite.ops import piecewise_linear
from nnlite.ops.activations import elu, leaky_relu
from nnlite.ops.dense import relu
from nnlite.ops.exporting import export
from nnlite.ops.smooth_activations import selu

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


@export
def relu_(input: Tensor) -> Tensor:
    """`relu`, in place."""
    return relu(input, inplace=True)


@export
def leaky_relu_(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    """`leaky_relu`, in place."""
    return leaky_relu(input, negative_slope, inplace=True)


@export
def elu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    """`elu`, in place."""
    return elu(input, alpha, inplace=True)


@export
def selu_(input: Tensor) -> Tensor:
    """`selu`, in place."""
    return selu(input, inplace=True)


@export
def hardtanh_(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """`hardtanh`, in place."""
    return piecewise_linear.hardtanh(input, min_val, max_val, inplace=True)


@export
def threshold_(input: Tensor, threshold: float, value: float) -> Tensor:
    """`threshold`, in place."""
    return piecewise_linear.threshold(input, threshold, value, inplace=True)
