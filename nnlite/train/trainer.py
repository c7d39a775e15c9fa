"""The Trainer: its arguments and its methods. `loop.py` has the loop, and `step.py` one update."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from nnlite.core.files import PathLike
from nnlite.core.grad_mode import enable_grad
from nnlite.core.tensor import Tensor
from nnlite.data.samplers import require_count
from nnlite.nn.module import Module
from nnlite.optim.lr_scheduler import LRScheduler
from nnlite.optim.optimizer import Optimizer
from nnlite.train import checkpoint, inference, signals, step
from nnlite.train.batches import batch_size, check_batches, check_same_length
from nnlite.train.callback import Callback, CallbackList
from nnlite.train.loop import Loop
from nnlite.train.metrics import RunningMetrics, named_metrics
from nnlite.train.monitor import Monitor
from nnlite.train.objective import Objective, Result
from nnlite.train.progress import Every, Limits
from nnlite.train.progress_bar import ProgressBar
from nnlite.train.run_folder import RunFolder
from nnlite.train.schedule import Schedule
from nnlite.train.state import TrainState
from nnlite.train.strategy import Strategy

_EPOCH = Every(epochs=1)
_A_PERIOD = "a period such as Every(steps=500)"


class Trainer(TrainState):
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
    distributed: a strategy from `nnlite.distributed`, to share the work among processes.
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
        distributed: Strategy | None = None,
    ) -> None:
        _require(model, Module, "a Module")
        _require(optimizer, Optimizer | None, "an Optimizer")
        _require(save_every, Every, _A_PERIOD)
        _require(distributed, Strategy | None, "a strategy from nnlite.distributed")
        callbacks = (*callbacks, *filter(None, [distributed]))
        for callback in callbacks:
            _require(callback, Callback, "a Callback")
        self.model, self.optimizer, self.scheduler = model, optimizer, scheduler
        self.metrics, self.callbacks = named_metrics(metrics), callbacks
        self.objective = Objective(model, loss, forward, padding)
        self.accumulate = require_count("Trainer", "accumulate", accumulate)
        self.captured = self.objective.captured(accumulate) if capture else None
        self.count_samples = count_samples
        self.clipping = {
            "clip_value": clip_value,
            "clip_tensor_norm": clip_tensor_norm,
            "clip_norm": clip_norm,
        }
        for name, limit in self.clipping.items():
            if limit is not None and not limit > 0:
                raise ValueError(f"Trainer: got {name}={limit}, expected more than 0, or None")
        self.monitor = Monitor(monitor, mode, self.metrics)
        self.schedule = Schedule(scheduler, schedule_by, optimizer, self.monitor.mode)
        self.out = None if out is None else Path(out)
        self.hyperparameters = dict(hyperparameters or {})
        self.user_data = {} if user_data is None else user_data
        super().__init__()

        self._strategy = distributed or Strategy()
        self._folder, self._verbose = RunFolder(save_every), verbose
        self.hooks = CallbackList(self._own_callbacks())
        self._strategy.setup(self)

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
        _require(validate_every, Every, _A_PERIOD)
        for batches in (data,) if validation is None else (data, validation):
            check_batches("fit", batches)
        self.monitor.check_possible(validation is not None)
        validate = None if validation is None else partial(self.evaluate, validation)
        strategy, params = self._strategy, self.trained_parameters()

        with self._folder.claimed(self.out if strategy.is_leader else None, validate is not None):
            if strategy.is_leader and (path := self._folder.starting_point(resume)):
                self._load(path, data)
            self.stop_reason = self.first_batch = None
            with signals.deferred(self.stop), strategy.fitting(self, data):
                loop = Loop(self, strategy, limits, validate, validate_every)
                loop.prepare()
                with enable_grad(), self._callbacks_started(limits):
                    try:
                        strategy.run(self, limits, loop.run)
                        self.hooks.call("on_stop", self)
                    except BaseException as error:
                        with strategy.failing():
                            self._folder.save_after(error, self, loop.can_save_after(error))
                        raise
                    versions = [param._version for param in params]
                    self.hooks.call("on_end", self)
                changed = strategy.broadcast(versions != [param._version for param in params])
                return strategy.summary(self, partial(loop.summary, changed))

    def _own_callbacks(self) -> list[Callback]:
        return [x for x in self.callbacks if self._strategy.is_leader or not x.writes_files]

    @contextlib.contextmanager
    def _callbacks_started(self, limits: Limits) -> Iterator[None]:
        # The user's come first, so that a checkpoint holds what they made of the same event.
        callbacks = self._own_callbacks()
        if self._strategy.is_leader and self._verbose:
            callbacks.append(ProgressBar(limits))
        if self._strategy.is_leader and self.out is not None:
            callbacks.append(self._folder)
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(self.cursor.detach)
            cleanup.callback(setattr, self, "hooks", self.hooks)
            self.hooks = CallbackList(callbacks, holds_errors=True)
            for callback in callbacks:
                cleanup.callback(callback.close)
                callback.on_start(self)
            try:
                yield
            except BaseException:
                with contextlib.suppress(Exception):  # The steps before it belong in the log.
                    self.log_steps()
                raise

    def step(self, batch: Any) -> Mapping[str, float]:
        """One update on one batch, for a loop of your own. Returns its "loss" and its metrics."""
        started = time.perf_counter()
        self.buffers.snapshot()
        try:
            with enable_grad():
                figures = self._strategy.backward(self, [(None, batch)])
                norm = step.check_and_clip(self, figures)
        except BaseException:
            self.buffers.restore()
            raise
        step.update(self, figures, norm, started)
        return figures

    def evaluate(self, data: Iterable[Any]) -> dict[str, float]:
        """The "loss" and the metrics over all the batches, with the model in evaluation mode."""
        check_batches("evaluate", data)
        figures = RunningMetrics(self.metrics)
        with inference.evaluating(self.model):
            for _, batch in self._strategy.shard(data):
                figures.add(self.objective(batch))
        if not (total := dict(self._strategy.reduce(figures))):
            raise ValueError("evaluate: got no batches. A generator is used up after one pass")
        return total

    def predict(self, data: Any, *, targets: bool = True, join: bool = True) -> Any:
        """The model's outputs, on the CPU: joined in the data set's order, or listed by batch.

        The last of several items in a batch is taken for the target, unless `targets` is False.
        """
        with inference.evaluating(self.model):
            return inference.predict(partial(self.objective.output, targets=targets), data, join)

    def save(self, path: PathLike) -> None:
        """Write a checkpoint. If that fails, the file that was there before is still whole."""
        contents = self.checkpoint_state()
        if self._strategy.is_leader:
            checkpoint.write_checkpoint(contents, path, rows=None)
            self._folder.note_saved(Path(path), self.progress)

    def load(self, path: PathLike) -> None:
        """Return to a checkpoint, or raise `CheckpointError` and change nothing."""
        self._load(path, None)

    def _load(self, path: PathLike, data: Iterable[Any] | None) -> None:
        with self._folder.loading(Path(path), self.progress):
            saved = checkpoint.read_checkpoint(path)
            if data is not None and "data" in saved:
                check_same_length(data, saved["data"]["length"], saved["progress"]["batch"])
            with self.settings.reporting(path, self.progress.step > 0, self.hyperparameters):
                self.load_state_dict(saved, path)

    def best_weights(self) -> dict[str, Tensor] | None:
        """The weights that gave `monitor.best`, on the CPU, if the model or a file has them."""
        if self.monitor.best_step == self.progress.step:
            return checkpoint.copy_weights(self.model)
        found = self._folder.find_best(self.monitor.record)
        weights = dict(checkpoint.read_checkpoint(found)["model"]) if found else None
        return self._strategy.broadcast(weights)


def _require(value: object, kind: Any, expected: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"Trainer: got {value!r}, expected {expected}")
