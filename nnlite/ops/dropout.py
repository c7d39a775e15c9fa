"""Dropout. The mask is a function of a key and each element's index, the same on every back end."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from nnlite.core.random import next_key, random_bits
from nnlite.ops.fusion import fused
from nnlite.ops.operands import TensorLike, floating, read
from nnlite.ops.recording import wrap

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


@fused
def _dropout(x: Tensor, *, p: float, key: tuple[int, int]) -> Tensor:
    bits = random_bits(key, x.xp.arange(x.numel(), dtype=np.uint32))
    kept = wrap((bits >= int(p * 2**32)).reshape(x.shape))
    return x * (kept.to(x.dtype) * (1 / (1 - p)))


def dropout(
    input: TensorLike, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Zero each element with probability p, and scale the rest so that the mean stays the same."""
    check_probability("dropout", p)
    if not training or p == 0:
        return read("dropout", input)
    x = floating("dropout", input)
    return x * 0 if p == 1 else _dropout(x, p=float(p), key=next_key())


def dropout2d(
    input: TensorLike, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Dropout of whole channels of (N, C, H, W) images."""
    check_probability("dropout2d", p)
    x = read("dropout2d", input)
    if x.ndim not in (3, 4):
        raise ValueError(f"dropout2d: got shape {x.shape}, expected (N, C, H, W) or (N, C, L)")
    if not training or p == 0:
        return x
    return x * dropout(x.new_ones(x.shape[:2] + (1,) * (x.ndim - 2)), p)


def check_probability(op: str, p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"{op}: got p={p}, expected a probability from 0 to 1")
