"""Gradient clipping. Nothing here reads a value back from a device, unless asked to check one."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from nnlite.core import seam
from nnlite.core.device import move
from nnlite.core.grad_mode import no_grad
from nnlite.core.tensor import Tensor
from nnlite.ops.creation import zeros
from nnlite.ops.fusion import fused
from nnlite.ops.joining import stack
from nnlite.ops.operands import floating

Tensors: TypeAlias = Tensor | Iterable[Tensor]


@fused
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
    """The norm of all the tensors, as if they were joined into one vector."""
    given = [tensors] if isinstance(tensors, Tensor) else tensors
    total = _total([floating("get_total_norm", x) for x in given], float(norm_type))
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
    limit, grads = _limit("clip_grad_norm_", "max_norm", max_norm), _gradients(parameters)
    total = get_total_norm(grads, norm_type, error_if_nonfinite)
    for alike in _grouped(grads):
        _shrink(alike, total, limit, eps=1e-6)
    return total


def clip_grads_with_norm_(
    parameters: Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """`clip_grad_norm_`, for a norm that `get_total_norm` has found already."""
    op = "clip_grads_with_norm_"
    limit, total = _limit(op, "max_norm", max_norm), floating(op, total_norm)
    if total.shape != ():
        raise ValueError(f"{op}: got a total_norm of shape {total.shape}, expected ()")
    for alike in _grouped(_gradients(parameters)):
        _shrink(alike, total, limit, eps=1e-6)


@no_grad()
def clip_grad_norm_per_tensor_(
    parameters: Tensors, max_norm: float, norm_type: float = 2.0
) -> None:
    """Shrink each gradient by its own factor until its norm is at most `max_norm`, as CNTK does."""
    limit = _limit("clip_grad_norm_per_tensor_", "max_norm", max_norm)
    for alike in _grouped(_gradients(parameters)):
        _shrink(alike, _norms(*alike, order=float(norm_type))[0], limit, eps=0.0)


def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Clamp every element of every gradient to ±`clip_value`."""
    limit = _limit("clip_grad_value_", "clip_value", clip_value)
    for alike in _grouped(_gradients(parameters)):
        arrays = [grad.array for grad in alike]
        if not seam.run_update("clip_value", arrays, [], {}, [], {"limit": limit}):
            for array in arrays:
                np.clip(array, -limit, limit, out=array)
        _count_edit(alike)


def _shrink(grads: list[Tensor], norm: Tensor, limit: float, eps: float) -> None:
    """g = g · min(1, limit/(norm + ε)), with one norm for all the gradients or one for each."""
    arrays = [grad.array for grad in grads]
    norms = move(norm.array, grads[0].device).astype(grads[0].dtype, copy=False)
    options = {"norm": norms, "limit": limit, "eps": eps}
    if not seam.run_update("clip_norm", arrays, [], {}, [], options):
        with np.errstate(all="ignore"):
            factors = np.where(norms + eps <= limit, 1, limit / (norms + eps))
            for i, array in enumerate(arrays):
                array *= factors[i] if factors.ndim else factors
    _count_edit(grads)


def _count_edit(grads: list[Tensor]) -> None:
    for grad in grads:
        grad._version[0] += 1
        began, edits, stale = grad._summed  # Unlike zeroing, clipping does not begin a new sum.
        grad._summed = (began, edits + 1, stale)


def _gradients(parameters: Tensors) -> list[Tensor]:
    """A parameter that is listed twice counts once, as it does for an optimizer."""
    given = [parameters] if isinstance(parameters, Tensor) else dict.fromkeys(parameters)
    return [param.grad for param in given if param.grad is not None]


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
