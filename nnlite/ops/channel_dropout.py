"""The other dropouts: of whole channels, and for the SELU."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from nnlite.ops.arithmetic import where
from nnlite.ops.dropout import check_probability, dropout
from nnlite.ops.exporting import export
from nnlite.ops.operands import (
    Shape,
    TensorLike,
    read,
)
from nnlite.ops.smooth_activations import SELU_ALPHA, SELU_SCALE

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


def _of_channels(
    op: str, input: TensorLike, layouts: dict[int, str], p: float, training: bool, inplace: bool
) -> Tensor:
    check_probability(op, p)
    x = read(op, input)
    if x.ndim not in layouts:
        raise ValueError(f"{op}: got shape {x.shape}, expected {' or '.join(layouts.values())}")
    if not training or p == 0:
        return x
    leading = 2 if "N" in layouts[x.ndim] else 1
    kept = dropout(x.new_ones(x.shape[:leading] + (1,) * (x.ndim - leading)), p)
    return x.mul_(kept) if inplace else x * kept


@export
def dropout1d(
    input: TensorLike, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Dropout of whole channels of (N, C, L) sequences."""
    return _of_channels("dropout1d", input, {3: "(N, C, L)", 2: "(C, L)"}, p, training, inplace)


@export
def dropout2d(
    input: TensorLike, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Dropout of whole channels of (N, C, H, W) images."""
    layouts = {4: "(N, C, H, W)", 3: "(N, C, L)", 2: "(N, C)", 5: "(N, C, D, H, W)"}
    return _of_channels("dropout2d", input, layouts, p, training, inplace)


@export
def dropout3d(
    input: TensorLike, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Dropout of whole channels of (N, C, D, H, W) volumes."""
    layouts = {5: "(N, C, D, H, W)", 4: "(C, D, H, W)"}
    return _of_channels("dropout3d", input, layouts, p, training, inplace)


def _to_saturation(
    op: str, x: Tensor, shape: Shape, p: float, training: bool, inplace: bool
) -> Tensor:
    """Dropped values go to the SELU's lower limit. Then mean and variance are restored."""
    check_probability(op, p)
    if not training or p == 0:
        return x
    limit = -SELU_ALPHA * SELU_SCALE
    scale = 0 if p == 1 else 1 / math.sqrt((1 - p) * (1 + p * limit**2))
    y = scale * (where(dropout(x.new_ones(shape), p) == 0, limit, x) - p * limit)
    return x.copy_(y) if inplace else y


@export
def alpha_dropout(
    input: TensorLike, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """The dropout for `selu`, which keeps a mean of 0 and a variance of 1."""
    x = read("alpha_dropout", input)
    return _to_saturation("alpha_dropout", x, x.shape, p, training, inplace)


@export
def feature_alpha_dropout(
    input: TensorLike, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """`alpha_dropout` of whole channels of (N, C, ...)."""
    x = read("feature_alpha_dropout", input)
    shape = x.shape[:2] + (1,) * (x.ndim - 2)
    return _to_saturation("feature_alpha_dropout", x, shape, p, training, inplace)
