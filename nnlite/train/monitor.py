"""The one figure by which a run is judged, and its best value so far."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from nnlite.train.metrics import Metric


class Record(NamedTuple):
    """A figure's best value, and the step that gave it."""

    name: str
    mode: str
    value: float
    step: int

    @classmethod
    def of(cls, state: Mapping[str, Any]) -> Record | None:
        """The record in a monitor's `state_dict`."""
        if state["best_step"] is None:
            return None
        return cls(state["name"], state["mode"], state["best"], state["best_step"])

    def beats(self, other: Record) -> bool:
        return self.value < other.value if self.mode == "min" else self.value > other.value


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
        self.name, self.checks, self.value = name or "loss", 0, math.nan
        self._records: dict[str, Record] = {}

    @property
    def best(self) -> float:
        worst = math.inf if self.mode == "min" else -math.inf
        return worst if self.record is None else self.record.value

    @property
    def best_step(self) -> int | None:
        return None if self.record is None else self.record.step

    @property
    def record(self) -> Record | None:
        return self._records.get(self.name)

    def knows(self, record: Record | None) -> bool:
        """Whether that is this run's best, by the present figure or by one that it had before."""
        return record in self._records.values()

    def forget_best(self) -> None:
        self._records.pop(self.name, None)

    def stands_in_for(self, record: Record) -> bool:
        """Whether the record is from validation data, for lack of which the loss is followed."""
        return self._asked is None and self.name == "loss" and record.name.startswith("val_")

    def check_possible(self, validating: bool) -> None:
        if self._asked is not None and self._asked.startswith("val_") and not validating:
            raise ValueError(f"fit: got no validation data, which monitor={self._asked!r} needs")

    def choose(self, validating: bool) -> bool:
        """Take the figure for one `fit`, and say whether the checks so far were of another."""
        name = self._asked or ("val_loss" if validating else "loss")
        if name == self.name:
            return False
        checked = self.checks > 0
        self.name, self.checks, self.value = name, 0, math.nan
        return checked

    def check(self, figures: Mapping[str, float], step: int) -> None:
        self.checks, self.value = self.checks + 1, figures[self.name]
        if self.beats(self.best):
            self._records[self.name] = Record(self.name, self.mode, self.value, step)

    def beats(self, bar: float, by: float = 0) -> bool:
        """Whether the latest value is better than `bar` by more than `by`. NaN never is."""
        return self.value < bar - by if self.mode == "min" else self.value > bar + by

    def state_dict(self) -> dict[str, Any]:
        names = ("mode", "name", "checks", "value", "best", "best_step")
        others = [tuple(x) for x in self._records.values() if x.name != self.name]
        return {name: getattr(self, name) for name in names} | {"others": others}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        records = [Record.of(state), *(Record(*x) for x in state["others"])]
        self._records = {x.name: x for x in records if x is not None and x.mode == self.mode}
        if state["mode"] == self.mode:
            self.name, self.checks, self.value = state["name"], state["checks"], state["value"]
        else:
            self.checks, self.value = 0, math.nan
