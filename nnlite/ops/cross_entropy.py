"""The loss for classification: −Σ p·log q, for target probabilities p and predicted ones q.

q is the softmax of the logits, and p is 1 at the label and 0 elsewhere. The gradient is q − p.
Class weights, smoothing, ignored labels and the mean over the batch only change p.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from nnlite.core.apply import apply
from nnlite.core.op import Op
from nnlite.core.primitives import EXP, LOG, SUM, WHERE
from nnlite.core.value_checks import check_range
from nnlite.ops.counting import ONE_HOT
from nnlite.ops.exporting import export
from nnlite.ops.losses import (
    against_probabilities,
    as_rows,
    check_reduction,
    chosen_reduction,
    times_log,
)
from nnlite.ops.operands import TensorLike, colocated, integers, is_tensor, read, same_dtype

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


def below_zero(x: Any, dim: int) -> Any:
    """Softmax ignores a shift of its input. This shift keeps eˣ from overflowing."""
    return x - x.max(dim, keepdims=True) if x.size else x


def _log_softmax(x: Any, *, dim: int) -> Any:
    x = below_zero(x, dim)
    return x - LOG(SUM(EXP(x), dims=(dim,), keepdim=True))


LOG_SOFTMAX = Op(
    "log_softmax",
    _log_softmax,
    lambda g, result, dim: g - EXP(result) * SUM(g, dims=(dim,), keepdim=True),
    kind="along_dim",
)


def _p_and_log_q(
    logits: Any, labels: Any, weight: Any, ignore_index: int, smoothing: float, reduction: str
) -> tuple[Any, Any]:
    """Two matrices like the logits. p says how much each class of each row counts in the loss."""
    counted, classes = (labels != ignore_index)[:, None], logits.shape[1]
    one_hot = ONE_HOT(labels, count=classes, dtype=logits.dtype) * counted
    p = WHERE(counted, one_hot * (1 - smoothing) + smoothing / classes, 0) if smoothing else one_hot
    if weight is not None:
        p, one_hot = p * weight, one_hot * weight
    if reduction == "mean":  # It is over the weight of the labels that count.
        total = SUM(one_hot, dims=(0, 1), keepdim=True)
        p = p / WHERE(total == 0, 1, total)
    return p, LOG_SOFTMAX(WHERE(counted, logits, 0), dim=1)


def _cross_entropy(
    logits: Any,
    labels: Any,
    weight: Any,
    *,
    ignore_index: int,
    label_smoothing: float,
    reduction: str,
) -> Any:
    p, log_q = _p_and_log_q(logits, labels, weight, ignore_index, label_smoothing, reduction)
    return SUM(-times_log(p, log_q), dims=(1,) if reduction == "none" else (0, 1), keepdim=False)


def _q_minus_p(
    g: Any,
    logits: Any,
    labels: Any,
    weight: Any,
    ignore_index: int,
    label_smoothing: float,
    reduction: str,
) -> Any:
    """The gradient is the prediction less the target, each row scaled by how much it counts."""
    p, log_q = _p_and_log_q(logits, labels, weight, ignore_index, label_smoothing, reduction)
    share = SUM(p, dims=(1,), keepdim=True)
    return WHERE(share == 0, 0, g[..., None]) * (EXP(log_q) * share - p)


CROSS_ENTROPY = Op("cross_entropy", _cross_entropy, _q_minus_p, None, None, kind="reduction")


@export
def cross_entropy(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Softmax and negative log-likelihood in one, for raw scores of shape (N, C, ...) or (C,).

    The target holds class indices, without the C axis, or probabilities, in the input's shape.
    """
    reduction = chosen_reduction(size_average, reduce, reduction)
    op = "cross_entropy"
    logits, weight = checked_scores(op, input, weight, reduction)
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"{op}: got label_smoothing={label_smoothing}, expected 0 to 1")
    given = read(op, target)
    if given.array.dtype.kind in "fV" and given.ndim == logits.ndim:
        return against_probabilities(
            logits, target, weight, ignore_index, reduction, label_smoothing
        )
    labels = checked_labels(op, logits, target, ignore_index)
    loss: Tensor = apply(
        CROSS_ENTROPY,
        as_rows(logits),
        labels,
        weight,
        ignore_index=int(ignore_index),
        label_smoothing=float(label_smoothing),
        reduction=reduction,
    )
    return loss.reshape(given.shape) if reduction == "none" else loss


def checked_scores(
    op: str, input: TensorLike, weight: TensorLike | None, reduction: str
) -> tuple[Tensor, Tensor | None]:
    check_reduction(op, reduction)
    x, w = same_dtype(op, input, weight)
    classes = x.array.shape[1:2] or x.array.shape
    if classes in ((), (0,)):
        raise ValueError(
            f"{op}: got an input of shape {x.shape}, expected (N, C, ...) or (C,) with C > 0"
        )
    if w is not None and w.shape != classes:
        raise ValueError(f"{op}: got a weight of shape {w.shape}, expected {classes}")
    if w is not None and w.requires_grad:
        raise ValueError(f"{op}: got class weights that need a gradient, expected constants")
    return x, w


def checked_labels(op: str, scores: Tensor, target: TensorLike, ignore_index: int) -> Tensor:
    """Checked class indices, one for each of the `as_rows`."""
    labels, shape = integers(op, "class indices", target), scores.array.shape
    expected, classes = (shape[:1] + shape[2:], shape[1]) if len(shape) > 1 else ((), shape[0])
    if labels.array.shape != expected:
        raise ValueError(
            f"{op}: got a target of shape {labels.shape} for an input of shape {shape}, "
            f"expected {expected}"
        )
    check_range(op, "label", labels.array, 0, classes, ignore_index)
    if type(labels.array) is not type(scores.array):
        _, labels = colocated(op, scores, labels if is_tensor(target) else labels.array)
    return labels if labels.ndim == 1 else labels.flatten()
