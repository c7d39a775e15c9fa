"""The Trainer: what it is made of, and one update. `loop.py` holds the loop."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from nnlite.core.files import PathLike
from nnlite.core.grad_mode import enable_grad, no_grad
from nnlite.core.tensor import Tensor
from nnlite.data.samplers import require_count
from nnlite.nn.module import Module
from nnlite.nn.utils.clip_grad import get_total_norm
from nnlite.optim.lr_scheduler import LRScheduler
from nnlite.optim.optimizer import Optimizer
from nnlite.train import checkpoint, finite, inference, signals
from nnlite.train.batches import batch_size, beside
from nnlite.train.buffers import Buffers
from nnlite.train.callbacks.base import Callback, hooks_of
from nnlite.train.callbacks.progress_bar import ProgressBar
from nnlite.train.callbacks.run_folder import RunFolder
from nnlite.train.clipping import Clipping
from nnlite.train.feed import Feed, Indexed, check_batches, check_same_length
from nnlite.train.loop import Loop
from nnlite.train.monitor import Monitor
from nnlite.train.objective import Number, Objective, Result, differentiate, nonzero
from nnlite.train.progress import Every, Limits, Progress, require_every
from nnlite.train.schedule import Schedule
from nnlite.train.settings import Settings
from nnlite.train.step_log import Step, StepLog
from nnlite.train.tally import Tally, named_metrics
from nnlite.train.team import Team

_EPOCH = Every(epochs=1)
#: An error in one of these waits until the other callbacks have seen the step.
_AFTER_THE_UPDATE = ("on_log", "on_step", "on_validation", "on_epoch", "on_check", "on_settled")


class Trainer:
    """Trains a model on batches of `(input, ..., target)`, on the device that the model is on.

    metrics: `Metric`s or functions of the output and the target, in a list or by name in a dict.
    forward: `forward(model, batch)` returns a loss or a `Result`, for batches of any other kind.
    padding: the target value that counts for nothing; by default, the loss's `ignore_index`.
    accumulate: the number of batches that make one update.
    clip_value, clip_tensor_norm, clip_norm: limits on each element, each tensor and all of them.
    schedule_by: whether the scheduler counts each "epoch", "step" or "sample".
    count_samples: the number of samples in a batch, if that is not its first tensor's length.
    monitor, mode: the figure that decides what is best, and whether "min" or "max" is.
    out, save_every: the folder for logs and checkpoints, and how often to save.
    verbose: whether to show progress, on standard error.
    hyperparameters: settings to record with the logs.
    user_data: a dict of plain data that is saved in each checkpoint, and refilled on resume.
    capture: whether to replay the forward and backward passes, with `nnlite.capture`.
    distributed: how to share the work among processes, from `nnlite.distributed`.
    """

    def __init__(
        self,
        model: Module,
        loss: Callable[..., Tensor] | None = None,
        optimizer: Optimizer | None = None,
        metrics: Iterable[Callable[..., Any]] | Mapping[str, Callable[..., Any]] = (),
        *,
        forward: Callable[[Any, Any], Result | Tensor] | None = None,
        padding: float | None = None,
        accumulate: int = 1,
        clip_value: float | None = None,
        clip_tensor_norm: float | None = None,
        clip_norm: float | None = None,
        scheduler: LRScheduler | None = None,
        schedule_by: str | None = None,
        count_samples: Callable[[Any], int] = batch_size,
        monitor: str | None = None,
        mode: str | None = None,
        callbacks: Iterable[Callback] = (),
        out: PathLike | None = None,
        save_every: Every = _EPOCH,
        verbose: bool = True,
        hyperparameters: Mapping[str, Any] | None = None,
        user_data: dict[str, Any] | None = None,
        capture: bool = False,
        distributed: Team | None = None,
    ) -> None:
        if not isinstance(distributed, Team | None):
            raise TypeError(
                f"Trainer: got distributed={distributed!r}, "
                "expected a DataParallel or a ParameterServer from nnlite.distributed"
            )
        self._team = distributed or Team()
        self.callbacks = (*callbacks, *filter(None, [distributed]))
        for part, kind in [(model, Module), *((x, Callback) for x in self.callbacks)]:
            if not isinstance(part, kind):
                raise TypeError(f"Trainer: got {part!r}, expected a {kind.__name__}")
        if not isinstance(optimizer, Optimizer | None):
            raise TypeError(f"Trainer: got {optimizer!r}, expected an Optimizer")
        self.model, self.optimizer, self.scheduler = model, optimizer, scheduler
        self.metrics = named_metrics(metrics)
        self.accumulate = require_count("Trainer", "accumulate", accumulate)
        self.out = None if out is None else Path(out)
        self.hyperparameters = dict(hyperparameters or {})
        self.user_data = {} if user_data is None else user_data
        self.progress = Progress()
        self.monitor = Monitor(monitor, mode, self.metrics)
        self.settings = Settings(optimizer, scheduler)
        #: Why the last `fit` ended before its limit, or None.
        self.stop_reason: str | None = None

        self._objective = Objective(loss, forward, padding)
        self._passes = self._captured_passes() if capture else None
        self._clipping = Clipping(clip_value, clip_tensor_norm, clip_norm)
        self._schedule = Schedule(scheduler, schedule_by, optimizer, self.monitor)
        self._folder = RunFolder(require_every("Trainer", "save_every", save_every))
        self._count_samples, self._verbose = count_samples, bool(verbose)
        tensors: list[Tensor] = [*model.parameters(), *model.buffers()]
        self._a_weight = next(filter(Tensor.is_floating_point, tensors), None)
        self._buffers = Buffers(model)
        self._feed = Feed(self.progress)
        self._running = Tally(self.metrics)
        self._step_log = StepLog()
        self._hooks = hooks_of(self._own_callbacks())
        #: The first batch of this `fit` and its loss, by which to tell that a run has diverged.
        self._first: tuple[Any, Number] | None = None
        self._team._join(self)

    def _captured_passes(self) -> Callable[..., tuple[Any, ...]]:
        from nnlite.capturing import capture

        if self.accumulate > 1 and not self._objective.sums:
            raise ValueError(
                f"Trainer: got capture=True with accumulate={self.accumulate}, expected "
                "accumulate=1 or a loss with reduction='sum'"
            )
        # A resumed run records at other steps, so a replay must give a recording's bits.
        return capture(functools.partial(self._objective.both_passes, self.model), exact=True)

    def fit(
        self,
        data: Iterable[Any],
        validation: Iterable[Any] | None = None,
        *,
        epochs: int | None = None,
        steps: int | None = None,
        seconds: float | None = None,
        validate_every: Every = _EPOCH,
        resume: bool | PathLike = False,
    ) -> dict[str, float]:
        """Train until the run's total of epochs, steps or seconds reaches its limit.

        `resume` is a checkpoint, or True for the last one in `out` if there is one. Returns the
        last training figures, and those of the final weights on the validation data.
        """
        limits = Limits(epochs, steps, seconds)
        require_every("fit", "validate_every", validate_every)
        for batches in (data,) if validation is None else (data, validation):
            check_batches("fit", batches)
        self.monitor.check_possible(validation is not None)
        params, team = self._optimizer()._all_params(), self._team
        with self._folder.claimed(self.out if team.leads else None):
            if team.leads and (path := self._folder.starting_point(resume)) is not None:
                self._load(path, data)
            self.stop_reason = self._first = None
            with signals.deferred(self.stop), team._fitting(self, data):
                self._running.move(params[0].device)
                if self.progress.owed or not limits.reached(self.progress):
                    if self.monitor.choose(validation is not None):
                        self._schedule.after_new_figure()
                    inference.start_training(self.model)
                loop = Loop(self, limits, validation, validate_every)
                with enable_grad(), self._listening(loop):
                    self._run(loop)
                    versions = [param._version for param in params]
                    self._emit("on_end")
                return team._summary(loop, versions != [param._version for param in params])

    def _run(self, loop: Loop) -> None:
        """However the loop ends, its last good step is saved."""
        try:
            self._team._run(loop)
            self._emit("on_stop")
        except BaseException as error:
            with self._team._failing():
                self._folder.save_after(error, self, loop.can_save_after(error))
            raise

    def _own_callbacks(self) -> list[Callback]:
        return [each for each in self.callbacks if self._team.leads or not each.writes_files]

    @contextlib.contextmanager
    def _listening(self, loop: Loop) -> Iterator[None]:
        # The user's come first, so that a checkpoint holds what they made of the same event.
        callbacks = self._own_callbacks()
        if self._team.leads and self._verbose:
            callbacks.append(ProgressBar(loop.limits))
        if self._team.leads and self.out is not None:
            self._folder.validating = loop.validation is not None
            callbacks.append(self._folder)
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self._feed.detach)
            cleanup.callback(setattr, self, "_hooks", self._hooks)
            self._hooks = hooks_of(callbacks)
            for hook in _AFTER_THE_UPDATE:
                self._hooks[hook] = [
                    functools.partial(loop.held.call, x) for x in self._hooks[hook]
                ]
            for callback in callbacks:
                cleanup.callback(callback.close)
                callback.on_start(self)
            try:
                yield
            except BaseException:
                cleanup.callback(finite.flagged)  # Left up, a device's flag would stop later runs.
                with contextlib.suppress(Exception):  # The steps before it belong in the log.
                    self._read_steps()
                raise

    def stop(self, reason: str = "stop() was called") -> None:
        """Make `fit` finish its step, save and return. Any thread or callback may call this."""
        self.stop_reason = self.stop_reason or reason

    def step(self, batch: Any) -> Mapping[str, float]:
        """One update on one batch, for a loop of your own. Returns its "loss" and its metrics."""
        tally, started, rewind = Tally(self.metrics), time.perf_counter(), self._buffers.mark()
        try:
            with enable_grad():
                step = self._differentiate([(None, batch)], tally)
        except BaseException:
            rewind()
            raise
        self._update(step, started)
        self._schedule.after_step(step.own_samples)
        return tally

    def evaluate(self, data: Iterable[Any]) -> dict[str, float]:
        """The "loss" and the metrics over all the batches, with the model in evaluation mode."""
        return inference.evaluate(self, data)

    def predict(self, data: Any, *, targets: bool = True, join: bool = True) -> Any:
        """The model's outputs, on the CPU: joined in the data set's order, or listed by batch.

        The last of several items in a batch is taken for the target, unless `targets` is False.
        """
        return inference.predict(self, data, targets, join)

    def save(self, path: PathLike) -> None:
        """Write a checkpoint. If that fails, the file that was there before is still whole."""
        state = self.checkpoint_state()
        if self._team.leads:
            checkpoint.write_checkpoint(state, path, rows=None)
            self._folder.note_saved(Path(path), self.progress)

    def checkpoint_state(self) -> dict[str, Any]:
        """What a checkpoint holds. It raises `NonFiniteError` if that is not fit to resume from."""
        self._read_steps()
        if (optimizer := self.optimizer) is not None:
            finite.check_optimizer(self.progress.step, optimizer._all_params(), optimizer.state)
        self._buffers.check_all(self.progress.step)
        self._emit("on_save")
        return checkpoint.capture(self)

    def best_weights(self) -> dict[str, Tensor] | None:
        """The weights that gave `monitor.best`, on the CPU, if the model or a file has them."""
        if self.monitor.best_step == self.progress.step:
            return checkpoint.copy_weights(self.model)
        found = self._folder.find_best(self.monitor.record)
        return None if found is None else dict(checkpoint.read_checkpoint(found)["model"])

    def load(self, path: PathLike) -> None:
        """Return to a checkpoint, or raise `CheckpointError` and change nothing."""
        self._load(path, None)

    def _load(self, path: PathLike, data: Iterable[Any] | None) -> None:
        with self._folder.loading(Path(path), self.progress):
            state = checkpoint.read_checkpoint(path)
            if data is not None and "data" in state:
                check_same_length(data, state["data"], state["progress"]["batch"])
            with self.settings.reporting(path, self.progress.step > 0, self.hyperparameters):
                checkpoint.restore(self, state, path)
            self._step_log = StepLog()

    # One update.

    def _differentiate(self, group: Sequence[Indexed], tally: Tally) -> Step:
        """All of a step that can be taken back: its gradients, checked and clipped."""
        optimizer, progress = self._optimizer(), self.progress
        params = optimizer._all_params()
        optimizer.zero_grad()
        loss, weight, samples = self._team._find_gradients(self, group, tally)
        if not (grads := _gradients(params)) and progress.step == 0:
            raise ValueError(
                "Trainer: none of the optimizer's parameters got a gradient. "
                "Make it from this model's parameters()"
            )
        norm = get_total_norm(grads)
        finite.check_step(progress.step + 1, loss, norm.array)
        self._buffers.check_changed(progress.step + 1)
        self._clipping.apply(params, norm)
        self._emit("on_gradients")
        place = (progress.step + 1, progress.epoch + 1, progress.samples + samples)
        return Step(*place, self._rate(), loss, weight, norm.array, samples, 0.0)

    def _update(self, step: Step, started: float) -> None:
        self._optimizer().step()
        self.progress.step, self.progress.samples = step.step, step.samples
        now = time.perf_counter()
        if self._step_log.add(step._replace(own_seconds=now - started), now):
            self._read_steps()

    def _has_diverged(self) -> bool:
        """Whether the weights now do far worse on the first batch than they did at the start.

        If so, they are the cause of a value that is not finite, and if not, the data is.
        """
        if self._first is None:
            return True
        batch, before = self._first
        bar = 10 * max(abs(x) for x in [before, *(row["loss"] for row in self.progress.epochs[:1])])
        with no_grad():
            outcome = self._objective(self.model, beside(self._a_weight, batch))
        return not outcome.total / nonzero(outcome.weight) <= bar

    def _find_gradients(
        self, group: Sequence[Indexed], tally: Tally, scale: float = 1
    ) -> tuple[Number, Number, int]:
        """Differentiate the batches as one, and return its summed loss, its weight and its size."""
        if not self.model.training:
            self.model.train()
        weighted = len(group) > 1 and not self._objective.sums
        loss, weight, samples = None, None, 0
        for indices, batch in group:
            samples += int(self._count_samples(batch))
            moved, is_done = beside(self._a_weight, batch), False
            if self._passes is None:
                result = self._objective.result(self.model, moved)
            else:
                result = Result(*self._passes(moved, scale))
                is_done = result.loss.ndim == 0
            outcome = self._objective.outcome(result, moved)
            tally.add(outcome, self._objective)
            self._first = self._first or (batch, outcome.total / nonzero(outcome.weight))
            if not is_done:
                differentiate(outcome.loss * outcome.weight if weighted else outcome.loss, scale)
            loss = outcome.total if loss is None else loss + outcome.total
            weight = outcome.weight if weight is None else weight + outcome.weight
            self._emit("on_batch", indices, outcome.sample_losses)
        if weighted:
            for grad in _gradients(self._optimizer()._all_params()):
                grad.div_(nonzero(weight))
        return loss, weight, samples

    def _read_steps(self) -> None:
        """Wait for the device, and hand the waiting steps' rows to the callbacks."""
        rows, error = self._step_log.read(), finite.flagged()
        if rows := [row for row in rows if error is None or row["step"] < error.step]:
            self._emit("on_log", rows)
        if error is not None:
            raise error

    def _optimizer(self) -> Optimizer:
        if self.optimizer is None:
            raise ValueError("Trainer: got no optimizer, expected one to train with")
        return self.optimizer

    def _rate(self) -> float:
        return float(self._optimizer().param_groups[0].get("lr", math.nan))

    def _emit(self, hook: str, *details: Any) -> None:
        for method in self._hooks[hook]:
            method(self, *details)


def _gradients(params: list[Tensor]) -> list[Tensor]:
    return [grad for param in params if (grad := param.grad) is not None]
