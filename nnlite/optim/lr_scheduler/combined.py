"""Schedules that are made of other schedules."""

import bisect
import math
from collections.abc import Sequence
from typing import Any

from nnlite.optim.lr_scheduler.base import LRScheduler, set_rate
from nnlite.optim.lr_scheduler.plateau import ReduceLROnPlateau
from nnlite.optim.optimizer import Optimizer


class _Combined(LRScheduler):
    def _hold(self, optimizer: Optimizer | None, schedulers: Sequence[LRScheduler]) -> None:
        self._require(len(schedulers) > 0, "schedulers", schedulers, "at least one")
        self._attach(optimizer or schedulers[0].optimizer)
        for each in schedulers:
            counts = not isinstance(each, ReduceLROnPlateau)
            self._require(counts, "a scheduler", type(each).__name__, "one that follows a count")
            shared = getattr(each, "optimizer", None) is self.optimizer
            self._require(shared, "a scheduler", each, "one of the same optimizer")
        self._schedulers = list(schedulers)

    def get_lr(self) -> list[float]:
        return self._rates()

    def load_state_dict(self, state_dict: Any) -> None:
        got, expected = len(state_dict.get("_schedulers", ())), len(self._schedulers)
        if got != expected:
            raise ValueError(f"load_state_dict: got {got} schedulers, expected {expected}")
        super().load_state_dict(state_dict)


class SequentialLR(_Combined):
    """Follows one schedule after another. At each milestone the next begins from its own t = 0."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._hold(optimizer, schedulers)
        fits = len(milestones) == len(schedulers) - 1 and list(milestones) == sorted(milestones)
        self._require(fits, "milestones", milestones, f"{len(schedulers) - 1}, in rising order")
        self._milestones, self.last_epoch = [math.ceil(t) for t in milestones], last_epoch + 1
        # Each schedule has set its first rates already. Only the one that comes first may.
        for group in optimizer.param_groups:
            set_rate(group, group["initial_lr"])
        for each in schedulers:
            _rewind(each)
        self._begin()

    def _begin(self) -> None:
        self.optimizer._rates_are_first = True
        self._schedulers[bisect.bisect(self._milestones, 0)]._begin()
        self._last_lr = self._rates()

    def _move(self, count: int) -> None:
        end = self.last_epoch + count
        for milestone in self._milestones:
            if self.last_epoch < milestone <= end:
                self._current()[0].advance(milestone - 1 - self.last_epoch)
                self.last_epoch = milestone
                self._current()[0]._go_to(0)
        self._current()[0].advance(end - self.last_epoch)
        self.last_epoch = end
        self._last_lr = self._rates()

    def _go_to(self, epoch: Any) -> None:
        self.last_epoch = epoch
        current, start = self._current()
        current._go_to(epoch - start)
        self._last_lr = self._rates()

    def _current(self) -> tuple[LRScheduler, int]:
        """The schedule for this count, and the count at which it began."""
        i = bisect.bisect(self._milestones, self.last_epoch)
        return self._schedulers[i], self._milestones[i - 1] if i else 0


class ChainedScheduler(_Combined):
    """Steps all its schedulers, in order, at each step."""

    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        self._hold(optimizer, schedulers)
        self._last_lr = self._rates()

    def _begin(self) -> None:
        for each in self._schedulers:
            each._begin()
        self._last_lr = self._rates()

    def _move(self, count: int) -> None:
        # What one schedule does may depend on the rate that another has left, so they take turns.
        for _ in range(count):
            for each in self._schedulers:
                each.step()
        self._last_lr = self._rates()

    def _go_to(self, epoch: Any) -> None:
        self._require(epoch == int(epoch) >= 0, "epoch", epoch, "a whole number, at least 0")
        for group in self.optimizer.param_groups:
            set_rate(group, group["initial_lr"])
        self.optimizer._rates_are_first = True
        _rewind(self, fully=True)
        self._begin()
        self._move(int(epoch))


def _rewind(scheduler: LRScheduler, fully: bool = False) -> None:
    """Take back the step that a scheduler made when it was built, or all of its steps."""
    if isinstance(scheduler, _Combined):
        for each in scheduler._schedulers:
            _rewind(each, fully)
    else:
        scheduler.last_epoch = -1 if fully else scheduler.last_epoch - 1
