"""Losses for classification: −Σ weight·p·log q, for target probabilities p and predicted ones q."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nnlite.core.device import check_range
from nnlite.ops.arithmetic import where
from nnlite.ops.fusion import fused
from nnlite.ops.indexing import take_along
from nnlite.ops.losses import check_reduction, matched, reduce, times_log
from nnlite.ops.operands import TensorLike, alike, colocated, integers, is_tensor, read
from nnlite.ops.recording import wrap

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


def _row_losses(logits: Tensor, p: Tensor, weight: Tensor | None, smoothing: float) -> Tensor:
    """The loss of each row of (N, C) logits, against target probabilities of the same shape."""
    if smoothing:
        p = p * (1 - smoothing) + smoothing / logits.shape[1]
    terms = times_log(p, logits.log_softmax(1))
    return -(terms if weight is None else weight * terms).sum(1)


@fused
def _cross_entropy(
    logits: Tensor,
    labels: Tensor,
    weight: Tensor | None,
    *,
    ignore_index: int,
    label_smoothing: float,
    reduction: str,
) -> Tensor:
    counted = labels != ignore_index
    classes = wrap(labels.xp.arange(logits.shape[1]))
    p = ((labels[:, None] == classes) & counted[:, None]).to(logits.dtype)  # One-hot rows.
    losses = _row_losses(where(counted[:, None], logits, 0), p, weight, label_smoothing)
    shares = (p if weight is None else p * weight).sum(1)
    return _reduce_counted(where(counted, losses, 0), shares, reduction)


def _reduce_counted(losses: Tensor, shares: Tensor, reduction: str) -> Tensor:
    """The mean is over the weight of the labels that count. If none does, it is 0."""
    if reduction != "mean":
        return reduce(losses, reduction)
    total = shares.sum()
    return losses.sum() / where(total == 0, 1, total)


def cross_entropy(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Softmax and negative log-likelihood in one, for raw scores of shape (N, C, ...) or (C,).

    The target holds class indices, without the C axis, or probabilities, in the input's shape.
    """
    op = "cross_entropy"
    logits, weight = _scores(op, input, weight, reduction)
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"{op}: got label_smoothing={label_smoothing}, expected 0 to 1")
    given = read(op, target)
    if given.array.dtype.kind == "f" and given.ndim == logits.ndim:
        if ignore_index >= 0:
            raise ValueError(f"{op}: got ignore_index with probabilities, expected class indices")
        logits, p = matched(op, logits, target, reduction)
        losses = _row_losses(_rows(logits), _rows(p), weight, label_smoothing)
        without_classes = logits.shape[:1] + logits.shape[2:] if logits.ndim > 1 else ()
        return reduce(losses.reshape(without_classes), reduction)
    labels = _labels(op, logits, target, ignore_index)
    loss = _cross_entropy(
        _rows(logits),
        labels,
        weight,
        ignore_index=int(ignore_index),
        label_smoothing=float(label_smoothing),
        reduction=reduction,
    )
    return loss.reshape(given.shape) if reduction == "none" else loss


def nll_loss(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """−input[label], for an input that holds log-probabilities already."""
    log_q, weight = _scores("nll_loss", input, weight, reduction)
    labels = _labels("nll_loss", log_q, target, ignore_index)
    counted = labels != ignore_index
    labels = where(counted, labels, 0)
    shares = counted.to(log_q.dtype)
    if weight is not None:
        shares = shares * take_along(weight, 0, labels.array)
    picked = take_along(_rows(log_q), 1, labels.array[:, None]).squeeze(1)
    losses = -where(counted, picked, 0) * shares
    return _reduce_counted(losses.reshape(target.shape), shares, reduction)


def _scores(
    op: str, input: TensorLike, weight: TensorLike | None, reduction: str
) -> tuple[Tensor, Tensor | None]:
    check_reduction(op, reduction)
    x, w = alike(op, input, weight)
    classes = x.shape[1:2] or x.shape
    if classes in ((), (0,)):
        raise ValueError(
            f"{op}: got an input of shape {x.shape}, expected (N, C, ...) or (C,) with C > 0"
        )
    if w is not None and w.shape != classes:
        raise ValueError(f"{op}: got a weight of shape {w.shape}, expected {classes}")
    if w is not None and w.requires_grad:
        raise ValueError(f"{op}: got class weights that need a gradient, expected constants")
    return x, w


def _rows(x: Tensor) -> Tensor:
    """(N, C, ...) or (C,) as a matrix, with one row for each prediction."""
    if x.ndim == 2:
        return x
    return x.unsqueeze(0) if x.ndim == 1 else x.movedim(1, -1).flatten(0, -2)


def _labels(op: str, scores: Tensor, target: TensorLike, ignore_index: int) -> Tensor:
    """Checked class indices, one for each of the `_rows`."""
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
