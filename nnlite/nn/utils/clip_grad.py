"""Gradient clipping. Nothing here reads a value back from a device, unless asked to check one."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from nnlite.core import seam
from nnlite.core.device import move
from nnlite.core.events import event
from nnlite.core.grad_mode import no_grad
from nnlite.core.tensor import Tensor
from nnlite.ops.creation import zeros
from nnlite.ops.fusion import fused
from nnlite.ops.joining import stack
from nnlite.ops.operands import floating

Tensors: TypeAlias = Tensor | Iterable[Tensor]


@fused("norms")
def _norms(*tensors: Tensor, order: float) -> tuple[Tensor, Tensor]:
    """Each tensor's norm, and the norm of them all. In float32, 1e20² would overflow."""
    each = stack([x.double().norm(order) for x in tensors])
    return each.to(tensors[0].dtype), each.norm(order).to(tensors[0].dtype)


@no_grad()
def get_total_norm(
    tensors: Tensors,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of all the tensors, as if they were one vector. For float16 it is a float32."""
    op = "get_total_norm"
    total = _total([_widened(floating(op, x)) for x in _listed(op, tensors)], float(norm_type))
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError(f"get_total_norm: got a norm of {total.item()}, expected a finite one")
    return total


def _total(tensors: Sequence[Tensor], order: float) -> Tensor:
    totals = [_norms(*alike, order=order)[1] for alike in _grouped(tensors)]
    if len(totals) <= 1:
        return totals[0] if totals else zeros(())
    return _norms(stack([x.to(totals[0].device) for x in totals]), order=order)[1]


def clip_grad_norm_(
    parameters: Tensors,
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Shrink all gradients by one factor until their joint norm is at most `max_norm`.

    Returns the norm that they had before.
    """
    op = "clip_grad_norm_"
    limit, grads = _limit(op, "max_norm", max_norm), _gradients(op, parameters)
    total = get_total_norm(grads, norm_type, error_if_nonfinite)
    for alike in _grouped(grads):
        _shrink(alike, total, limit, eps=1e-6)
    return total


#: PyTorch's older spelling.
clip_grad_norm = clip_grad_norm_


def clip_grads_with_norm_(
    parameters: Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """`clip_grad_norm_`, for a norm that `get_total_norm` has found already."""
    op = "clip_grads_with_norm_"
    limit, total = _limit(op, "max_norm", max_norm), floating(op, total_norm)
    if total.shape != ():
        raise ValueError(f"{op}: got a total_norm of shape {total.shape}, expected ()")
    for alike in _grouped(_gradients(op, parameters)):
        _shrink(alike, total, limit, eps=1e-6)


@no_grad()
def clip_grad_norm_per_tensor_(
    parameters: Tensors, max_norm: float, norm_type: float = 2.0
) -> None:
    """Shrink each gradient by its own factor until its norm is at most `max_norm`, as CNTK does."""
    op = "clip_grad_norm_per_tensor_"
    limit = _limit(op, "max_norm", max_norm)
    for alike in _grouped(_gradients(op, parameters)):
        _shrink(alike, _norms(*map(_widened, alike), order=float(norm_type))[0], limit, eps=0.0)


def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Clamp every element of every gradient to ±`clip_value`."""
    op = "clip_grad_value_"
    limit = _limit(op, "clip_value", clip_value)
    for alike in _grouped(_gradients(op, parameters)):
        _clamp(alike, limit)


@event("edit")
def _clamp(grads: list[Tensor], limit: float) -> None:
    arrays = [grad.array for grad in grads]
    if not seam.run_clip("clip_value", arrays, limit=limit):
        with np.errstate(over="ignore"):  # The limit may be beyond float16.
            for array in arrays:
                np.clip(array, -limit, limit, out=array)
    _count_edit(grads)


@event("edit")
def _shrink(grads: list[Tensor], norm: Tensor, limit: float, eps: float) -> None:
    """g = g · min(1, limit/(norm + ε)), with one norm for all the gradients or one for each."""
    arrays = [grad.array for grad in grads]
    dtype = np.promote_types(grads[0].dtype, np.float32)
    norms = move(norm.array, grads[0].device).astype(dtype, copy=False)
    if not seam.run_clip("clip_norm", arrays, norm=norms, limit=limit, eps=eps):
        with np.errstate(all="ignore"):
            factors = np.where(norms + eps <= limit, 1, limit / (norms + eps))
            for i, array in enumerate(arrays):
                array *= factors[i] if factors.ndim else factors
    _count_edit(grads)


def _count_edit(grads: list[Tensor]) -> None:
    for grad in grads:
        grad._memory.note_edit("clip_grad", grad.array)


def _widened(x: Tensor) -> Tensor:
    """float16 holds neither the norm of large gradients nor the factor that shrinks them."""
    return x.float() if x.element_size() < 4 else x


def _listed(op: str, tensors: Tensors) -> list[Tensor]:
    listed = [tensors] if isinstance(tensors, Tensor) else list(tensors)
    if not listed and isinstance(tensors, Iterator):
        warnings.warn(
            f"{op}: got an empty generator, so there is nothing to do. "
            "One that was used before is spent: call parameters() again, or keep a list",
            stacklevel=4,
        )
    return listed


def _gradients(op: str, parameters: Tensors) -> list[Tensor]:
    """A parameter that is listed twice counts once, as it does for an optimizer."""
    return [p.grad for p in dict.fromkeys(_listed(op, parameters)) if p.grad is not None]


def _grouped(tensors: Iterable[Tensor]) -> Iterable[list[Tensor]]:
    """The tensors that have elements, by device and dtype. One kernel call takes each list."""
    groups = defaultdict(list)
    for x in tensors:
        if x.array.size:
            groups[type(x.array), x.array.dtype].append(x)
    return groups.values()


def _limit(op: str, name: str, value: float) -> float:
    if not float(value) >= 0:
        raise ValueError(f"{op}: got {name}={value}, expected at least 0")
    return float(value)
