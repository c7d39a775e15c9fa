"""Dropout. The mask is a function of a key and each element's index, the same on every back end."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from nnlite.core.apply import apply
from nnlite.core.device import Array
from nnlite.core.numerics import module_of
from nnlite.core.op import Op
from nnlite.core.random import next_key
from nnlite.ops.exporting import export
from nnlite.ops.in_place import edited
from nnlite.ops.operands import TensorLike, floating, read

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


def _mix(x: Array) -> Array:
    """Chris Wellons's lowbias32 hash. It uses only 32-bit operations, so it vectorises well."""
    x = (x ^ x >> 16) * np.uint32(0x7FEB352D)
    x = (x ^ x >> 15) * np.uint32(0x846CA68B)
    mixed: Array = x ^ x >> 16
    return mixed


def random_bits(key: tuple[int, int], index: Array) -> Array:
    """32 random bits for each uint32 index. No element depends on another, or on any order."""
    return _mix(_mix(index ^ np.uint32(key[0])) + np.uint32(key[1]))


def _dropout(x: Any, *, p: float, key: tuple[int, int]) -> Any:
    bits = random_bits(key, module_of(x).arange(x.size, dtype=np.uint32))
    kept = (bits >= int(p * 2**32)).reshape(x.shape)
    return x * (kept.astype(x.dtype) * (1 / (1 - p)))


# The same key gives the same mask, so the mask need not be saved.
DROPOUT: Op = Op("dropout", _dropout, lambda g, p, key: DROPOUT(g, p=p, key=key), kind="random")


@export
def dropout(
    input: TensorLike, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Zero each element with probability p, and scale the rest so that the mean stays the same."""
    check_probability("dropout", p)
    if not training or p == 0:
        return read("dropout", input)
    if inplace:
        return edited("dropout_", dropout, input, p)
    x = floating("dropout", input)
    return x * 0 if p == 1 else apply(DROPOUT, x, p=float(p), key=next_key())


def check_probability(op: str, p: float) -> None:
    if not 0 <= p <= 1:
        raise ValueError(f"{op}: got p={p}, expected a probability from 0 to 1")
