"""The one figure by which a run is judged, and its best value so far."""

import math
from collections.abc import Mapping
from typing import Any

from nnlite.train.metric import Metric


class Monitor:
    """Checked after each validation or, in a run with no validation data, after each epoch."""

    def __init__(self, name: str | None, mode: str | None, metrics: Mapping[str, Metric]) -> None:
        figures = [prefix + x for prefix in ("", "val_") for x in ("loss", *metrics)]
        if name is not None and name not in figures:
            raise ValueError(f"Trainer: got monitor={name!r}, expected one of {figures}")
        if mode not in (None, "min", "max"):
            raise ValueError(f"Trainer: got mode={mode!r}, expected 'min' or 'max'")
        metric = metrics.get((name or "").removeprefix("val_"))
        self.mode = mode or ("max" if metric and metric.higher_is_better else "min")
        self._asked = name
        self._restart(name or "loss")

    def _restart(self, name: str) -> None:
        self.name, self.checks, self.value = name, 0, math.nan
        self.best = math.inf if self.mode == "min" else -math.inf
        self.best_step: int | None = None

    def check_possible(self, validating: bool) -> None:
        if self._asked is not None and self._asked.startswith("val_") and not validating:
            raise ValueError(f"fit: got no validation data, which monitor={self._asked!r} needs")

    def check(self, figures: Mapping[str, float], step: int) -> None:
        name = self._asked or ("val_loss" if "val_loss" in figures else "loss")
        if name != self.name:  # One figure's best is no bar for another.
            self._restart(name)
        self.checks, self.value = self.checks + 1, figures[name]
        if self.beats(self.best):
            self.best, self.best_step = self.value, step

    def beats(self, bar: float, by: float = 0) -> bool:
        """Whether the latest value is better than `bar` by more than `by`. NaN never is."""
        return self.value < bar - by if self.mode == "min" else self.value > bar + by

    def state_dict(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_asked"}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state["mode"] == self.mode:
            vars(self).update({key: state[key] for key in self.state_dict()})
        else:
            self._restart(self.name)
