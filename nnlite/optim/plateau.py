"""The schedule that follows a measured figure instead of a count."""

import math
from collections.abc import Sequence
from typing import SupportsFloat

from nnlite.optim.optimizer import Optimizer
from nnlite.optim.scheduler import LRScheduler


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once a figure fails to improve more than `patience` times.

    To improve, it must beat the best so far by `threshold`: a share of it ("rel"), or an amount
    ("abs"). After each reduction, `cooldown` figures cannot count as failures.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        self._attach(optimizer)
        self._require(mode in ("min", "max"), "mode", mode, "'min' or 'max'")
        self._require(0 <= factor < 1, "factor", factor, "at least 0 and below 1")
        known = threshold_mode in ("rel", "abs")
        self._require(known, "threshold_mode", threshold_mode, "'rel' or 'abs'")
        self._per_group("min_lr", min_lr)
        self.mode, self.factor, self.patience, self.cooldown = mode, factor, patience, cooldown
        self.threshold, self.threshold_mode = threshold, threshold_mode
        self.min_lr, self.eps = min_lr, eps
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0
        self._set(self._rates())

    def step(self, metrics: SupportsFloat) -> None:  # type: ignore[override]
        """Take the latest value of the figure, such as the validation loss."""
        value, rates = float(metrics), self._rates()
        self.last_epoch += 1
        if self._improves(value):
            self.best, self.num_bad_epochs = value, 0
        else:
            self.num_bad_epochs += 1
        if self.cooldown_counter > 0:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            for i, floor in enumerate(self._per_group("min_lr", self.min_lr)):
                lower = max(rates[i] * self.factor, floor)
                rates[i] = lower if rates[i] - lower > self.eps else rates[i]
        self._set(rates)

    def advance(self, count: int) -> None:
        raise TypeError("ReduceLROnPlateau: got a count, expected a figure. Call step(value)")

    def _improves(self, value: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return value < bar if self.mode == "min" else value > bar
