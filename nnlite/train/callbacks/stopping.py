"""What to do about the monitored figure: stop when it stalls, and go back to its best."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from nnlite.data.samplers import require_count
from nnlite.train.callbacks.base import Callback

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor
    from nnlite.train.trainer import Trainer


class EarlyStopping(Callback):
    """Stops once `patience` checks in a row have not improved by more than `min_delta`."""

    def __init__(self, patience: int, min_delta: float = 0.0) -> None:
        if not min_delta >= 0:
            raise ValueError(f"EarlyStopping: got min_delta={min_delta}, expected at least 0")
        self.patience = require_count("EarlyStopping", "patience", patience)
        self.min_delta = min_delta
        self._bar: float | None = None
        self._waited = 0

    def on_start(self, trainer: Trainer) -> None:
        self._stop_if_stalled(trainer)

    def on_check(self, trainer: Trainer) -> None:
        monitor = trainer.monitor
        if self._bar is None or monitor.checks == 1:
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
        self._bar, self._waited = state["bar"], state["waited"]


class RestoreBest(Callback):
    """Keeps a copy of the best weights, and puts them into the model when `fit` ends.

    The last checkpoint is written before that, so a resumed run goes on from the last weights.
    """

    def __init__(self) -> None:
        self._weights: dict[str, Tensor] | None = None

    def on_check(self, trainer: Trainer) -> None:
        if trainer.monitor.best_step == trainer.progress.step:
            weights = trainer.model.state_dict()
            self._weights = {name: x.to("cpu", copy=True) for name, x in weights.items()}

    def on_end(self, trainer: Trainer) -> None:
        if self._weights is not None:
            trainer.model.load_state_dict(self._weights)

    def state_dict(self) -> dict[str, Any]:
        return {"weights": self._weights}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._weights = state["weights"]
