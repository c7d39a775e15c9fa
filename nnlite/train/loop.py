"""The training loop."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from nnlite.train.finite import NonFiniteError
from nnlite.train.progress import Alarm, Every, Limits, Row
from nnlite.train.random_state import Draws, draws_undone
from nnlite.train.signals import HeldErrors

if TYPE_CHECKING:
    from nnlite.train.trainer import Trainer


class Loop:
    """One call of `fit`.

    Stopping changes nothing in the run, and all its state is in the trainer. So a loop that starts
    from a checkpoint does exactly what the one that saved it would have done next. An error is
    such a stop too: before the update it takes the step back, and after it, whatever the step has
    yet to bring stays owed.
    """

    def __init__(
        self, trainer: Trainer, limits: Limits, validation: Iterable[Any] | None, every: Every
    ) -> None:
        self.trainer, self.progress = trainer, trainer.progress
        self.limits, self.validation = limits, validation
        self.validation_alarm = Alarm(every, self.progress)
        self.origin = time.perf_counter() - self.progress.seconds
        self.held, self._draws = HeldErrors(), Draws()
        #: False while the run is neither at one step nor at the next.
        self._whole = True
        self._undone: BaseException | None = None

    def run(self) -> None:
        trainer, progress = self.trainer, self.progress
        if progress.owed:
            self._settle()
        while not (trainer._team._stops(trainer) or self.limits.reached(progress)):
            self._step()
            self._settle()
        trainer._read_steps()
        self.held.raise_first()

    def _step(self) -> None:
        trainer, progress, started = self.trainer, self.progress, time.perf_counter()
        self._whole = False
        with self._undone_on_error():
            group, epoch_ends = trainer._team._take(trainer)
            step = trainer._differentiate(group, trainer._running) if group else None
        if step is not None:
            trainer._update(step, started)
            self.held.call(trainer._schedule.after_step, step.own_samples)
            trainer._emit("on_step")
        progress.epoch += epoch_ends
        progress.owed = ["epoch"] * epoch_ends + ["validation"] * self._validation_is_due()
        self._whole = True
        self.held.raise_first()

    def _settle(self) -> None:
        """The validation, the end of the epoch and the check that a step may bring."""
        trainer, progress = self.trainer, self.progress
        self._read_clock()
        epoch_ends, validating = "epoch" in progress.owed, self.validation is not None
        due = validating and ("validation" in progress.owed or self._validation_is_due())
        row = self._row() if due or epoch_ends else {}
        # Data with no length ends its epoch after its last step, which may have been validated.
        validated = row | self._validation_figures() if due and not self._validated_now() else None
        if due:
            self._read_clock()
            self.validation_alarm.reset(progress)

        self._whole, progress.owed = False, []
        if validated:
            progress.validations.append(validated)
            trainer._emit("on_validation", validated)
        if epoch_ends:
            row |= {"seconds": progress.seconds} | self._validated_now()
            progress.epochs.append(row)
            trainer._emit("on_epoch", row)
        if checked := (validated if validating else epoch_ends and row):
            self._check(checked)
        if epoch_ends:
            trainer._team._end_epoch(trainer)
            self.held.call(trainer._schedule.after_epoch)
        self._whole = True
        trainer._emit("on_settled")
        self.held.raise_first()

    @contextlib.contextmanager
    def _undone_on_error(self) -> Iterator[None]:
        rewind = self._mark()
        try:
            yield
        except BaseException as error:
            rewind()
            self._undone = error
            with contextlib.suppress(Exception):
                self._whole = not (isinstance(error, NonFiniteError) and self._has_diverged())
            raise

    def _mark(self) -> Callable[[], None]:
        """A function that takes back all that a step does before its update."""
        trainer, team_state = self.trainer, self.trainer._team.state_dict()
        marks = [x.mark() for x in (self._draws, trainer._feed, trainer._running, trainer._buffers)]

        def rewind() -> None:
            for mark in marks:
                mark()
            trainer._team.load_state_dict(team_state)

        return rewind

    def _has_diverged(self) -> bool:
        rewind = self._mark()
        try:
            return self.trainer._has_diverged()
        finally:
            rewind()

    def can_save_after(self, error: BaseException) -> bool:
        """Whether the run now stands at a good step. A GPU reports a fault some steps after it."""
        on_gpu = any(param.is_cuda for param in self.trainer.model.parameters())
        late = (NonFiniteError, IndexError) if on_gpu else NonFiniteError
        errors = [x for x in (error, *self.held.errors) if on_gpu or x is not self._undone]
        return self._whole and not any(isinstance(x, late) for x in errors)

    def _validation_is_due(self) -> bool:
        return self.validation is not None and self.validation_alarm.is_due(self.progress)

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
