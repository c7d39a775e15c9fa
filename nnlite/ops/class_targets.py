"""The forms that scores and targets take in classification, and the losses for the less usual."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nnlite.core.value_checks import check_range
from nnlite.ops.arithmetic import where
from nnlite.ops.exporting import export
from nnlite.ops.indexing import take_along
from nnlite.ops.losses import check_reduction, chosen_reduction, matched, reduced, times_log
from nnlite.ops.operands import TensorLike, colocated, integers, is_tensor, same_dtype
from nnlite.ops.precision import widened

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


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


def as_rows(x: Tensor) -> Tensor:
    """(N, C, ...) or (C,) as a matrix, with one row for each prediction."""
    if x.ndim == 2:
        return x
    return (
        x.unsqueeze(0)
        if x.ndim == 1
        else x.movedim(1, -1).view(x.numel() // x.shape[1], x.shape[1])
    )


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


@export
@widened
def nll_loss(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """−input[label], for an input that holds log-probabilities already."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    log_q, weight = checked_scores("nll_loss", input, weight, reduction)
    labels = checked_labels("nll_loss", log_q, target, ignore_index)
    counted = labels != ignore_index
    labels = where(counted, labels, 0)
    shares = counted.to(log_q.dtype)
    if weight is not None:
        shares = shares * take_along(weight, 0, labels)
    picked = take_along(as_rows(log_q), 1, labels[:, None]).squeeze(1)
    losses = -where(counted, picked, 0) * shares
    if reduction != "mean":
        return reduced(losses.reshape(target.shape), reduction)
    total = shares.sum()
    return losses.sum() / (total + (total == 0))
