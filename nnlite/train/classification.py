"""Metrics of scores against labels. `dim` is the axis of the classes: 1, as for cross-entropy."""

import math
from typing import Any

import numpy as np

from nnlite.core.device import Array, array_module, device_of
from nnlite.data.samplers import require_count
from nnlite.train.metrics import Metric, Sums, counted_sum, shape_error
from nnlite.train.objective import Number


class Accuracy(Metric):
    """The share of targets whose class has the highest score.

    With a `threshold`, each score is a yes or no of its own: use 0 for logits, and 0.5 for
    probabilities.
    """

    name, higher_is_better = "accuracy", True

    def __init__(self, *, dim: int = 1, threshold: float | None = None, select: Any = None) -> None:
        super().__init__(select=select)
        self.dim, self.threshold = dim, threshold

    def measure(self, output: Array, target: Array, counted: Array | None) -> Sums:
        if self.threshold is not None:
            output = _one_score_each(self, output, target)
            return counted_sum((output > self.threshold) == (target > 0.5), counted)
        dim, labels, counted = _labels(self, self.dim, output, target, counted)
        return counted_sum(output.argmax(dim) == labels, counted)


class ErrorRate(Accuracy):
    """1 − accuracy."""

    name, higher_is_better = "error_rate", False

    def value(self, *sums: Array) -> Number:
        right, count = sums
        return (count - right) / count


class _AtK(Metric):
    higher_is_better = True

    def __init__(self, k: int, *, dim: int = 1, select: Any = None) -> None:
        super().__init__(select=select)
        self.k, self.dim = require_count(type(self).__name__, "k", k), dim
        self.name = f"{self.name}_at_{k}"

    def _credit(self, rank: Array) -> Array:
        raise NotImplementedError

    def measure(self, output: Array, target: Array, counted: Array | None) -> Sums:
        dim, labels, counted = _labels(self, self.dim, output, target, counted)
        scores = np.moveaxis(output, dim, -1)
        classes = array_module(device_of(scores)).arange(scores.shape[-1])
        known = np.clip(labels, 0, len(classes) - 1)
        own = np.take_along_axis(scores, known[..., None], -1)
        # A tie goes to the lower class, as for argmax, so equal scores do not all come first.
        behind = (scores < own) | ((scores == own) & (classes > known[..., None]))
        rank = len(classes) - behind.sum(-1)
        found = (rank <= self.k) & (labels == known) & ~np.isnan(own[..., 0])
        return counted_sum(found * self._credit(rank), counted)


class RecallAtK(_AtK):
    """The share of targets that are among the k highest scores."""

    name = "recall"

    def _credit(self, rank: Array) -> Array:
        return np.ones_like(rank)


class MRRAtK(_AtK):
    """The mean of 1/rank of the target's score, with 0 for a rank beyond k."""

    name = "mrr"

    def _credit(self, rank: Array) -> Array:
        return 1 / rank


class ROCAUC(Metric):
    """The chance that a random positive scores above a random negative. A tie counts as half.

    It takes one score for each 0-or-1 target, or two class scores along axis 1. It is exact, so it
    keeps every score until its epoch or validation ends.
    """

    name, higher_is_better = "auc", True

    def measure(self, output: Array, target: Array, counted: Array | None) -> Sums:
        if output.shape[1:2] == (2,) and output.ndim == target.ndim + 1:
            output = output[:, 1] - output[:, 0]
        scores = _one_score_each(self, output, target)
        # 1 for a positive, −1 for a negative, and 0 for padding.
        signs = (2 * (target > 0.5) - 1) * (1 if counted is None else counted)
        return [np.stack([scores.ravel(), signs.ravel()])]

    def merge(self, total: Sums, part: Sums) -> Sums:
        total = total + part
        # Joining only pieces of like size keeps them few, and copies each score rarely.
        while len(total) > 1 and total[-2].size <= 2 * total[-1].size:
            total[-2:] = [np.concatenate(total[-2:], 1)]
        return total

    def value(self, *sums: Array) -> Number:
        scores, signs = np.concatenate(sums, 1)
        if np.isnan(scores[signs != 0]).any():
            return math.nan
        positives, negatives = np.sort(scores[signs > 0]), np.sort(scores[signs < 0])
        below, up_to = (negatives.searchsorted(positives, side).sum() for side in ("left", "right"))
        return (below + up_to) / (2 * len(positives) * len(negatives))


def _one_score_each(metric: Metric, output: Array, target: Array) -> Array:
    if output.shape not in (target.shape, (*target.shape, 1)):
        raise shape_error(metric, [output.shape, target.shape], "one score for each target")
    return output.reshape(target.shape)


def _labels(
    metric: Metric, dim: int, output: Array, target: Array, counted: Array | None
) -> tuple[int, Array, Array | None]:
    """The axis of the classes, the targets as class indices, and which of those count."""
    shape = output.shape
    if len(shape) > 1 and -len(shape) <= dim < len(shape) and shape[dim] > 1:
        dim %= len(shape)
        if target.shape == shape[:dim] + shape[dim + 1 :]:
            return dim, target if target.dtype.kind == "i" else target.astype(np.int64), counted
        if target.shape == shape:
            return dim, target.argmax(dim), None if counted is None else counted.max(dim)
    raise shape_error(
        metric,
        [output.shape, target.shape],
        f"two or more classes on axis {dim}. Name their axis with dim=, or give Accuracy a "
        "threshold= for yes-or-no scores",
    )
