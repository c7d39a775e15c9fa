"""What a rank has to say about its batches, besides their gradient, as one vector of numbers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnlite.core.device import Array
from nnlite.core.tensor import Tensor
from nnlite.core.tensor_base import wrap
from nnlite.train.metric import on_host
from nnlite.train.tally import Tally
from nnlite.train.trainer import Trainer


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


def sums_of(tally: Tally) -> list[list[Any]]:
    return [tally._sums.get(name, []) for name in ("loss", *tally._metrics)]


def add_sums(tally: Tally, sums: Sequence[list[Array]]) -> None:
    """Count another process's batches. The sums stay on the host."""
    tally.move("cpu")
    for name, part in zip(("loss", *tally._metrics), sums, strict=True):
        if part:
            tally.merge(name, [x if x.ndim else x.item() for x in part])


@dataclass
class Report:
    """The outcome of one rank's batches for one update."""

    loss: float
    weight: float
    samples: int
    #: For each parameter, whether it got a gradient.
    used: Array
    sums: list[list[Any]]
    #: For each batch, its indices and its samples' losses, as far as these are known.
    batches: list[list[Any]]

    @classmethod
    def of(cls, trainer: Trainer, group: Sequence[Any], scale: float = 1) -> Report:
        """Differentiate the batches. Their callbacks wait until the report has been sent."""
        tally, batches = Tally(trainer.metrics), []

        def note(_: Trainer, indices: Array | None, losses: Tensor | None) -> None:
            known = indices is not None and indices.dtype.kind == "i"
            batches.append(
                [] if not known else [indices] if losses is None else [indices, losses.array]
            )

        hooks = trainer._hooks
        trainer._hooks = hooks | {"on_batch": [note] if hooks["on_batch"] else []}
        try:
            loss, weight, samples = (
                trainer._find_gradients(group, tally, scale) if group else (0, 0, 0)
            )
        finally:
            trainer._hooks = hooks
        used = np.array([p.grad is not None for p in trainer._optimizer()._all_params()])
        return cls(float(loss), float(weight), samples, used, sums_of(tally), batches)

    def packed(self) -> Array:
        return pack([[self.loss, self.weight, self.samples, self.used], *self.sums, *self.batches])

    @classmethod
    def unpacked(cls, trainer: Trainer, vector: Array) -> Report:
        (loss, weight, samples, used), *rest = unpack(vector)
        count = 1 + len(trainer.metrics)
        return cls(float(loss), float(weight), int(samples), used != 0, rest[:count], rest[count:])

    def count(self, trainer: Trainer, tally: Tally) -> None:
        add_sums(tally, self.sums)
        for known in self.batches:
            indices = known[0].astype(np.int64) if known else None
            trainer._emit("on_batch", indices, wrap(known[1]) if len(known) > 1 else None)
