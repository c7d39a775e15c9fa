"""What a rank has to say about its batches, besides their gradient, as one vector of numbers."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnlite.core.device import Array
from nnlite.core.tensor import Tensor
from nnlite.core.tensor_base import wrap
from nnlite.train import step
from nnlite.train.batches import Indexed
from nnlite.train.metrics import RunningMetrics, on_host
from nnlite.train.state import TrainState


def pack(lists: Sequence[Sequence[Any]]) -> Array:
    """Lists of arrays and numbers as float64: a length, then each shape and its values."""
    parts = []
    for items in lists:
        parts.append(np.array([len(items)], float))
        for array in map(on_host, items):
            parts += [np.array([array.ndim, *array.shape], float), array.reshape(-1)]
    return np.concatenate(parts)


def unpack(vector: Array) -> Iterator[list[Array]]:
    position = 0

    def take(count: int) -> Array:
        nonlocal position
        position += count
        return vector[position - count : position]

    while position < len(vector):
        items = []
        for _ in range(int(take(1)[0])):
            shape = take(int(take(1)[0])).astype(int)
            items.append(take(math.prod(shape)).reshape(shape))
        yield items


def sums_of(figures: RunningMetrics) -> list[list[Any]]:
    return [figures.sums.get(name, []) for name in ("loss", *figures.metrics)]


def add_sums(figures: RunningMetrics, sums: Iterable[list[Array]]) -> None:
    """Count the batches of a process, if it had any."""
    named = zip(("loss", *figures.metrics), sums, strict=True)
    figures.merge({name: [x if x.ndim else x.item() for x in part] for name, part in named if part})


@dataclass
class Report:
    """The outcome of one rank's batches for one update."""

    samples: int
    #: For each parameter, whether it got a gradient.
    used: Array
    #: Those of the loss, and of each metric.
    sums: list[list[Any]]
    #: For each batch, its indices and its samples' losses, as far as these are known.
    batches: list[list[Any]]

    @property
    def weight(self) -> float:
        return float(self.sums[0][1]) if self.sums[0] else 0.0

    @classmethod
    def of(cls, state: TrainState, batches: Sequence[Indexed], scale: float = 1) -> Report:
        """Differentiate the batches. Their callbacks wait until the report has been sent."""
        noted = []

        def note(indices: Array | None, losses: Tensor | None) -> None:
            if state.hooks.methods["on_batch"]:
                known = indices is not None and indices.dtype.kind == "i"
                parts = [indices] if losses is None else [indices, losses.array]
                noted.append(parts if known else [])

        figures = step.backward(state, batches, note, scale)
        used = np.array([param.grad is not None for param in state.trained_parameters()])
        return cls(figures.samples, used, sums_of(figures), noted)

    def packed(self) -> Array:
        return pack([[self.samples, self.used], *self.sums, *self.batches])

    @classmethod
    def unpacked(cls, state: TrainState, vector: Array) -> Report:
        (samples, used), *rest = unpack(vector)
        count = 1 + len(state.metrics)
        return cls(int(samples), used != 0, rest[:count], rest[count:])


def combined(state: TrainState, reports: Iterable[Report]) -> RunningMetrics:
    """The figures of all the reports' batches, which the callbacks now hear of."""
    figures = RunningMetrics(state.metrics)
    for report in reports:
        figures.samples += report.samples
        add_sums(figures, report.sums)
        for known in report.batches:
            indices = known[0].astype(np.int64) if known else None
            state.hooks.call("on_batch", state, indices, wrap(known[1]) if known[1:] else None)
    return figures
