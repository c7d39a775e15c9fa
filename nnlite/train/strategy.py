"""Who does a run's work. Here it is one process; `nnlite.distributed` has the other strategies."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from nnlite.train import step
from nnlite.train.batches import Indexed, indexed
from nnlite.train.callback import Callback
from nnlite.train.metrics import RunningMetrics
from nnlite.train.progress import Limits, Row
from nnlite.train.state import TrainState

T = TypeVar("T")


class Strategy(Callback):
    """The points at which a run's processes must agree. One process always does."""

    #: Only the leader reads and writes files.
    is_leader = True

    def setup(self, state: TrainState) -> None:
        """The Trainer has been made."""

    @contextlib.contextmanager
    def fitting(self, state: TrainState, data: Iterable[Any]) -> Iterator[None]:
        """Around all of `fit`, once the leader has loaded its checkpoint."""
        state.cursor.attach(data)
        state.running.move(state.trained_parameters()[0].device)
        yield

    def failing(self) -> contextlib.AbstractContextManager[None]:
        """Around the save that follows an error. No process may end the job before it is done."""
        return contextlib.nullcontext()

    def run(self, state: TrainState, limits: Limits, loop: Callable[[], None]) -> None:
        loop()

    def should_stop(self, state: TrainState) -> bool:
        return state.stop_reason is not None

    def next_batches(self, state: TrainState) -> tuple[Sequence[Any], bool]:
        """What the next update is made from, and whether the epoch ends with it."""
        return state.cursor.take(state.accumulate)

    def backward(self, state: TrainState, batches: Sequence[Any]) -> RunningMetrics:
        return step.backward(state, batches, partial(state.hooks.call, "on_batch", state))

    def clock(self, seconds: float) -> float:
        return seconds

    def end_epoch(self, state: TrainState) -> None:
        state.running.sums = {}

    def summary(self, state: TrainState, figures: Callable[[], Row]) -> Row:
        return figures()

    def shard(self, data: Iterable[Any]) -> Iterator[Indexed]:
        """This process's part of the batches to evaluate."""
        return indexed(data)

    def reduce(self, figures: RunningMetrics) -> RunningMetrics:
        """The figures of all the shards together."""
        return figures

    def broadcast(self, value: T) -> T:
        """The leader's value."""
        return value
