"""Losses that compare each prediction with a target of the same shape."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from nnlite.core.device import check_range
from nnlite.ops.activations import logsigmoid
from nnlite.ops.arithmetic import sub, where
from nnlite.ops.fusion import fused
from nnlite.ops.operands import TensorLike, colocated, is_tensor, promoted
from nnlite.ops.recording import record

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


def check_reduction(op: str, reduction: str, *others: str) -> None:
    if reduction not in ("mean", "sum", "none") and reduction not in others:
        known = ", ".join(map(repr, (*others, "mean", "sum")))
        raise ValueError(f"{op}: got reduction={reduction!r}, expected {known} or 'none'")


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


def l1_loss(input: TensorLike, target: TensorLike, *, reduction: str = "mean") -> Tensor:
    """The absolute error |input − target|."""
    x, y = matched("l1_loss", input, target, reduction)
    return reduce((x - y).abs(), reduction)


@fused
def _huber_loss(x: Tensor, target: Tensor, *, delta: float, reduction: str) -> Tensor:
    error = x - target
    inner = error.clamp(-delta, delta)
    return reduce(inner * (error - inner / 2), reduction)


def huber_loss(
    input: TensorLike, target: TensorLike, reduction: str = "mean", delta: float = 1.0
) -> Tensor:
    """Half the squared error up to an error of `delta`, and a straight line from there on."""
    if not delta > 0:
        raise ValueError(f"huber_loss: got delta={delta}, expected a positive number")
    x, y = matched("huber_loss", input, target, reduction)
    return _huber_loss(x, y, delta=float(delta), reduction=reduction)


def smooth_l1_loss(
    input: TensorLike, target: TensorLike, *, reduction: str = "mean", beta: float = 1.0
) -> Tensor:
    """`huber_loss` divided by its delta, `beta`, so that its straight part has slope 1."""
    if not beta >= 0:
        raise ValueError(f"smooth_l1_loss: got beta={beta}, expected 0 or more")
    x, y = matched("smooth_l1_loss", input, target, reduction)
    return huber_loss(x, y, reduction, beta) / beta if beta else l1_loss(x, y, reduction=reduction)


def times_log(p: Tensor, log_q: Tensor) -> Tensor:
    """p·log q, where 0·log 0 is 0."""
    return p * where((p == 0) & (log_q == -math.inf), 0, log_q)


@fused
def _binary_cross_entropy(
    q: Tensor, target: Tensor, weight: Tensor | None, *, reduction: str
) -> Tensor:
    def logs(q: Tensor) -> tuple[Tensor, Tensor]:
        return q.log().clamp(min=-100), (-q).log1p().clamp(min=-100)

    log_yes, log_no = logs(q.detach())
    # Written out, since the clamp's own slope of 0 would let a confident mistake stand for ever.
    losses = record(
        "binary_cross_entropy",
        -(target * log_yes + (1 - target) * log_no).array,
        (q, lambda g: g * (q - target) / (q * (1 - q)).clamp(min=1e-12)),
        (target, lambda g: -g * sub(*logs(q))),
    )
    return reduce(losses if weight is None else weight * losses, reduction)


def binary_cross_entropy(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    *,
    reduction: str = "mean",
) -> Tensor:
    """−(p·log q + (1 − p)·log(1 − q)), for probabilities q and p. Each log stops at −100."""
    op = "binary_cross_entropy"
    q, p = matched(op, input, target, reduction)
    _check_probabilities(op, "an input", q, f" For raw scores, use {op}_with_logits")
    _check_probabilities(op, "a target", p, "")
    return _binary_cross_entropy(q, p, _weight(op, "weight", weight, q), reduction=reduction)


@fused
def _binary_cross_entropy_with_logits(
    x: Tensor, target: Tensor, weight: Tensor | None, pos_weight: Tensor | None, *, reduction: str
) -> Tensor:
    yes, no = times_log(target, logsigmoid(x)), times_log(1 - target, logsigmoid(-x))
    losses = -(yes if pos_weight is None else pos_weight * yes) - no
    return reduce(losses if weight is None else weight * losses, reduction)


def binary_cross_entropy_with_logits(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    *,
    reduction: str = "mean",
    pos_weight: TensorLike | None = None,
) -> Tensor:
    """`binary_cross_entropy` of sigmoid(input), exact however large the input is.

    `weight` scales each loss, and `pos_weight` only its term for the positive class.
    """
    op = "binary_cross_entropy_with_logits"
    x, p = matched(op, input, target, reduction)
    weights = _weight(op, "weight", weight, x), _weight(op, "pos_weight", pos_weight, x)
    return _binary_cross_entropy_with_logits(x, p, *weights, reduction=reduction)


def kl_div(
    input: TensorLike, target: TensorLike, *, reduction: str = "mean", log_target: bool = False
) -> Tensor:
    """p·(log p − log q), for an input of log q and a target of p, or of log p.

    The divergence of each sample, averaged over the batch, is reduction="batchmean".
    """
    check_reduction("kl_div", reduction, "batchmean")
    log_q, p = matched("kl_div", input, target, "none")
    p, log_p = (p.exp(), p) if log_target else (p, where(p == 0, 1, p).log())
    losses = times_log(p, log_p) - times_log(p, log_q)
    if reduction == "batchmean":
        return losses.sum() / len(losses) if losses.ndim else losses
    return reduce(losses, reduction)


def _weight(op: str, what: str, given: TensorLike | None, x: Tensor) -> Tensor | None:
    """A weight that broadcasts to the prediction x, in its dtype."""
    if given is None:
        return None
    _, weight = colocated(op, x, given)
    pairs = zip(weight.shape[::-1], x.shape[::-1], strict=False)
    if weight.ndim > x.ndim or any(size not in (1, full) for size, full in pairs):
        raise ValueError(
            f"{op}: got a {what} of shape {weight.shape}, expected one that broadcasts to {x.shape}"
        )
    return weight.to(x.dtype)


def _check_probabilities(op: str, what: str, x: Tensor, advice: str) -> None:
    outside = ((x < 0) | (x > 1)).array
    try:
        check_range(op, what, outside.astype(np.int64), 0, 1)
    except IndexError:
        got = float(x.array[outside][0])
        raise ValueError(f"{op}: got {what} of {got:g}, expected 0 to 1.{advice}") from None
