"""The parts of a run, and their state as one dict, which is restored whole or not at all."""

import collections
import contextlib
import copy
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from nnlite.core.files import PathLike
from nnlite.core.tensor import Tensor
from nnlite.nn.module import Module
from nnlite.optim.lr_scheduler import LRScheduler
from nnlite.optim.optimizer import Optimizer
from nnlite.train import checkpoint, finite
from nnlite.train.batches import BatchCursor
from nnlite.train.callback import Callback, CallbackList
from nnlite.train.logs import StepBuffer
from nnlite.train.metrics import Metric, RunningMetrics
from nnlite.train.monitor import Monitor
from nnlite.train.objective import Number, Objective
from nnlite.train.progress import Progress
from nnlite.train.random_state import RandomState
from nnlite.train.schedule import Schedule
from nnlite.train.settings import Settings


class TrainState:
    """What the loop, the step and the strategies work on. The Trainer fills it in."""

    model: Module
    optimizer: Optimizer | None
    scheduler: LRScheduler | None
    schedule: Schedule
    objective: Objective
    captured: Callable[..., Any] | None
    accumulate: int
    count_samples: Callable[[Any], int]
    clipping: dict[str, float | None]
    metrics: dict[str, Metric]
    monitor: Monitor
    callbacks: tuple[Callback, ...]
    hooks: CallbackList
    out: Path | None
    hyperparameters: dict[str, Any]
    user_data: dict[str, Any]

    def __init__(self) -> None:
        self.progress = Progress()
        self.cursor = BatchCursor(self.progress)
        self.settings = Settings(self.optimizer, self.scheduler)
        self.buffers = finite.BufferGuard(self.model)
        #: The figures since the epoch began, and the steps that have yet to be logged.
        self.running, self.steps = RunningMetrics(self.metrics), StepBuffer()
        #: The first batch of this `fit` and its loss, by which to tell that a run has diverged.
        self.first_batch: tuple[Any, Number] | None = None
        #: Why the last `fit` ended before its limit, or None.
        self.stop_reason: str | None = None

    def stop(self, reason: str = "stop() was called") -> None:
        """Make `fit` finish its step, save and return. Any thread or callback may call this."""
        self.stop_reason = self.stop_reason or reason

    def require_optimizer(self) -> Optimizer:
        if self.optimizer is None:
            raise ValueError("Trainer: got no optimizer, expected one to train with")
        return self.optimizer

    def trained_parameters(self) -> list[Tensor]:
        return [x for group in self.require_optimizer().param_groups for x in group["params"]]

    def learning_rate(self) -> float:
        return float(self.require_optimizer().param_groups[0].get("lr", math.nan))

    def log_steps(self) -> None:
        """Wait for the device, and hand the waiting steps' rows to the callbacks."""
        try:
            rows = self.steps.read()
        finally:
            error = finite.flagged()  # Left up, a device's flag would stop later runs.
        if rows := [row for row in rows if error is None or row["step"] < error.step]:
            self.hooks.call("on_log", self, rows)
        if error is not None:
            raise error

    def checkpoint_state(self) -> dict[str, Any]:
        """What a checkpoint holds. It raises `NonFiniteError` if that is not fit to resume from."""
        self.log_steps()
        if self.optimizer is not None:
            finite.check_update(self.progress.step, self.trained_parameters(), self.optimizer.state)
        self.buffers.check(self.progress.step)
        self.hooks.call("on_save", self)
        return self.state_dict()

    def state_dict(self) -> dict[str, Any]:
        """All that a run needs to go on. It shares the model's and the optimizer's memory."""
        return {
            "format": checkpoint.FORMAT,
            "version": checkpoint.VERSION,
            "kinds": self._kinds(),
            "parameter_names": checkpoint.parameter_names(self.model, self.optimizer),
            **{name: part.state_dict() for name, part in self._parts().items()},
            "user_data": self.user_data,
        }

    def load_state_dict(self, saved: Mapping[str, Any], source: PathLike = "the state") -> None:
        """Load every part. If one does not fit, those that were loaded before it are put back."""
        try:
            checkpoint.check_same_kinds(saved, self.model, self._kinds())
            saved = checkpoint.in_order_of(self.model, self.optimizer, saved)
            user_data, parts = dict(saved["user_data"]), self._parts()
            del parts["model"]  # It comes last, since it needs no copy to be all or nothing.
            with contextlib.ExitStack() as undo:
                for name, part in parts.items():
                    if name in saved or not name.startswith("callback "):  # One may join on resume.
                        undo.callback(part.load_state_dict, copy.deepcopy(part.state_dict()))
                        part.load_state_dict(saved[name])
                self.model.load_state_dict(saved["model"])
                undo.pop_all()
        except KeyError as error:
            raise checkpoint.CheckpointError(f"{source} is damaged: it has no {error}") from error
        except (ValueError, TypeError, RuntimeError) as error:
            message = f"{source} is from another model or run: {error}"
            raise checkpoint.CheckpointError(message) from error
        self.user_data.clear()
        self.user_data.update(user_data)
        self.steps = StepBuffer()

    def _parts(self) -> dict[str, Any]:
        outside, own = Module(), set(self.model.parameters())  # Such as a loss's temperature.
        trained = self.trained_parameters() if self.optimizer else []
        for i, param in enumerate(x for x in trained if x not in own):
            outside.register_buffer(str(i), param.detach())
        names = ("model", "optimizer", "scheduler", "settings", "progress", "running", "monitor")
        parts = {name: part for name in names if (part := getattr(self, name)) is not None}
        parts |= {"other_parameters": outside, "random": RandomState()}
        seen: collections.Counter[str] = collections.Counter()
        for callback in self.callbacks:
            seen[kind := type(callback).__name__] += 1
            parts[f"callback {kind} {seen[kind]}"] = callback
        return parts | {"data": self.cursor}

    def _kinds(self) -> dict[str, Any]:
        return {
            "optimizer": self.optimizer and type(self.optimizer).__name__,
            "scheduler": self.scheduler and type(self.scheduler).__name__,
            "metrics": {name: type(metric).__name__ for name, metric in self.metrics.items()},
        }
