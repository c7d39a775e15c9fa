"""Synchronous data parallelism: every rank makes the same update, from everyone's batches."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from nnlite.data import DataLoader
from nnlite.data.samplers import require_count
from nnlite.distributed.averaging import average_buffers, same_order, sum_gradients
from nnlite.distributed.reports import Report, add_sums, pack, sums_of, unpack
from nnlite.distributed.team import Ranks, own_draws
from nnlite.train.feed import Indexed, deferred
from nnlite.train.loop import Loop
from nnlite.train.progress import Row
from nnlite.train.tally import Tally
from nnlite.train.trainer import Trainer


class DataParallel(Ranks):
    """For the Trainer's `distributed`. Every rank passes the same batches, which are dealt out.

    An update takes `batches_per_update` of them: by default, `accumulate` for each rank.
    """

    def __init__(self, batches_per_update: int | None = None) -> None:
        super().__init__()
        if batches_per_update is not None:
            require_count("DataParallel", "batches_per_update", batches_per_update)
        self.batches_per_update = batches_per_update

    def _join(self, trainer: Trainer) -> None:
        super()._join(trainer)
        trainer._feed.read = deferred

    @contextlib.contextmanager
    def _failing(self) -> Iterator[None]:
        with self._world.failing_together():
            yield

    def _summary(self, loop: Loop, weights_changed: bool) -> Row:
        return loop.summary(self._world.gather_plain("the end of fit", weights_changed)[0])

    def _stops(self, trainer: Trainer) -> bool:
        reasons = self._world.gather_plain("the start of a step", trainer.stop_reason)
        if (reason := next(filter(None, reasons), None)) is not None:
            trainer.stop(reason)
        return reason is not None

    def _clock(self, seconds: float) -> float:
        return float(self._world.gather("the end of a step", np.array([seconds]))[0][0])

    def _take(self, trainer: Trainer) -> tuple[Sequence[Any], bool]:
        rank, size = self._world.rank, self._world.size
        fetches, epoch_ends = trainer._feed.take(
            self.batches_per_update or size * trainer.accumulate
        )
        with own_draws(rank):
            group = [fetch() if i % size == rank else None for i, fetch in enumerate(fetches)]
        return group, epoch_ends

    def _find_gradients(
        self, trainer: Trainer, group: Sequence[Any], tally: Tally
    ) -> tuple[float, float, int]:
        world, sums = self._world, trainer._objective.sums
        # Equal batches each count 1/size. Starting the backward pass from that saves a pass later.
        scale = 1 if sums else 1 / world.size
        with own_draws(world.rank):
            own = Report.of(trainer, [batch for batch in group if batch is not None], scale)
        vectors = world.gather("an update", own.packed())
        reports = [Report.unpacked(trainer, vector) for vector in vectors]
        weight = sum(report.weight for report in reports)
        factor = 1 if sums else own.weight * world.size / (weight or 1)
        used = np.any([report.used for report in reports], 0)
        sum_gradients(trainer._optimizer()._all_params(), used, factor)
        average_buffers(trainer.model, [report.samples for report in reports])
        for report in reports:
            report.count(trainer, tally)
        loss = sum(report.loss for report in reports)
        return loss, weight, sum(report.samples for report in reports)

    def _evaluated(self, data: Iterable[Any], tally: Tally) -> Iterator[Indexed]:
        if isinstance(data, DataLoader):
            same_order(data)
        for fetch in itertools.islice(deferred(data), self._world.rank, None, self._world.size):
            yield fetch()
        vectors = self._world.gather("evaluate", pack(sums_of(tally)))
        tally.clear()
        for vector in vectors:
            add_sums(tally, list(unpack(vector)))
