"""Losses that want one score, or one distance, to beat another by a margin."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from nnlite.core.value_checks import check_range
from nnlite.ops.activations import logsigmoid
from nnlite.ops.arithmetic import where
from nnlite.ops.counting import one_hot
from nnlite.ops.cross_entropy import checked_labels, checked_scores
from nnlite.ops.exporting import export
from nnlite.ops.losses import (
    as_rows,
    binary_cross_entropy_with_logits,
    broadcasting_to,
    check_reduction,
    chosen_reduction,
    matched,
    reduced,
)
from nnlite.ops.operands import (
    TensorLike,
    broadcast_shape,
    colocated,
    floating,
    integers,
    promoted,
)
from nnlite.ops.precision import widened
from nnlite.ops.similarity import pairwise_distance

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


def _finish(op: str, losses: Tensor, *reduction: Any) -> Tensor:
    check_reduction(op, chosen := chosen_reduction(*reduction))
    return reduced(losses, chosen)


def _comparable(op: str, *values: TensorLike) -> list[Tensor]:
    """They may broadcast, but must have as many axes: (N, 1) against (N,) is always a mistake."""
    tensors = promoted(op, *values, to_float=True)
    if len({x.ndim for x in tensors}) > 1:
        shapes = " and ".join(str(x.shape) for x in tensors)
        raise ValueError(f"{op}: got shapes {shapes}, expected as many axes in each")
    broadcast_shape(op, *(x.shape for x in tensors))
    return tensors


@export
@widened
def soft_margin_loss(
    input: TensorLike,
    target: TensorLike,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """log(1 + exp(−y·x)), for labels y of 1 or −1."""
    op = "soft_margin_loss"
    x = floating(op, input)
    y = broadcasting_to(op, "target", target, x)
    return _finish(op, -logsigmoid(y * x), size_average, reduce, reduction)


@export
@widened
def multilabel_soft_margin_loss(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`binary_cross_entropy_with_logits`, averaged over the last axis first."""
    op = "multilabel_soft_margin_loss"
    x, p = matched(op, input, target, "none")
    losses = binary_cross_entropy_with_logits(x, p, weight, reduction="none")
    return _finish(op, losses.mean(-1), size_average, reduce, reduction)


@export
@widened
def multi_margin_loss(
    input: TensorLike,
    target: TensorLike,
    p: int = 1,
    margin: float = 1.0,
    weight: TensorLike | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Σ max(0, margin − x[label] + x[other])ᵖ / C, for (N, C) or (C,) scores."""
    op = "multi_margin_loss"
    x, given = floating(op, input), integers(op, "class indices", target)
    if p not in (1, 2) or x.ndim > 2:
        raise ValueError(
            f"{op}: got p={p} and shape {x.shape}, expected 1 or 2, and (N, C) or (C,)"
        )
    rows, w = checked_scores(op, as_rows(x.reshape(x.shape or 1)), weight, "none")
    labels = checked_labels(op, rows, given.reshape(given.shape or 1).to(x.device), 0)
    hinges = (margin - rows.gather(1, labels[:, None]) + rows).relu() ** p
    losses = where(one_hot(labels, rows.shape[1]) == 1, 0, hinges).mean(1)
    losses = losses if w is None else losses * w[labels]
    return _finish(op, losses.reshape(given.shape), size_average, reduce, reduction)


@export
@widened
def multilabel_margin_loss(
    input: TensorLike,
    target: TensorLike,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Σ max(0, 1 − x[right] + x[wrong]) / C. A target row lists the right classes, up to a −1."""
    op = "multilabel_margin_loss"
    x = floating(op, input)
    labels = integers(op, "class indices", colocated(op, x, target)[1])
    if x.ndim > 2 or labels.shape != x.shape or 0 in x.shape[-1:]:
        raise ValueError(
            f"{op}: got shapes {x.shape} and {labels.shape}, expected both (N, C) or both (C,)"
        )
    rows, labels = (as_rows(t.reshape(t.shape or 1)) for t in (x, labels))
    check_range(op, "label", labels.array, -1, rows.shape[1])
    listed, labels = (labels < 0).cumsum(1) == 0, labels.clamp(min=0)
    is_wrong = labels.new_zeros(labels.shape).scatter_add(1, labels, listed.long()) == 0
    hinges = (1 - rows.gather(1, labels)[:, :, None] + rows[:, None]).relu()
    losses = where(listed[:, :, None] & is_wrong[:, None], hinges, 0).sum(1).mean(1)
    return _finish(op, losses.reshape(x.shape[:-1]), size_average, reduce, reduction)


@export
@widened
def margin_ranking_loss(
    input1: TensorLike,
    input2: TensorLike,
    target: TensorLike,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """max(0, margin − y·(x₁ − x₂)), where y is 1 if x₁ should rank higher, and else −1."""
    op = "margin_ranking_loss"
    a, b, y = _comparable(op, input1, input2, target)
    return _finish(op, (margin - y * (a - b)).clamp(min=0), size_average, reduce, reduction)


@export
@widened
def hinge_embedding_loss(
    input: TensorLike,
    target: TensorLike,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """A distance x where the label is 1, and max(0, margin − x) where it is −1."""
    op = "hinge_embedding_loss"
    x = floating(op, input)
    y = broadcasting_to(op, "target", target, x)
    losses = where(y != -1, x, 0) + where(y != 1, (margin - x).clamp(min=0), 0)
    return _finish(op, losses, size_average, reduce, reduction)


@export
@widened
def cosine_embedding_loss(
    input1: TensorLike,
    input2: TensorLike,
    target: TensorLike,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """1 − cos(x₁, x₂) where the label is 1, and max(0, cos − margin) where it is −1."""
    op = "cosine_embedding_loss"
    a, b = _comparable(op, input1, input2)
    _, y = colocated(op, a, target)
    if a.ndim not in (1, 2) or y.ndim != a.ndim - 1:
        raise ValueError(
            f"{op}: got shapes {a.shape} and {y.shape}, expected (N, D) and (N,), or (D,) and ()"
        )
    cos = (a * b).sum(-1) / ((a.square().sum(-1) + 1e-12) * (b.square().sum(-1) + 1e-12)).sqrt()
    broadcast_shape(op, cos.shape, y.shape)
    losses = where(y == 1, 1 - cos, 0) + where(y == -1, (cos - margin).clamp(min=0), 0)
    return _finish(op, losses, size_average, reduce, reduction)


def _triplet(
    op: str,
    given: Sequence[TensorLike],
    distance: Callable[[Tensor, Tensor], Tensor],
    margin: float,
    swap: bool,
) -> Tensor:
    if not margin > 0:
        raise ValueError(f"{op}: got margin={margin}, expected a positive number")
    anchor, positive, negative = _comparable(op, *given)
    far = distance(anchor, negative)
    far = far.minimum(distance(positive, negative)) if swap else far
    return (margin + distance(anchor, positive) - far).clamp(min=0)


@export
@widened
def triplet_margin_loss(
    anchor: TensorLike,
    positive: TensorLike,
    negative: TensorLike,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """max(0, margin + d(anchor, positive) − d(anchor, negative)), for `pairwise_distance` d.

    With `swap`, the negative's distance is to the nearer of the other two.
    """
    op, distance = "triplet_margin_loss", functools.partial(pairwise_distance, p=p, eps=eps)
    losses = _triplet(op, (anchor, positive, negative), distance, margin, swap)
    return _finish(op, losses, size_average, reduce, reduction)


@export
@widened
def triplet_margin_with_distance_loss(
    anchor: TensorLike,
    positive: TensorLike,
    negative: TensorLike,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_loss` with a distance of your own."""
    op = "triplet_margin_with_distance_loss"
    distance = pairwise_distance if distance_function is None else distance_function
    losses = _triplet(op, (anchor, positive, negative), distance, margin, swap)
    return _finish(op, losses, None, None, reduction)
