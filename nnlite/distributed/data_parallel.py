"""Synchronous data parallelism: every rank makes the same update, from everyone's batches."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from nnlite.data import DataLoader
from nnlite.data.samplers import require_count
from nnlite.distributed.averaging import average_buffers, lazy_batches, same_order, sum_gradients
from nnlite.distributed.reports import Report, add_sums, combined, pack, sums_of, unpack
from nnlite.distributed.strategy import MPIStrategy, own_draws
from nnlite.train.batches import Indexed
from nnlite.train.metrics import RunningMetrics
from nnlite.train.state import TrainState


class DataParallel(MPIStrategy):
    """For the Trainer's `distributed`. Every rank passes the same batches, which are dealt out.

    An update takes `batches_per_update` of them: by default, `accumulate` for each rank.
    """

    def __init__(self, batches_per_update: int | None = None) -> None:
        super().__init__()
        if batches_per_update is not None:
            require_count("DataParallel", "batches_per_update", batches_per_update)
        self.batches_per_update = batches_per_update

    def setup(self, state: TrainState) -> None:
        super().setup(state)
        state.cursor.read = lazy_batches

    def failing(self) -> contextlib.AbstractContextManager[None]:
        return self._world.failing_together()

    def should_stop(self, state: TrainState) -> bool:
        reasons = self._world.gather_plain("the start of a step", state.stop_reason)
        if (reason := next(filter(None, reasons), None)) is not None:
            state.stop(reason)
        return reason is not None

    def next_batches(self, state: TrainState) -> tuple[Sequence[Any], bool]:
        rank, size = self._world.rank, self._world.size
        fetches, epoch_ends = state.cursor.take(self.batches_per_update or size * state.accumulate)
        with own_draws(rank):
            batches = [fetch() if i % size == rank else None for i, fetch in enumerate(fetches)]
        return batches, epoch_ends

    def backward(self, state: TrainState, batches: Sequence[Any]) -> RunningMetrics:
        world, sums = self._world, state.objective.sums
        # Equal batches each count 1/size. Starting the backward pass from that saves a pass later.
        scale = 1 if sums else 1 / world.size
        with own_draws(world.rank):
            own = Report.of(state, [batch for batch in batches if batch is not None], scale)
        reports = [Report.unpacked(state, x) for x in world.gather("an update", own.packed())]
        weight = sum(report.weight for report in reports)
        factor = 1 if sums else reports[world.rank].weight * world.size / (weight or 1)
        used = np.any([report.used for report in reports], 0)
        sum_gradients(state.trained_parameters(), used, factor)
        average_buffers(state.model, [report.samples for report in reports])
        return combined(state, reports)

    def clock(self, seconds: float) -> float:
        return float(self._world.gather("the end of a step", np.array([seconds]))[0][0])

    def shard(self, data: Iterable[Any]) -> Iterator[Indexed]:
        if isinstance(data, DataLoader):
            same_order(data)
        own = itertools.islice(lazy_batches(data), self._world.rank, None, self._world.size)
        return (fetch() for fetch in own)

    def reduce(self, figures: RunningMetrics) -> RunningMetrics:
        total = RunningMetrics(figures.metrics)
        for vector in self._world.gather("evaluate", pack(sums_of(figures))):
            add_sums(total, unpack(vector))
        return total
