"""Losses that compare each prediction with a target of the same shape."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from nnlite.core.apply import apply
from nnlite.core.events import event
from nnlite.core.numerics import accurate_sum
from nnlite.core.op import Op
from nnlite.core.primitives import EXP, LOG, WHERE
from nnlite.core.value_checks import check_range
from nnlite.ops.arithmetic import CLAMP, CLAMP_MIN, where
from nnlite.ops.elementwise import LOG1P, SIGMOID
from nnlite.ops.exporting import export
from nnlite.ops.operands import TensorLike, colocated, promoted
from nnlite.ops.precision import widened

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


def check_reduction(op: str, reduction: str, *others: str) -> None:
    if reduction not in ("mean", "sum", "none") and reduction not in others:
        known = ", ".join(map(repr, (*others, "mean", "sum")))
        raise ValueError(f"{op}: got reduction={reduction!r}, expected {known} or 'none'")


def chosen_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """PyTorch's two older options overrule `reduction`, if either is given."""
    if size_average is None and reduce is None:
        return reduction
    if reduce is not None and not reduce:
        return "none"
    return "mean" if size_average is None or size_average else "sum"


def reduced(losses: Tensor, reduction: str) -> Tensor:
    if reduction == "none":
        return losses
    return losses.mean() if reduction == "mean" else losses.sum()


def matched(
    op: str, input: TensorLike, target: TensorLike, reduction: str
) -> tuple[Tensor, Tensor]:
    """A prediction and its target. Broadcasting them would train on nonsense, so it is refused."""
    check_reduction(op, reduction)
    x, y = promoted(op, input, target, to_float=True)
    if x.array.shape != y.array.shape:
        shorter, longer = sorted([x.shape, y.shape], key=len)
        if longer == (1,) * (len(longer) - len(shorter)) + shorter:  # No element is used twice.
            return x.reshape(longer), y.reshape(longer)
        raise ValueError(
            f"{op}: got a prediction of shape {x.shape} and a target of shape {y.shape}, "
            "expected the same shape"
        )
    return x, y


def _share(x: Any, reduction: str) -> float:
    """How much each loss counts in the result."""
    return 1 / (math.prod(x.shape) or 1) if reduction == "mean" else 1.0


def _reduced(losses: Any, reduction: str) -> Any:
    """`reduced`, for an op's value."""
    if reduction == "none":
        return losses
    total = accurate_sum(losses.ravel("K"), (0,), False)
    return total / losses.size if reduction == "mean" else total


MSE_LOSS = Op(
    "mse_loss",
    lambda x, target, *, reduction: _reduced(np.square(x - target), reduction),
    lambda g, x, target, reduction: (x - target) * (g * (2 * _share(x, reduction))),
    lambda g, x, target, reduction: (target - x) * (g * (2 * _share(x, reduction))),
    kind="reduction",
)


@export
@widened
def mse_loss(
    input: TensorLike,
    target: TensorLike,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: TensorLike | None = None,
) -> Tensor:
    """The squared error (input − target)²."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    x, y = matched("mse_loss", input, target, reduction)
    if weight is not None:
        return _weighted("mse_loss", (x - y).square(), weight, reduction)
    return apply(MSE_LOSS, x, y, reduction=reduction)


def _weighted(op: str, losses: Tensor, weight: TensorLike, reduction: str) -> Tensor:
    """The mean is over the sum of the weights."""
    shares: Tensor = broadcasting_to(op, "weight", weight, losses).expand(losses.shape)
    weighted = shares * losses
    return weighted.sum() / shares.sum() if reduction == "mean" else reduced(weighted, reduction)


@export
@widened
def l1_loss(
    input: TensorLike,
    target: TensorLike,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: TensorLike | None = None,
) -> Tensor:
    """The absolute error |input − target|."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    x, y = matched("l1_loss", input, target, reduction)
    if weight is not None:
        return _weighted("l1_loss", (x - y).abs(), weight, reduction)
    return reduced((x - y).abs(), reduction)


def _huber_loss(x: Any, target: Any, *, delta: float, reduction: str) -> Any:
    inner = CLAMP(error := x - target, -delta, delta)
    return _reduced(inner * (error - inner / 2), reduction)


HUBER_LOSS = Op(
    "huber_loss",
    _huber_loss,
    lambda g, x, target, delta, reduction: (
        CLAMP(x - target, -delta, delta) * (g * _share(x, reduction))
    ),
    lambda g, x, target, delta, reduction: (
        CLAMP(target - x, -delta, delta) * (g * _share(x, reduction))
    ),
    kind="reduction",
)


@export
@widened
def huber_loss(
    input: TensorLike,
    target: TensorLike,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: TensorLike | None = None,
) -> Tensor:
    """Half the squared error up to an error of `delta`, and a straight line from there on."""
    if not delta > 0:
        raise ValueError(f"huber_loss: got delta={delta}, expected a positive number")
    x, y = matched("huber_loss", input, target, reduction)
    if weight is not None:
        shares = broadcasting_to("huber_loss", "weight", weight, x)
        return reduced(shares * huber_loss(x, y, "none", delta), reduction)
    return apply(HUBER_LOSS, x, y, delta=float(delta), reduction=reduction)


@export
@widened
def smooth_l1_loss(
    input: TensorLike,
    target: TensorLike,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """`huber_loss` divided by its delta, `beta`, so that its straight part has slope 1."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    if not beta >= 0:
        raise ValueError(f"smooth_l1_loss: got beta={beta}, expected 0 or more")
    x, y = matched("smooth_l1_loss", input, target, reduction)
    return huber_loss(x, y, reduction, beta) / beta if beta else l1_loss(x, y, reduction=reduction)


def times_log(p: Any, log_q: Any) -> Any:
    """p·log q, where 0·log 0 is 0."""
    return p * WHERE((p == 0) & (log_q == -math.inf), 0, log_q)


def _logs(q: Any) -> tuple[Any, Any]:
    return CLAMP_MIN(LOG(q), -100), CLAMP_MIN(LOG1P(-q), -100)


def _binary_cross_entropy(q: Any, target: Any) -> Any:
    log_yes, log_no = _logs(q)
    return -(target * log_yes + (1 - target) * log_no)


# Not the clamp's own slope of 0, which would let a confident mistake stand for ever.
BINARY_CROSS_ENTROPY = Op(
    "binary_cross_entropy",
    _binary_cross_entropy,
    lambda g, q, target: g * (q - target) / CLAMP_MIN(q * (1 - q), 1e-12),
    lambda g, q: -g * operator.sub(*_logs(q)),
)


@export
@widened
def binary_cross_entropy(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """−(p·log q + (1 − p)·log(1 − q)), for probabilities q and p. Each log stops at −100."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    op = "binary_cross_entropy"
    q, p = matched(op, input, target, reduction)
    _check_probabilities(op, "an input", q, f" For raw scores, use {op}_with_logits")
    _check_probabilities(op, "a target", p, "")
    losses, scale = apply(BINARY_CROSS_ENTROPY, q, p), broadcasting_to(op, "weight", weight, q)
    return reduced(losses if scale is None else scale * losses, reduction)


def _log_sigmoid(x: Any) -> Any:
    return WHERE(x < 0, x, 0) - LOG1P(EXP(WHERE(x < 0, x, -x)))


BINARY_CROSS_ENTROPY_WITH_LOGITS = Op(
    "binary_cross_entropy_with_logits",
    lambda x, yes, no: -times_log(yes, _log_sigmoid(x)) - times_log(no, _log_sigmoid(-x)),
    lambda g, x, yes, no: g * (no * SIGMOID(x) - yes * SIGMOID(-x)),
    lambda g, x: -g * _log_sigmoid(x),
    lambda g, x: -g * _log_sigmoid(-x),
)


@export
@widened
def binary_cross_entropy_with_logits(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: TensorLike | None = None,
) -> Tensor:
    """`binary_cross_entropy` of sigmoid(input), exact however large the input is.

    `weight` scales each loss, and `pos_weight` only its term for the positive class.
    """
    reduction = chosen_reduction(size_average, reduce, reduction)
    op = "binary_cross_entropy_with_logits"
    x, p = matched(op, input, target, reduction)
    scale, for_yes = (
        broadcasting_to(op, "weight", weight, x),
        broadcasting_to(op, "pos_weight", pos_weight, x),
    )
    losses = apply(
        BINARY_CROSS_ENTROPY_WITH_LOGITS, x, p if for_yes is None else for_yes * p, 1 - p
    )
    return reduced(losses if scale is None else scale * losses, reduction)


@export
@widened
def kl_div(
    input: TensorLike,
    target: TensorLike,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """p·(log p − log q), for an input of log q and a target of p, or of log p.

    The divergence of each sample, averaged over the batch, is reduction="batchmean".
    """
    reduction = chosen_reduction(size_average, reduce, reduction)
    check_reduction("kl_div", reduction, "batchmean")
    log_q, p = matched("kl_div", input, target, "none")
    p, log_p = (p.exp(), p) if log_target else (p, where(p == 0, 1, p).log())
    losses: Tensor = times_log(p, log_p) - times_log(p, log_q)
    if reduction == "batchmean":
        return losses.sum() / len(losses) if losses.ndim else losses
    return reduced(losses, reduction)


def broadcasting_to(op: str, what: str, given: TensorLike | None, x: Tensor) -> Any:
    """A weight or a label that broadcasts to the prediction x, in its dtype. None stays None."""
    if given is None:
        return None
    _, weight = colocated(op, x, given)
    pairs = zip(weight.shape[::-1], x.shape[::-1], strict=False)
    if weight.ndim > x.ndim or any(size not in (1, full) for size, full in pairs):
        raise ValueError(
            f"{op}: got a {what} of shape {weight.shape}, expected one that broadcasts to {x.shape}"
        )
    return weight.to(x.dtype)


@event("check")
def _check_probabilities(op: str, what: str, x: Tensor, advice: str) -> None:
    if not x.is_cuda and x.array.min(initial=0) >= 0 and x.array.max(initial=0) <= 1:
        return
    outside = ((x < 0) | (x > 1)).array
    try:
        check_range(op, what, outside.astype(np.int64), 0, 1)
    except IndexError:
        got = float(x.array[outside][0])
        raise ValueError(f"{op}: got {what} of {got:g}, expected 0 to 1.{advice}") from None


def as_rows(x: Tensor) -> Tensor:
    """(N, C, ...) or (C,) as a matrix, with one row for each prediction."""
    if x.ndim <= 2:
        return x if x.ndim == 2 else x.unsqueeze(0)
    pixels = x.movedim(1, -1)
    pixels = pixels if pixels.array.flags.c_contiguous else pixels.contiguous()
    return pixels.view(x.numel() // x.shape[1], x.shape[1])


@widened
def against_probabilities(
    logits: Tensor,
    target: TensorLike,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    smoothing: float,
) -> Tensor:
    """`cross_entropy` for a target in the shape of the logits."""
    if ignore_index >= 0:
        raise ValueError(
            "cross_entropy: got ignore_index with probabilities, expected class indices"
        )
    logits, p = matched("cross_entropy", logits, target, reduction)
    rows, p = as_rows(logits), as_rows(p)
    if smoothing:
        p = p * (1 - smoothing) + smoothing / rows.shape[1]
    terms = times_log(p, rows.log_softmax(1))
    losses = -(terms if weight is None else weight * terms).sum(1)
    without_classes = logits.shape[:1] + logits.shape[2:] if logits.ndim > 1 else ()
    return reduced(losses.reshape(without_classes), reduction)
