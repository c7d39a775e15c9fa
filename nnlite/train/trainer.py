"""The Trainer: what it is made of, and one update. `loop.py` holds the loop."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from nnlite import serialization
from nnlite.core.grad_mode import enable_grad
from nnlite.core.tensor import Tensor
from nnlite.nn.module import Module
from nnlite.nn.utils.clip_grad import get_total_norm
from nnlite.optim.lr_scheduler import LRScheduler
from nnlite.optim.optimizer import Optimizer
from nnlite.serialization import PathLike
from nnlite.train import checkpoint, finite, inference, signals
from nnlite.train.batches import batch_size, beside
from nnlite.train.callbacks.base import Callback
from nnlite.train.callbacks.checkpoints import Checkpoints, starting_point
from nnlite.train.callbacks.csv_logs import CSVLogs
from nnlite.train.callbacks.progress_bar import ProgressBar
from nnlite.train.clipping import Clipping
from nnlite.train.feed import Feed, Indexed, check_batches, check_same_length
from nnlite.train.loop import Loop
from nnlite.train.monitor import Monitor
from nnlite.train.objective import Objective, Result, nonzero
from nnlite.train.progress import Every, Limits, Progress, require_count, require_every
from nnlite.train.schedule import Schedule
from nnlite.train.step_log import StepLog
from nnlite.train.tally import Tally, named_metrics

_EPOCH = Every(epochs=1)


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
    ) -> None:
        self.callbacks = list(callbacks)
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
        #: Why the last `fit` ended before its limit, or None.
        self.stop_reason: str | None = None

        self._objective = Objective(loss, forward, padding)
        self._clipping = Clipping(clip_value, clip_tensor_norm, clip_norm)
        self._schedule = Schedule(scheduler, schedule_by, optimizer, self.monitor)
        self._save_every = require_every("Trainer", "save_every", save_every)
        self._count_samples, self._verbose = count_samples, verbose
        tensors: list[Tensor] = [*model.parameters(), *model.buffers()]
        self._a_weight = next(filter(Tensor.is_floating_point, tensors), None)
        self._feed = Feed(self.progress)
        self._running = Tally(self.metrics)
        self._step_log = StepLog()
        self._builtins: list[Callback] = []
        #: The checkpoint that this run was last loaded from, or that `fit` last saved it to.
        self._source: Path | None = None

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
        params = self._params()
        if (path := starting_point(self.out, resume, self._source)) is not None:
            self._load(path, data)
        self._feed.attach(data)
        self._running.move(params[0].device)
        self.stop_reason = None

        loop = Loop(self, limits, validation, validate_every)
        with signals.deferred(self.stop), contextlib.ExitStack() as cleanup:
            cleanup.callback(self._builtins.clear)
            cleanup.callback(finite.flagged)  # Left raised, a device's flag would stop later runs.
            if self._verbose:
                self._builtins.append(ProgressBar(limits))
            if self.out is not None:
                self._builtins.append(Checkpoints(self.out, self._save_every))
                self._builtins.append(CSVLogs(self.out, validation is not None))
            for callback in self._listeners():
                cleanup.callback(callback.close)
                callback.on_start(self)
            loop.run()
            self._emit("on_stop")
            versions = [param._version[0] for param in params]
            self._emit("on_end")
        return loop.summary(weights_changed=versions != [param._version[0] for param in params])

    def stop(self, reason: str = "stop() was called") -> None:
        """Make `fit` finish its step, save and return. Any thread or callback may call this."""
        self.stop_reason = self.stop_reason or reason

    def step(self, batch: Any) -> Mapping[str, float]:
        """One update on one batch, for a loop of your own. Returns its "loss" and its metrics."""
        return self._learn([(None, batch)], time.perf_counter())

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
        self._read_steps()
        if self.optimizer is not None:
            finite.check_weights(self.progress.step, self._params())
        self._emit("on_save")
        serialization.save(checkpoint.capture(self), path)

    def load(self, path: PathLike) -> None:
        """Return to a checkpoint, or raise `CheckpointError` and change nothing."""
        self._load(path, None)

    def _load(self, path: PathLike, data: Iterable[Any] | None) -> None:
        state = checkpoint.read_checkpoint(path)
        if data is not None and {"data", "progress"} <= state.keys():
            check_same_length(data, state["data"], state["progress"]["batch"])
        checkpoint.restore(self, state, path)
        self._step_log, self._source = StepLog(), Path(path).absolute()

    # One update.

    def _learn(self, group: Sequence[Indexed], started: float) -> Tally:
        params, progress = self._params(), self.progress
        assert self.optimizer is not None
        samples = sum(int(self._count_samples(batch)) for _, batch in group)
        self.optimizer.zero_grad()
        tally = self._find_gradients(group, params)
        norm = get_total_norm(_gradients(params))
        finite.check_step(progress.step + 1, tally.loss_sums[0], norm.array)
        self._clipping.apply(params, norm)
        self._emit("on_gradients")
        self.optimizer.step()

        progress.step, progress.samples = progress.step + 1, progress.samples + samples
        row = {"step": progress.step, "epoch": progress.epoch + 1, "samples": progress.samples}
        seconds = time.perf_counter() - started
        self._step_log.add(
            {**row, "lr": self._rate()}, tally.loss_sums, norm.array, seconds, samples
        )
        if self._step_log.is_due:
            self._read_steps()
        self._schedule.passed("step")
        self._schedule.passed("sample", samples)
        return tally

    @enable_grad()
    def _find_gradients(self, group: Sequence[Indexed], params: list[Tensor]) -> Tally:
        """The gradient that the batches would give as one: of their losses' weighted mean."""
        if not self.model.training:
            self.model.train()
        tally, weighted = Tally(self.metrics), len(group) > 1 and not self._objective.sums
        for indices, batch in group:
            outcome = self._objective(self.model, self._placed(batch))
            (outcome.loss * outcome.weight if weighted else outcome.loss).backward()
            tally.add(outcome, self._objective)
            self._emit("on_batch", indices, outcome.sample_losses)
        if weighted:
            weight = nonzero(tally.loss_sums[1])
            for grad in _gradients(params):
                grad.div_(weight)
        return tally

    def _read_steps(self) -> None:
        """Wait for the device, and hand the waiting steps' rows to the callbacks."""
        rows, error = self._step_log.read(), finite.flagged()
        if rows := [row for row in rows if error is None or row["step"] < error.step]:
            self._emit("on_log", rows)
        if error is not None:
            raise error

    def _params(self) -> list[Tensor]:
        if self.optimizer is None:
            raise ValueError("Trainer: got no optimizer, expected one to train with")
        return self.optimizer._all_params()

    def _rate(self) -> float:
        assert self.optimizer is not None
        return float(self.optimizer.param_groups[0].get("lr", math.nan))

    def _placed(self, batch: Any) -> Any:
        return beside(self._a_weight, batch)

    def _listeners(self) -> list[Callback]:
        """The user's come first, so that a checkpoint holds what they made of the same event."""
        return self.callbacks + self._builtins

    def _emit(self, hook: str, *details: Any) -> None:
        for callback in self._listeners():
            getattr(callback, hook)(self, *details)


def _gradients(params: list[Tensor]) -> list[Tensor]:
    return [grad for param in params if (grad := param.grad) is not None]
