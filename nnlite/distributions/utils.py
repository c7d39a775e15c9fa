"""What distributions share, under the names by which programs import it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from nnlite.core import dtypes
from nnlite.core.device import DeviceLike
from nnlite.core.dtypes import DType
from nnlite.core.grad_mode import enable_grad
from nnlite.core.tensor import Tensor
from nnlite.ops.creation import as_tensor
from nnlite.ops.layouts import broadcast_tensors
from nnlite.ops.limits import finfo
from nnlite.ops.sampling import randn

__all__ = ["broadcast_all", "clamp_probs", "lazy_property", "logits_to_probs", "probs_to_logits"]

Value = TypeVar("Value")


def lazy_property(compute: Callable[[Any], Value]) -> "functools.cached_property[Value]":
    """A property that is computed once, and on the tape even if that is under `no_grad`."""
    return functools.cached_property(enable_grad()(compute))


def broadcast_all(*values: Any) -> tuple[Tensor, ...]:
    """Tensors of one shape. Numbers take the dtype and device of the first tensor."""
    first = next((x for x in values if isinstance(x, Tensor)), None)
    is_float = first is not None and first.is_floating_point()
    dtype = first.dtype if first is not None and is_float else dtypes.get_default_dtype()
    device = None if first is None else first.device
    tensors = [x if isinstance(x, Tensor) else as_tensor(x, dtype, device) for x in values]
    if all(x.shape == tensors[0].shape for x in tensors):
        return tuple(tensors)
    return broadcast_tensors(*tensors)


def clamp_probs(probs: Tensor) -> Tensor:
    """Probabilities, kept one rounding step away from 0 and from 1."""
    eps = finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """The sigmoid of log-odds, or the softmax of the last axis."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """Finite log-odds, or finite logarithms."""
    probs = clamp_probs(probs)
    return probs.log() - (-probs).log1p() if is_binary else probs.log()


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    return value.sum(tuple(range(-dim, 0))) if dim else value


def _standard_normal(shape: Sequence[int], dtype: DType, device: DeviceLike) -> Tensor:
    return randn(shape, dtype=dtype, device=device)
