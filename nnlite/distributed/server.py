"""The asynchronous parameter server. Rank 0 runs the Trainer's loop, and the others feed it.

A worker is sent the weights and the numbers of a few batches. It sends back a report and their mean
gradient. No worker waits for another, so a gradient may be some updates old when it arrives.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnlite.core.device import Array, move
from nnlite.core.grad_mode import no_grad
from nnlite.core.tensor import Tensor
from nnlite.data import DataLoader
from nnlite.data.samplers import require_count
from nnlite.distributed.ledger import Ledger
from nnlite.distributed.reports import Report
from nnlite.distributed.team import Ranks, own_draws
from nnlite.distributed.world import PATIENCE, SAVING_TIME
from nnlite.ops.operands import read
from nnlite.train.feed import Indexed, deferred, length_of
from nnlite.train.loop import Loop
from nnlite.train.progress import Row
from nnlite.train.tally import Tally
from nnlite.train.trainer import Trainer

_SERVER, _DISMISSAL, _FAILURE = 0, np.array([-1.0]), np.array([-1.0])


class _Job(NamedTuple):
    batches: list[int]
    #: The number of updates in the weights that went with it.
    step: int


class _Push(NamedTuple):
    report: Report
    #: The gradients that the report lists as used, and then the model's buffers.
    arrays: list[Array]


class ParameterServer(Ranks):
    """For the Trainer's `distributed`. Each push that is applied is one of the Trainer's steps.

    The server trains alone on the first `warm_up` batches. A push that is more than `max_age`
    updates old (by default, four for each worker) is dropped, and its batches are handed out again.
    """

    def __init__(
        self, batches_per_push: int = 5, max_age: int | None = None, warm_up: int = 0
    ) -> None:
        super().__init__()
        if self._world.size < 2:
            raise ValueError(
                "ParameterServer: got 1 process, expected a server and its workers: mpiexec -n 3"
            )
        self.batches_per_push = require_count(
            "ParameterServer", "batches_per_push", batches_per_push
        )
        self.max_age = 4 * (self._world.size - 1) if max_age is None else max_age
        self.warm_up = warm_up
        if self.max_age < 0 or warm_up < 0:
            raise ValueError(
                f"ParameterServer: got max_age={max_age} and warm_up={warm_up}, expected at least 0"
            )
        #: How many pushes went into an update, and how many were too old.
        self.applied = self.dropped = 0
        self._ledger = Ledger(0, None, ())
        self._failed: list[int] = []

    def state_dict(self) -> dict[str, Any]:
        return {
            "applied": self.applied,
            "dropped": self.dropped,
            "oldest": self._ledger.oldest,
            "ahead": sorted(self._ledger.applied),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.applied, self.dropped = state["applied"], state["dropped"]
        self._ledger = Ledger(state["oldest"], None, state["ahead"])

    @contextlib.contextmanager
    def _fitting(self, trainer: Trainer, data: Iterable[Any]) -> Iterator[None]:
        if not (length := length_of(data)) or not isinstance(data, DataLoader | Sequence):
            raise ValueError(
                "ParameterServer: expected a DataLoader or a list, with at least one batch"
            )
        if trainer.accumulate != 1:
            raise ValueError("ParameterServer: got accumulate, expected batches_per_push instead")

        @functools.lru_cache(maxsize=2)
        def fetches(epoch: int) -> list[Callable[[], Indexed]]:
            if len(found := list(deferred(data, epoch))) != length:
                raise ValueError(
                    f"ParameterServer: got an epoch of {len(found)} batches, expected {length}"
                )
            return found

        self._length = length
        self._fetch: Callable[[int], Indexed] = lambda n: fetches(n // length)[n % length]()
        with super()._fitting(trainer, data):
            yield

    def _run(self, loop: Loop) -> None:
        trainer, now, epochs = loop.trainer, loop.progress, loop.limits.epochs
        if not self.leads:
            return self._work(trainer)
        start = max(now.epoch * self._length + now.batch, self._ledger.oldest)
        end = None if epochs is None else epochs * self._length
        self._ledger = Ledger(start, end, self._ledger.applied)
        self._idle = list(range(1, self._world.size))
        self._jobs: dict[int, _Job] = {}
        loop.run()
        while self._jobs:  # These batches are not in the checkpoint, so a resumed run repeats them.
            self._receive(trainer)
        for worker in self._idle:
            self._world.send(worker, _DISMISSAL)
        return None

    @contextlib.contextmanager
    def _failing(self) -> Iterator[None]:
        """A worker tells the server, and waits to be dismissed once that has saved."""
        if not self.leads:
            self._world.send(_SERVER, _FAILURE)
            with contextlib.suppress(TimeoutError):
                self._world.receive(_SERVER, PATIENCE + SAVING_TIME)
        yield
        while self._failed:
            self._world.send(self._failed.pop(), _DISMISSAL)

    def _summary(self, loop: Loop, weights_changed: bool) -> Row:
        trainer = loop.trainer
        figures = loop.summary(weights_changed) if self.leads else {}
        own = figures, trainer.model.state_dict(), self.state_dict(), trainer.stop_reason
        figures, weights, state, trainer.stop_reason = self._world.from_leader(own)
        trainer.model.load_state_dict(weights)
        self.load_state_dict(state)
        return dict(figures)

    # The server.

    def _take(self, trainer: Trainer) -> tuple[Sequence[Any], bool]:
        now, ledger = trainer.progress, self._ledger
        group: list[Indexed | _Push] = []
        if ledger.oldest < (end := (now.epoch + 1) * self._length):
            if ledger.oldest < self.warm_up:
                batches = ledger.hand_out(1)
                group = [self._fetch(batches[0])]
            else:
                batches, push = self._next_fresh_push(trainer)
                group = [push]
            ledger.settle(batches)
        now.batch = ledger.oldest % self._length if ledger.oldest < end else 0
        return group, ledger.oldest >= end

    def _end_epoch(self, trainer: Trainer) -> None:
        """One late push may end several epochs. They share their figures."""
        if self._ledger.oldest < (trainer.progress.epoch + 1) * self._length:
            super()._end_epoch(trainer)

    def _next_fresh_push(self, trainer: Trainer) -> tuple[list[int], _Push]:
        while True:
            self._employ(trainer)
            job, push = self._receive(trainer)
            if trainer.progress.step - job.step <= self.max_age:
                self.applied += 1
                return job.batches, push
            self.dropped += 1
            self._employ(trainer)  # First, so that the batches go to another worker.
            self._ledger.take_back(job.batches)

    def _find_gradients(
        self, trainer: Trainer, group: Sequence[Any], tally: Tally
    ) -> tuple[Any, Any, int]:
        if not isinstance(group[0], _Push):
            tally.move(trainer._optimizer()._all_params()[0].device)
            return trainer._find_gradients(group, tally)
        report, arrays = group[0]
        used = _used(trainer, report)
        for param, grad in zip(used, arrays, strict=False):
            param.grad = read("push", grad).to(param.device)
        _assign(list(trainer.model.buffers()), arrays[len(used) :])
        report.count(trainer, tally)
        return report.loss, report.weight, report.samples

    def on_step(self, trainer: Trainer) -> None:
        """Answer with fresh weights at once, before any validation or checkpoint."""
        if self._ledger.oldest >= self.warm_up:
            self._employ(trainer)

    def _employ(self, trainer: Trainer) -> None:
        while self._idle and (batches := self._ledger.hand_out(self.batches_per_push)):
            worker = self._idle.pop(0)
            self._jobs[worker] = _Job(batches, trainer.progress.step)
            self._world.send(worker, np.array(batches, float))
            self._send(worker, _weights(trainer))

    def _receive(self, trainer: Trainer) -> tuple[_Job, _Push]:
        worker, vector = self._world.receive()
        if np.array_equal(vector, _FAILURE):
            self._failed.append(worker)
            raise RuntimeError(f"rank {worker} has failed, so the server stops too")
        report = Report.unpacked(trainer, vector[:-1])
        if vector[-1]:
            trainer.stop(f"rank {worker} was told to stop")
        arrays = self._receive_like(worker, [*_used(trainer, report), *trainer.model.buffers()])
        self._idle.append(worker)
        return self._jobs.pop(worker), _Push(report, arrays)

    # A worker.

    def _work(self, trainer: Trainer) -> None:
        while (numbers := self._world.receive(_SERVER)[1].astype(int).tolist())[0] >= 0:
            weights = _weights(trainer)
            _assign(weights, self._receive_like(_SERVER, weights))
            trainer._optimizer().zero_grad()
            with own_draws(numbers[0]):
                report = Report.of(trainer, list(map(self._fetch, numbers)))
            grads = [param.grad for param in _used(trainer, report) if param.grad is not None]
            self._world.send(_SERVER, np.append(report.packed(), trainer.stop_reason is not None))
            self._send(_SERVER, [*grads, *trainer.model.buffers()])

    def _send(self, rank: int, tensors: Iterable[Tensor]) -> None:
        for x in tensors:
            self._world.send(rank, np.ascontiguousarray(move(x.array, "cpu")))

    def _receive_like(self, rank: int, tensors: Iterable[Tensor]) -> list[Array]:
        arrays = [np.empty(x.shape, x.dtype) for x in tensors]
        for array in arrays:
            self._world.receive_into(rank, array)
        return arrays


def _weights(trainer: Trainer) -> list[Tensor]:
    return [*trainer._optimizer()._all_params(), *trainer.model.buffers()]


def _used(trainer: Trainer, report: Report) -> list[Tensor]:
    return [
        p for p, used in zip(trainer._optimizer()._all_params(), report.used, strict=True) if used
    ]


@no_grad()
def _assign(tensors: Sequence[Tensor], arrays: Sequence[Array]) -> None:
    for x, array in zip(tensors, arrays, strict=True):
        x.copy_(array)
