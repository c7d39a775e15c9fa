"""Losses that compare each prediction with a target of the same shape."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nnlite.ops.operands import TensorLike, is_tensor, promoted
from nnlite.ops.recording import fused

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


def check_reduction(op: str, reduction: str) -> None:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"{op}: got reduction={reduction!r}, expected 'mean', 'sum' or 'none'")


def reduce(losses: Tensor, reduction: str) -> Tensor:
    if reduction == "none":
        return losses
    return losses.mean() if reduction == "mean" else losses.sum()


def matched(
    op: str, input: TensorLike, target: TensorLike, reduction: str
) -> tuple[Tensor, Tensor]:
    """A prediction and its target. Broadcasting them would train on nonsense, so it is refused."""
    check_reduction(op, reduction)
    if (
        is_tensor(input)
        and is_tensor(target)
        and input.dtype == target.dtype
        and input.is_floating_point()
        and type(input.array) is type(target.array)
    ):
        x, y = input, target
    else:
        x, y = promoted(op, input, target, to_float=True)
    if x.array.shape != y.array.shape:
        raise ValueError(
            f"{op}: got a prediction of shape {x.shape} and a target of shape {y.shape}, "
            "expected the same shape"
        )
    return x, y


@fused
def _mse_loss(x: Tensor, target: Tensor, *, reduction: str) -> Tensor:
    return reduce((x - target).square(), reduction)


def mse_loss(input: TensorLike, target: TensorLike, *, reduction: str = "mean") -> Tensor:
    """The squared error (input − target)²."""
    return _mse_loss(*matched("mse_loss", input, target, reduction), reduction=reduction)
