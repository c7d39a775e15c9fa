"""The asynchronous parameter server. Rank 0 runs the Trainer's loop, and the others feed it.

A worker is sent the weights and the numbers of a few batches. It sends back a report and their mean
gradient. No worker waits for another, so a gradient may be some updates old when it arrives.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnlite.core.device import Array, move
from nnlite.core.grad_mode import no_grad
from nnlite.core.tensor import Tensor
from nnlite.data import DataLoader
from nnlite.data.samplers import require_count
from nnlite.distributed.averaging import lazy_batches
from nnlite.distributed.batch_queue import BatchQueue
from nnlite.distributed.reports import Report, combined
from nnlite.distributed.strategy import MPIStrategy, own_draws
from nnlite.distributed.world import PATIENCE, SAVING_TIME
from nnlite.ops.operands import read
from nnlite.train.batches import Indexed, length_of
from nnlite.train.metrics import RunningMetrics
from nnlite.train.progress import Limits, Row
from nnlite.train.state import TrainState

_SERVER, _DISMISSAL, _FAILURE = 0, np.array([-1.0]), np.array([-1.0])


class _Job(NamedTuple):
    batches: list[int]
    #: The number of updates in the weights that went with it.
    step: int


class _Push(NamedTuple):
    report: Report
    #: The gradients that the report lists as used, and then the model's buffers.
    arrays: list[Array]


class ParameterServer(MPIStrategy):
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
        self._queue = BatchQueue(0, None, ())
        self._failed: list[int] = []

    def state_dict(self) -> dict[str, Any]:
        return {
            "applied": self.applied,
            "dropped": self.dropped,
            "oldest": self._queue.oldest,
            "ahead": sorted(self._queue.applied),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.applied, self.dropped = state["applied"], state["dropped"]
        self._queue = BatchQueue(state["oldest"], None, state["ahead"])

    @contextlib.contextmanager
    def fitting(self, state: TrainState, data: Iterable[Any]) -> Iterator[None]:
        if not (length := length_of(data)) or not isinstance(data, DataLoader | Sequence):
            raise ValueError(
                "ParameterServer: expected a DataLoader or a list, with at least one batch"
            )
        if state.accumulate != 1:
            raise ValueError("ParameterServer: got accumulate, expected batches_per_push instead")

        @functools.lru_cache(maxsize=2)
        def fetches(epoch: int) -> list[Callable[[], Indexed]]:
            if len(found := list(lazy_batches(data, epoch))) != length:
                raise ValueError(
                    f"ParameterServer: got an epoch of {len(found)} batches, expected {length}"
                )
            return found

        self._length = length
        self._fetch: Callable[[int], Indexed] = lambda n: fetches(n // length)[n % length]()
        with super().fitting(state, data):
            yield

    def run(self, state: TrainState, limits: Limits, loop: Callable[[], None]) -> None:
        if not self.is_leader:
            return self._work(state)
        now, epochs = state.progress, limits.epochs
        start = max(now.epoch * self._length + now.batch, self._queue.oldest)
        end = None if epochs is None else epochs * self._length
        self._queue = BatchQueue(start, end, self._queue.applied)
        self._idle = list(range(1, self._world.size))
        self._jobs: dict[int, _Job] = {}
        loop()
        while self._jobs:  # These batches are not in the checkpoint, so a resumed run repeats them.
            self._receive(state)
        for worker in self._idle:
            self._world.send(worker, _DISMISSAL)
        return None

    @contextlib.contextmanager
    def failing(self) -> Iterator[None]:
        """A worker tells the server, and waits to be dismissed once that has saved."""
        if not self.is_leader:
            self._world.send(_SERVER, _FAILURE)
            with contextlib.suppress(TimeoutError):
                self._world.receive(_SERVER, PATIENCE + SAVING_TIME)
        yield
        while self._failed:
            self._world.send(self._failed.pop(), _DISMISSAL)

    def summary(self, state: TrainState, figures: Callable[[], Row]) -> Row:
        row = figures() if self.is_leader else {}
        own = row, state.model.state_dict(), self.state_dict(), state.stop_reason
        row, weights, counts, state.stop_reason = self.broadcast(own)
        state.model.load_state_dict(weights)
        self.load_state_dict(counts)
        return row

    # The server.

    def next_batches(self, state: TrainState) -> tuple[Sequence[Any], bool]:
        now, queue = state.progress, self._queue
        group: list[Indexed | _Push] = []
        if queue.oldest < (end := (now.epoch + 1) * self._length):
            if queue.oldest < self.warm_up:
                batches = queue.hand_out(1)
                group = [self._fetch(batches[0])]
            else:
                batches, push = self._next_fresh_push(state)
                group = [push]
            queue.settle(batches)
        now.batch = queue.oldest % self._length if queue.oldest < end else 0
        return group, queue.oldest >= end

    def end_epoch(self, state: TrainState) -> None:
        """One late push may end several epochs. They share their figures."""
        if self._queue.oldest < (state.progress.epoch + 1) * self._length:
            super().end_epoch(state)

    def _next_fresh_push(self, state: TrainState) -> tuple[list[int], _Push]:
        while True:
            self._employ(state)
            job, push = self._receive(state)
            if state.progress.step - job.step <= self.max_age:
                self.applied += 1
                return job.batches, push
            self.dropped += 1
            self._employ(state)  # First, so that the batches go to another worker.
            self._queue.take_back(job.batches)

    def backward(self, state: TrainState, batches: Sequence[Any]) -> RunningMetrics:
        if not isinstance(batches[0], _Push):
            (figures := super().backward(state, batches)).move("cpu")
            return figures
        report, arrays = batches[0]
        state.require_optimizer().zero_grad()
        used = _used(state, report)
        for param, grad in zip(used, arrays, strict=False):
            param.grad = read("push", grad).to(param.device)
        _assign(list(state.model.buffers()), arrays[len(used) :])
        return combined(state, [report])

    def on_step(self, state: TrainState) -> None:
        """Answer with fresh weights at once, before any validation or checkpoint."""
        if self._queue.oldest >= self.warm_up:
            self._employ(state)

    def _employ(self, state: TrainState) -> None:
        while self._idle and (batches := self._queue.hand_out(self.batches_per_push)):
            worker = self._idle.pop(0)
            self._jobs[worker] = _Job(batches, state.progress.step)
            self._world.send(worker, np.array(batches, float))
            self._send(worker, _weights(state))

    def _receive(self, state: TrainState) -> tuple[_Job, _Push]:
        worker, vector = self._world.receive()
        if np.array_equal(vector, _FAILURE):
            self._failed.append(worker)
            raise RuntimeError(f"rank {worker} has failed, so the server stops too")
        report = Report.unpacked(state, vector[:-1])
        if vector[-1]:
            state.stop(f"rank {worker} was told to stop")
        arrays = self._receive_like(worker, [*_used(state, report), *state.model.buffers()])
        self._idle.append(worker)
        return self._jobs.pop(worker), _Push(report, arrays)

    # A worker.

    def _work(self, state: TrainState) -> None:
        while (numbers := self._world.receive(_SERVER)[1].astype(int).tolist())[0] >= 0:
            weights = _weights(state)
            _assign(weights, self._receive_like(_SERVER, weights))
            with own_draws(numbers[0]):
                report = Report.of(state, list(map(self._fetch, numbers)))
            grads = [param.grad for param in _used(state, report) if param.grad is not None]
            self._world.send(_SERVER, np.append(report.packed(), state.stop_reason is not None))
            self._send(_SERVER, [*grads, *state.model.buffers()])

    def _send(self, rank: int, tensors: Iterable[Tensor]) -> None:
        for x in tensors:
            self._world.send(rank, np.ascontiguousarray(move(x.array, "cpu")))

    def _receive_like(self, rank: int, tensors: Iterable[Tensor]) -> list[Array]:
        arrays = [np.empty(x.shape, x.dtype) for x in tensors]
        for array in arrays:
            self._world.receive_into(rank, array)
        return arrays


def _weights(state: TrainState) -> list[Tensor]:
    return [*state.trained_parameters(), *state.model.buffers()]


def _used(state: TrainState, report: Report) -> list[Tensor]:
    return list(itertools.compress(state.trained_parameters(), report.used))


@no_grad()
def _assign(tensors: Sequence[Tensor], arrays: Sequence[Array]) -> None:
    for x, array in zip(tensors, arrays, strict=True):
        x.copy_(array)
