"""The training loop.

All of a run is in its `TrainState`, so a loop that starts from a checkpoint does exactly what the
one that saved it would have done next. An error is such a stop too: before the update it takes the
step back, and after it, whatever the step has yet to bring stays in `progress.owed`.
"""

import contextlib
import copy
import time
from collections.abc import Callable

from nnlite.train import inference, step
from nnlite.train.finite import NonFiniteError
from nnlite.train.progress import Every, Limits, Row
from nnlite.train.random_state import RandomState, draws_undone
from nnlite.train.state import TrainState
from nnlite.train.strategy import Strategy


class Loop:
    """One call of `fit`. `validate` gives the figures on the validation data, if there is any."""

    def __init__(
        self,
        state: TrainState,
        strategy: Strategy,
        limits: Limits,
        validate: Callable[[], Row] | None,
        every: Every,
    ) -> None:
        self._state, self._progress, self._strategy = state, state.progress, strategy
        self._limits, self._validate, self._every = limits, validate, every
        self._validated_at = copy.copy(state.progress)
        self._origin = time.perf_counter() - state.progress.seconds
        self._random = RandomState()
        #: False while the run is neither at one step nor at the next.
        self._is_whole = True
        self._taken_back: BaseException | None = None

    def prepare(self) -> None:
        """A `fit` with nothing to do leaves the monitor and the model's mode as they are."""
        state = self._state
        if self._progress.owed or not self._limits.reached(self._progress):
            if state.monitor.choose(self._validate is not None):
                state.schedule.restart_plateau(state.monitor.best)
            inference.start_training(state.model)

    def run(self) -> None:
        if self._progress.owed:
            self._finish_step()
        while not (self._strategy.should_stop(self._state) or self._limits.reached(self._progress)):
            self._train_step()
            self._finish_step()
        self._state.log_steps()
        self._state.hooks.raise_held()

    def _train_step(self) -> None:
        state, progress, strategy = self._state, self._progress, self._strategy
        started, take_back = time.perf_counter(), self._snapshot()
        self._is_whole = False
        try:
            batches, epoch_ends = strategy.next_batches(state)
            if batches:  # Data with no length shows that its epoch has ended by giving none.
                figures = strategy.backward(state, batches)
                state.running.merge(figures.sums)
                norm = step.check_and_clip(state, figures)
        except BaseException as error:
            self._recover(error, take_back)
            raise
        if batches:
            step.update(state, figures, norm, started)
            state.hooks.call("on_step", state)
        progress.epoch += epoch_ends
        progress.owed = ["epoch"] * epoch_ends + ["validation"] * self._validation_is_due()
        self._is_whole = True
        state.hooks.raise_held()

    def _finish_step(self) -> None:
        """What a step may bring: a validation, the end of the epoch, and a check of the monitor."""
        state, progress, validation = self._state, self._progress, None
        self._read_clock()
        epoch_ends = "epoch" in progress.owed
        due = self._validate and ("validation" in progress.owed or self._validation_is_due())
        row = self._training_row() if due or epoch_ends else {}
        if due:
            if not self._validated_now():
                validation = row | self._validation_figures()
            self._read_clock()
            self._validated_at = copy.copy(progress)

        self._is_whole, progress.owed = False, []
        if validation:
            progress.validations.append(validation)
            state.hooks.call("on_validation", state, validation)
        if epoch_ends:
            row |= {"seconds": progress.seconds} | self._validated_now()
            progress.epochs.append(row)
            state.hooks.call("on_epoch", state, row)
        if checked := (validation if self._validate else row):
            state.monitor.check(checked, progress.step)
            state.schedule.after_check(state.monitor.value)
            state.hooks.call("on_check", state)
        if epoch_ends:
            self._strategy.end_epoch(state)
            state.hooks.holding(state.schedule.after_epoch)
        self._is_whole = True
        state.hooks.call("on_settled", state)
        state.hooks.raise_held()

    def _read_clock(self) -> None:
        self._progress.seconds = self._strategy.clock(time.perf_counter() - self._origin)

    # Figures.

    def _training_row(self) -> Row:
        """Where the run is, with its training figures since the epoch began."""
        state, now = self._state, self._progress
        state.log_steps()
        place = {"epoch": now.epoch + (now.batch > 0), "step": now.step, "samples": now.samples}
        return {**place, "seconds": now.seconds, "lr": state.learning_rate(), **state.running}

    def _validation_is_due(self) -> bool:
        return bool(self._validate) and self._every.has_passed(self._validated_at, self._progress)

    def _validation_figures(self) -> Row:
        with draws_undone():  # How often a run validates must not change its dropout masks.
            figures = self._validate() if self._validate else {}
        return {f"val_{name}": value for name, value in figures.items()}

    def _validated_now(self) -> Row:
        """The validation figures, if they were taken since the last update."""
        rows = [
            row for row in self._progress.validations[-1:] if row["step"] == self._progress.step
        ]
        return {name: x for row in rows for name, x in row.items() if name.startswith("val_")}

    def summary(self, weights_changed: bool) -> Row:
        """The last training figures, and the validation figures of the weights as they are now."""
        epochs = self._progress.epochs
        last = epochs[-1] if epochs and not self._state.running else {}
        row = {name: x for name, x in last.items() if not name.startswith("val_")}
        known = self._validate and not weights_changed and self._validated_now()
        return row | self._training_row() | (known or self._validation_figures())

    # Errors.

    def _snapshot(self) -> Callable[[], None]:
        """A function that takes back all that a step does before its update."""
        state, draws, shared = self._state, self._random.snapshot(), self._strategy.state_dict()
        batch, sums = state.progress.batch, state.running.sums
        state.buffers.snapshot()

        def take_back() -> None:
            state.progress.batch, state.running.sums = batch, sums
            state.buffers.restore()
            self._random.load_state_dict(draws)
            self._strategy.load_state_dict(shared)

        return take_back

    def _recover(self, error: BaseException, take_back: Callable[[], None]) -> None:
        take_back()
        self._taken_back = error
        with contextlib.suppress(Exception):
            self._is_whole = not (isinstance(error, NonFiniteError) and step.diverged(self._state))
        take_back()  # That ran the model again.

    def can_save_after(self, error: BaseException) -> bool:
        """Whether the run now stands at a good step. A GPU reports a fault some steps after it."""
        on_gpu = any(param.is_cuda for param in self._state.model.parameters())
        late = (NonFiniteError, IndexError) if on_gpu else NonFiniteError
        errors = [
            x for x in (error, *self._state.hooks.held) if on_gpu or x is not self._taken_back
        ]
        return self._is_whole and not any(isinstance(x, late) for x in errors)
