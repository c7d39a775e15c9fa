"""The schedules that scale the rate they find."""

import math
import warnings
from collections import Counter
from collections.abc import Iterable

from nnlite.optim.lr_scheduler.base import LRScheduler
from nnlite.optim.optimizer import Optimizer


class _Scaling(LRScheduler):
    """lr = floor + (lr₀ − floor)·factor(t), reached by scaling the rate as the factor changes."""

    def _factor(self, t: float) -> float:
        raise NotImplementedError

    def _floor(self) -> float:
        return 0.0

    def _ratio(self, before: int, now: int) -> float | None:
        """factor(now)/factor(before), or None if nothing is left to scale."""
        if before < 0:
            return self._factor(now)
        if self._is_initial:  # The optimizer's own state has the rate for this count.
            return 1.0
        old, new = self._factor(before), self._factor(now)
        return 1.0 if new == old else new / old if old else None

    def get_lr(self) -> list[float]:
        ratio, floor = self._ratio(self.last_epoch - self._moved, self.last_epoch), self._floor()
        if ratio is None:
            pairs = zip(self._rates(), self._get_closed_form_lr(), strict=True)
            return [lr + fresh - floor for lr, fresh in pairs]
        return [lr if ratio == 1 else floor + (lr - floor) * ratio for lr in self._rates()]

    def _get_closed_form_lr(self) -> list[float]:
        factor, floor = self._factor(self.last_epoch), self._floor()
        return [floor + (base - floor) * factor for base in self.base_lrs]

    def _begin(self) -> None:
        floor, pairs = self._floor(), zip(self._rates(), self.base_lrs, strict=True)
        spent = any(abs(lr - floor) < 1e-3 * abs(base - floor) for lr, base in pairs)
        if spent and self.last_epoch == -1 and not self.optimizer._rates_are_first:
            warnings.warn(
                f"{type(self).__name__} scales the rate that it finds, and an earlier schedule has "
                f"left that at {self._rates()}. To start again, first set each group's 'lr' to its "
                "'initial_lr', or use SequentialLR or CosineAnnealingWarmRestarts",
                stacklevel=4,
            )
        super()._begin()


class StepLR(_Scaling):
    """lr = lr₀ · γ^⌊t/step_size⌋."""

    def __init__(
        self,
        optimizer: Optimizer,
        step_size: int,
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._require(step_size >= 1, "step_size", step_size, "at least 1")
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch, verbose)

    def _factor(self, t: float) -> float:
        return math.pow(self.gamma, t // self.step_size)

    def _ratio(self, before: int, now: int) -> float:
        return math.pow(self.gamma, now // self.step_size - max(before, 0) // self.step_size)


class MultiStepLR(_Scaling):
    """lr = lr₀ · γ^(the number of milestones that t has reached)."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch, verbose)

    def _factor(self, t: float) -> float:
        return self._ratio(-math.inf, t)

    def _ratio(self, before: float, now: float) -> float:
        return self.gamma ** sum(n for t, n in self.milestones.items() if before < t <= now)


class ExponentialLR(_Scaling):
    """lr = lr₀ · γᵗ."""

    def __init__(
        self, optimizer: Optimizer, gamma: float, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch, verbose)

    def _factor(self, t: float) -> float:
        return math.pow(self.gamma, t)

    def _ratio(self, before: int, now: int) -> float:
        return 1.0 if self._is_initial else self._factor(now - before)


class ConstantLR(_Scaling):
    """lr = lr₀ · factor until t reaches `total_iters`, and lr₀ from then on."""

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1 / 3,
        total_iters: int = 5,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._require(0 <= factor <= 1, "factor", factor, "0 to 1")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch, verbose)

    def _factor(self, t: float) -> float:
        return self.factor if t < self.total_iters else 1.0


class LinearLR(_Scaling):
    """lr goes in a line from lr₀·start_factor to lr₀·end_factor, reached at `total_iters`."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._require(0 <= start_factor <= 1, "start_factor", start_factor, "0 to 1")
        self._require(0 <= end_factor <= 1, "end_factor", end_factor, "0 to 1")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch, verbose)

    def _factor(self, t: float) -> float:
        if t >= self.total_iters:
            return self.end_factor
        return self.start_factor + (self.end_factor - self.start_factor) * t / self.total_iters


class PolynomialLR(_Scaling):
    """lr = lr₀ · (1 − t/total_iters)^power, and 0 after that."""

    def __init__(
        self,
        optimizer: Optimizer,
        total_iters: int = 5,
        power: float = 1.0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._require(total_iters > 0, "total_iters", total_iters, "more than 0")
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch, verbose)

    def _factor(self, t: float) -> float:
        return math.pow(max(1 - t / self.total_iters, 0), self.power)


class CosineAnnealingLR(_Scaling):
    """lr = η_min + (lr₀ − η_min) · (1 + cos(π·t/T_max))/2."""

    def __init__(
        self,
        optimizer: Optimizer,
        T_max: int,
        eta_min: float = 0.0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._require(T_max > 0, "T_max", T_max, "more than 0")
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch, verbose)

    def _floor(self) -> float:
        return self.eta_min

    def _factor(self, t: float) -> float:
        """(1 + cos x)/2 as cos²(x/2), which keeps its digits near the bottom."""
        at_bottom = t % (2 * self.T_max) == self.T_max
        return 0.0 if at_bottom else math.cos(math.pi / 2 * t / self.T_max) ** 2
