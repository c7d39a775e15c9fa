"""Samples as they are stored, and what their labels stand for."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nnlite.core.device import Array
from nnlite.data.cells import number_name

_FEW_CLASSES = 20


@dataclass
class Column:
    """A table's column is stored as one number a row: NaN for a gap, and else by its kind."""

    #: "number"; "date", as seconds since 1970; or "category", as a place in `categories` or -1.
    kind: str = "number"
    categories: list[str] = field(default_factory=list)
    day_first: bool | None = None
    #: Whether the model gets an input for a gap, and one for any category that is not listed.
    has_gaps: bool = False
    has_others: bool = False
    #: The seconds in each cycle that the model is shown a date's place in.
    periods: list[float] = field(default_factory=list)


@dataclass
class Schema:
    """Which columns of a table a run was trained on."""

    #: The name of every column, or None for each if there was no header.
    names: list[str | None]
    #: Positions in that list.
    features: list[int]
    label: int
    #: One for each feature.
    columns: list[Column]
    missing: list[str] = field(default_factory=list)

    def title(self, position: int) -> str:
        return (self.names[position] or f"column {position}")[:40]


class Samples(NamedTuple):
    #: Where they are from, for messages.
    source: str
    inputs: Array
    #: Numbers, or places in `classes`. Empty if the samples are to be predicted for.
    labels: Array = np.empty(0)
    classes: list[str] | None = None
    schema: Schema | None = None

    def hold_out(self, share: float) -> tuple[Samples, Samples]:
        """The rest, and that share: the same whatever the seed, so that runs can be compared."""
        if (count := len(self.labels)) < 2:
            raise ValueError(f"{self.source} has too few samples to hold some out of training")
        order, cut = np.random.default_rng(0).permutation(count), max(1, int(count * share))
        rest, held = (
            self._replace(inputs=self.inputs[rows], labels=self.labels[rows])
            for rows in (order[cut:], order[:cut])
        )
        return rest, held

    def named_labels(self) -> tuple[list[str], Array]:
        if self.classes:
            return self.classes, self.labels
        values, places = np.unique(self.labels, return_inverse=True)
        return list(map(number_name, values)), places

    def find_classes(self, task: str | None) -> list[str] | None:
        """The classes, or None if the labels are amounts to regress on."""
        if task == "regress" or (task is None and not self.classes and self._are_amounts()):
            return None
        names, count = self.named_labels()[0], len(self.labels)
        if not 2 <= len(names) <= max(100, count // 2):
            raise ValueError(
                f"{self.source}: got {len(names):,} distinct labels, such as {names[0][:40]!r}, "
                f"for {count:,} samples, expected several classes with several samples each"
            )
        return names

    def _are_amounts(self) -> bool:
        values, counts = np.unique(self.labels.astype(np.float64), return_counts=True)
        if (values % 1).any():
            return True
        if len(values) <= _FEW_CLASSES:  # A short table's prices are far apart, and seldom repeat.
            return bool(len(values) > 5 and counts.mean() < 2 and np.ptp(values) > 2 * len(values))
        if values[0] not in (0, 1) or values[-1] >= 2 * len(values):
            return True
        # Ages and counts thin out towards the top. Numbered classes have no reason to.
        thins_out = 20 * counts[-len(counts) // 4 :].sum() < counts.sum()
        return bool(self.inputs.ndim == 2 and (thins_out or counts.mean() < 5))


def labelled(source: str, inputs: Any, labels: Any) -> Samples:
    inputs, labels = checked(source, inputs), np.asarray(labels)
    if labels.dtype == object and all(isinstance(x, str) for x in labels.flat):  # From pandas.
        labels = labels.astype(str)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    if labels.shape != inputs.shape[:1] or labels.dtype.kind not in "biufSU":
        raise ValueError(
            f"{source}: got {labels.dtype} labels of shape {labels.shape}, expected "
            f"{len(inputs)} numbers, names or one-hot rows"
        )
    if labels.dtype.kind not in "SU":
        return Samples(source, inputs, checked(f"{source}, labels", labels)[:, 0])
    names, places = np.unique(labels, return_inverse=True)
    classes = [x.decode(errors="replace") if isinstance(x, bytes) else x for x in names.tolist()]
    return Samples(source, inputs, places, classes)


def checked(source: str, given: Any) -> Array:
    """Rows or images of finite numbers. A vector becomes rows of one."""
    inputs = np.asarray(given)
    if inputs.dtype.kind not in "biuf" or not 1 <= inputs.ndim <= 4 or inputs.size == 0:
        got = f"got {inputs.dtype} of shape {inputs.shape}"
        raise ValueError(f"{source}: {got}, expected rows or images of numbers")
    if inputs.dtype.kind == "f" and not (finite := np.isfinite(inputs)).all():
        place = np.unravel_index(finite.argmin(), inputs.shape)
        raise ValueError(f"{source}: got {inputs[place]} in sample {place[0]}, expected a number")
    return inputs[:, None] if inputs.ndim == 1 else inputs
