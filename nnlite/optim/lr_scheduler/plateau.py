"""The schedule that follows a measured figure instead of a count."""

import math
from collections.abc import Sequence
from typing import SupportsFloat

from nnlite.optim.lr_scheduler.base import LRScheduler
from nnlite.optim.optimizer import Optimizer


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once a figure fails to improve more than `patience` times.

    To improve, it must beat the best so far by `threshold`: a share of that one's size ("rel"), or
    an amount ("abs"). After each reduction, `cooldown` figures cannot count as failures.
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
        verbose: bool = False,
    ) -> None:
        self._attach(optimizer, verbose)
        self._require(mode in ("min", "max"), "mode", mode, "'min' or 'max'")
        self._require(0 <= factor < 1, "factor", factor, "at least 0 and below 1")
        known = threshold_mode in ("rel", "abs")
        self._require(known, "threshold_mode", threshold_mode, "'rel' or 'abs'")
        self.min_lrs = self._per_group("min_lr", min_lr)
        self.default_min_lr = None if isinstance(min_lr, Sequence) else min_lr
        self.mode, self.factor, self.patience, self.cooldown = mode, factor, patience, cooldown
        self.threshold, self.threshold_mode = threshold, threshold_mode
        self.eps, self.last_epoch, self._last_lr = eps, 0, self._rates()
        self._reset()

    def _reset(self) -> None:
        self.best = math.inf if self.mode == "min" else -math.inf
        self.num_bad_epochs = self.cooldown_counter = 0

    @property
    def in_cooldown(self) -> bool:
        return self.cooldown_counter > 0

    def step(self, metrics: SupportsFloat, epoch: int | None = None) -> None:  # type: ignore[override]
        """Take the latest value of the figure, such as the validation loss."""
        value = float(metrics)
        if len(self.min_lrs) != (count := len(self.optimizer.param_groups)):
            if self.default_min_lr is None:
                raise self._late_group("an entry for it in min_lrs")
            self.min_lrs = [self.default_min_lr] * count
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        if self._is_better(value, self.best):
            self.best, self.num_bad_epochs = value, 0
        else:
            self.num_bad_epochs += 1
        if self.in_cooldown:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self._reduce_lr(self.last_epoch)
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._last_lr = self._rates()

    def advance(self, count: int) -> None:
        raise TypeError("ReduceLROnPlateau: got a count, expected a figure. Call step(value)")

    def get_lr(self) -> list[float]:
        return self._rates()

    def _is_better(self, value: float, best: float) -> bool:
        relative = self.threshold_mode == "rel" and math.isfinite(best)
        margin = self.threshold * (abs(best) if relative else 1)
        return value < best - margin if self.mode == "min" else value > best + margin

    def _reduce_lr(self, epoch: int) -> None:
        rates = self._rates()
        for i, floor in enumerate(self.min_lrs):
            lower = max(rates[i] * self.factor, floor)
            rates[i] = lower if rates[i] - lower > self.eps else rates[i]
        self._set(rates)
