"""The training loop."""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from nnlite.train.progress import Alarm, Every, Limits, Row
from nnlite.train.random_state import draws_undone

if TYPE_CHECKING:
    from nnlite.train.trainer import Trainer


class Loop:
    """One call of `fit`.

    Stopping changes nothing in the run, and all its state is in the trainer. So a loop that starts
    from a checkpoint does exactly what the one that saved it would have done next.
    """

    def __init__(
        self, trainer: Trainer, limits: Limits, validation: Iterable[Any] | None, every: Every
    ) -> None:
        self.trainer, self.progress = trainer, trainer.progress
        self.limits, self.validation = limits, validation
        self.validation_alarm = Alarm(every, self.progress)
        self.origin = time.perf_counter() - self.progress.seconds

    def run(self) -> None:
        trainer, progress = self.trainer, self.progress
        while not (trainer._team._stops(trainer) or self.limits.reached(progress)):
            started = time.perf_counter()
            group, epoch_ends = trainer._team._take(trainer)
            if group:
                trainer._learn(group, trainer._running, started)
                trainer._emit("on_step")
            progress.epoch += epoch_ends
            self._read_clock()
            validated = self._validate_if_due()
            logged = self._log_epoch() if epoch_ends else None
            if row := (logged if self.validation is None else validated):
                self._check(row)
            if epoch_ends:
                trainer._team._end_epoch(trainer)
                trainer._schedule.after_epoch()
            trainer._emit("on_settled")
        trainer._read_steps()

    def _validate_if_due(self) -> Row | None:
        if self.validation is None or not self.validation_alarm.is_due(self.progress):
            return None
        row = None
        if not self._validated_now():  # Data with no length ends its epoch after its last step.
            row = self._row() | self._validation_figures()
            self.progress.validations.append(row)
            self.trainer._emit("on_validation", row)
        self._read_clock()
        self.validation_alarm.reset(self.progress)
        return row

    def _log_epoch(self) -> Row:
        row = self._row() | self._validated_now()
        self.progress.epochs.append(row)
        self.trainer._emit("on_epoch", row)
        return row

    def _check(self, row: Row) -> None:
        self.trainer.monitor.check(row, self.progress.step)
        self.trainer._schedule.after_check(self.trainer.monitor.value)
        self.trainer._emit("on_check")

    def _read_clock(self) -> None:
        self.progress.seconds = self.trainer._team._clock(time.perf_counter() - self.origin)

    def _row(self) -> Row:
        """Where the run is, with its training figures since the epoch began."""
        self.trainer._read_steps()
        now = self.progress
        place = {"epoch": now.epoch + (now.batch > 0), "step": now.step, "samples": now.samples}
        return {
            **place,
            "seconds": now.seconds,
            "lr": self.trainer._rate(),
            **self.trainer._running,
        }

    def _validation_figures(self) -> Row:
        assert self.validation is not None
        with draws_undone():  # How often a run validates must not change its dropout masks.
            figures = self.trainer.evaluate(self.validation)
        return {f"val_{name}": value for name, value in figures.items()}

    def _validated_now(self) -> Row:
        """The validation figures, if they were taken since the last update."""
        rows = [row for row in self.progress.validations[-1:] if row["step"] == self.progress.step]
        return {name: x for row in rows for name, x in row.items() if name.startswith("val_")}

    def summary(self, weights_changed: bool) -> Row:
        """The last training figures, and the validation figures of the weights as they are now."""
        last = (
            self.progress.epochs[-1] if self.progress.epochs and not self.trainer._running else {}
        )
        row = {name: x for name, x in last.items() if not name.startswith("val_")} | self._row()
        if self.validation is None:
            return row
        return row | ((not weights_changed and self._validated_now()) or self._validation_figures())
