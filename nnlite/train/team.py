"""Who does a run's work. Here it is one process; `nnlite.distributed` has teams of several."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from nnlite.train.callbacks.base import Callback
from nnlite.train.feed import Indexed, indexed

if TYPE_CHECKING:
    from nnlite.train.loop import Loop
    from nnlite.train.objective import Number
    from nnlite.train.progress import Row
    from nnlite.train.tally import Tally
    from nnlite.train.trainer import Trainer


class Team(Callback):
    """The points at which the Trainer's processes must agree. One process always does."""

    #: Only the leader reads and writes files.
    leads = True

    def _join(self, trainer: Trainer) -> None:
        """The Trainer has been made."""

    @contextlib.contextmanager
    def _fitting(self, trainer: Trainer, data: Iterable[Any]) -> Iterator[None]:
        """Around all of `fit`, once the leader has loaded its checkpoint."""
        trainer._feed.attach(data)
        yield

    def _run(self, loop: Loop) -> None:
        loop.run()

    @contextlib.contextmanager
    def _failing(self) -> Iterator[None]:
        """Around the save that follows an error. No process may end the job before it is done."""
        yield

    def _summary(self, loop: Loop, weights_changed: bool) -> Row:
        return loop.summary(weights_changed)

    def _stops(self, trainer: Trainer) -> bool:
        return trainer.stop_reason is not None

    def _clock(self, seconds: float) -> float:
        return seconds

    def _take(self, trainer: Trainer) -> tuple[Sequence[Any], bool]:
        """What the next update is made from, and whether the epoch ends with it."""
        return trainer._feed.take(trainer.accumulate)

    def _find_gradients(
        self, trainer: Trainer, group: Sequence[Any], tally: Tally
    ) -> tuple[Number, Number, int]:
        return trainer._find_gradients(group, tally)

    def _end_epoch(self, trainer: Trainer) -> None:
        trainer._running.clear()

    def _evaluated(self, data: Iterable[Any], tally: Tally) -> Iterator[Indexed]:
        """This process's batches. Once they are used up, `tally` must hold everyone's."""
        return indexed(data)
