"""The one-cycle schedule (Smith and Topin, 2018)."""

import math
from collections.abc import Sequence

from nnlite.optim.optimizer import Optimizer
from nnlite.optim.scheduler import LRScheduler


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
    ) -> None:
        self._attach(optimizer)
        total = (epochs or 0) * (steps_per_epoch or 0) if total_steps is None else total_steps
        self._require(total >= 1, "total_steps", total_steps, "it, or epochs and steps_per_epoch")
        self._require(0 <= pct_start <= 1, "pct_start", pct_start, "0 to 1")
        known = anneal_strategy in ("cos", "linear")
        self._require(known, "anneal_strategy", anneal_strategy, "'cos' or 'linear'")
        possible = not cycle_momentum or not {"momentum", "betas"}.isdisjoint(optimizer.defaults)
        self._require(possible, "cycle_momentum", True, "False for an optimizer with no momentum")
        self.total_steps, self.anneal_strategy = total, anneal_strategy
        self.cycle_momentum = cycle_momentum

        # The schedule's corners: a count, and the group's entries for the rate and the momentum.
        peak = pct_start * total - 1
        self._corners = [(0.0, "initial_lr", "max_momentum"), (peak, "max_lr", "base_momentum")]
        if three_phase:
            self._corners.append((2 * peak, "initial_lr", "max_momentum"))
        self._corners.append((total - 1, "min_lr", "max_momentum"))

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
        super().__init__(optimizer, last_epoch)

    def advance(self, count: int) -> None:
        if self.last_epoch >= self.total_steps:
            raise ValueError(
                f"OneCycleLR: got a step past its end, expected at most {self.total_steps}"
            )
        # A batch of samples may straddle the end.
        super().advance(min(count, self.total_steps - self.last_epoch))

    def get_lr(self) -> list[float]:
        t, corners = self.last_epoch, self._corners
        i = next((i for i in range(1, len(corners)) if t <= corners[i][0]), len(corners) - 1)
        (start, lr_from, momentum_from), (end, lr_to, momentum_to) = corners[i - 1 : i + 1]
        share = (t - start) / (end - start) if end != start else 1.0
        left = (1 + math.cos(math.pi * share)) / 2 if self.anneal_strategy == "cos" else 1 - share
        rates = []
        for group in self.optimizer.param_groups:
            rates.append(group[lr_to] + (group[lr_from] - group[lr_to]) * left)
            if self.cycle_momentum:
                momentum = group[momentum_to] + (group[momentum_from] - group[momentum_to]) * left
                if "betas" in group:
                    group["betas"] = (float(momentum), *group["betas"][1:])
                else:
                    group["momentum"] = float(momentum)
        return rates
