"""What to do about the monitored figure: stop when it stalls, and go back to its best."""

import logging
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from nnlite.core.tensor import Tensor
from nnlite.data.samplers import require_count
from nnlite.nn.module import Module
from nnlite.train.callback import Callback
from nnlite.train.checkpoint import copy_weights
from nnlite.train.monitor import Record
from nnlite.train.trainer import Trainer

_log = logging.getLogger("nnlite.train")


class EarlyStopping(Callback):
    """Stops once `patience` checks in a row have not improved by more than `min_delta`."""

    def __init__(self, patience: int, min_delta: float = 0.0) -> None:
        if not min_delta >= 0:
            raise ValueError(f"EarlyStopping: got min_delta={min_delta}, expected at least 0")
        self.patience = require_count("EarlyStopping", "patience", patience)
        self.min_delta = min_delta
        self._bar: float | None = None
        self._waited = 0
        #: The monitor's record at the last check, by which it knows the run that it counts for.
        self._record: Record | None = None

    def on_start(self, trainer: Trainer) -> None:
        monitor = trainer.monitor
        if monitor.checks == 0 or self._record not in (None, monitor.record):
            self._bar, self._waited = None, 0
        self._stop_if_stalled(trainer)

    def on_check(self, trainer: Trainer) -> None:
        monitor = trainer.monitor
        self._record = monitor.record
        if self._bar is None:
            self._bar, self._waited = math.inf if monitor.mode == "min" else -math.inf, 0
        if monitor.beats(self._bar, by=self.min_delta):
            self._bar, self._waited = monitor.value, 0
        else:
            self._waited += 1
        self._stop_if_stalled(trainer)

    def _stop_if_stalled(self, trainer: Trainer) -> None:
        if self._waited >= self.patience:
            trainer.stop(f"{trainer.monitor.name} did not improve in {self._waited} checks")

    def state_dict(self) -> dict[str, Any]:
        return {"bar": self._bar, "waited": self._waited}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._bar, self._waited, self._record = state["bar"], state["waited"], None


class RestoreBest(Callback):
    """Keeps a copy of the best weights, and puts them into the model when `fit` ends.

    The run itself goes on from its last weights: after a resume, and in the next `fit` too.
    """

    def __init__(self) -> None:
        self._weights: dict[str, Tensor] | None = None
        self._record: Record | None = None
        #: Between two calls of `fit`, the run's step and the weights that the best displaced.
        self._last: tuple[int, dict[str, Tensor]] | None = None

    def on_start(self, trainer: Trainer) -> None:
        monitor = trainer.monitor
        if not monitor.knows(self._record):  # It has served another run.
            self._weights = self._record = None
        if self._last and self._last[0] == trainer.progress.step and self._is_in(trainer.model):
            trainer.model.load_state_dict(self._last[1])
        self._last = None
        if monitor.record not in (None, self._record):  # It has joined a run that has a best.
            self._weights, self._record = trainer.best_weights(), monitor.record
            if self._weights is None:
                _log.warning(
                    "RestoreBest: no checkpoint has the best weights, those of step %d. "
                    "It will restore the best from here on",
                    monitor.best_step,
                )
                monitor.forget_best()

    def _is_in(self, model: Module) -> bool:
        """Weights that the user has put there since are the ones to go on from."""
        return self._weights is not None and all(
            name in self._weights and np.array_equal(x.cpu().array, self._weights[name].array)
            for name, x in model.state_dict().items()
            if isinstance(x, Tensor)
        )

    def on_check(self, trainer: Trainer) -> None:
        if trainer.monitor.record not in (None, self._record):
            self._weights, self._record = copy_weights(trainer.model), trainer.monitor.record

    def on_end(self, trainer: Trainer) -> None:
        if self._weights is not None and trainer.monitor.best_step != trainer.progress.step:
            self._last = trainer.progress.step, copy_weights(trainer.model)
            trainer.model.load_state_dict(self._weights)

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self._weights, "record": self._record, "last": self._last}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._weights, self._last = state["weights"], state["last"]
        self._record = state["record"] and Record(*state["record"])
