"""The one-cycle schedule (Smith and Topin, 2018)."""

import math
from collections.abc import Sequence
from typing import Any

from nnlite.optim.groups import Group
from nnlite.optim.lr_scheduler.base import LRScheduler
from nnlite.optim.lr_scheduler.cycles import set_momentum, uses_beta1
from nnlite.optim.lr_scheduler.saving import phases_between
from nnlite.optim.optimizer import Optimizer


class OneCycleLR(LRScheduler):
    """Climbs from max_lr/div_factor to max_lr, then falls to final_div_factor below its start.

    The momentum, or Adam's β₁, moves the opposite way. Step it after every update.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._attach(optimizer)
        total = (epochs or 0) * (steps_per_epoch or 0) if total_steps is None else total_steps
        self._require(total >= 1, "total_steps", total_steps, "it, or epochs and steps_per_epoch")
        self._require(0 <= pct_start <= 1, "pct_start", pct_start, "0 to 1")
        known = anneal_strategy in ("cos", "linear")
        self._require(known, "anneal_strategy", anneal_strategy, "'cos' or 'linear'")
        self.total_steps, self._anneal_func_type = total, anneal_strategy
        self.cycle_momentum = cycle_momentum
        if cycle_momentum:
            self.use_beta1 = uses_beta1(self)

        peak = pct_start * total - 1
        corners = [(0.0, "initial_lr", "max_momentum"), (peak, "max_lr", "base_momentum")]
        if three_phase:
            corners.append((2 * peak, "initial_lr", "max_momentum"))
        self._schedule_phases = phases_between([*corners, (total - 1, "min_lr", "max_momentum")])

        rates = self._per_group("max_lr", max_lr)
        lows = self._per_group("base_momentum", base_momentum)
        highs = self._per_group("max_momentum", max_momentum)
        if last_epoch == -1:
            for group, lr, low, high in zip(
                optimizer.param_groups, rates, lows, highs, strict=True
            ):
                first = lr / div_factor
                group.update(initial_lr=first, max_lr=lr, min_lr=first / final_div_factor)
                if cycle_momentum:
                    group.update(base_momentum=low, max_momentum=high)
        super().__init__(optimizer, last_epoch, verbose)

    def _admit(self, group: Group) -> None:
        momenta = ("base_momentum", "max_momentum") if self.cycle_momentum else ()
        self._require_entries(group, "initial_lr", "max_lr", "min_lr", *momenta)

    def _move(self, count: int) -> None:
        self._check_count(self.last_epoch + 1)
        super()._move(min(count, self.total_steps - self.last_epoch))  # A batch may straddle it.

    def _go_to(self, epoch: Any) -> None:
        self._check_count(epoch)
        super()._go_to(epoch)

    def _check_count(self, t: float) -> None:
        if t > self.total_steps:
            raise ValueError(
                f"OneCycleLR: got a step past its end, expected at most {self.total_steps}"
            )

    def get_lr(self) -> list[float]:
        t, phases = self.last_epoch, self._schedule_phases
        i = next((i for i, phase in enumerate(phases) if t <= phase["end_step"]), len(phases) - 1)
        start, end = phases[i - 1]["end_step"] if i else 0, phases[i]["end_step"]
        share = (t - start) / (end - start) if end != start else 1.0
        left = (1 + math.cos(math.pi * share)) / 2 if self._anneal_func_type == "cos" else 1 - share

        def annealed(group: Group, what: str) -> float:
            first, last = group[phases[i][f"start_{what}"]], group[phases[i][f"end_{what}"]]
            return float(last + (first - last) * left)

        if self.cycle_momentum:
            for group in self.optimizer.param_groups:
                set_momentum(group, annealed(group, "momentum"))
        return [annealed(group, "lr") for group in self.optimizer.param_groups]
