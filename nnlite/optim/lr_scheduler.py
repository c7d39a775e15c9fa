"""Learning-rate schedules. In their equations t is the count, from 0, and lr₀ the first rate.

As in PyTorch, the step, exponential and cosine schedules scale the rate that they find, so that
two of them on one optimizer multiply.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from nnlite.optim.one_cycle import OneCycleLR
from nnlite.optim.optimizer import Optimizer
from nnlite.optim.plateau import ReduceLROnPlateau
from nnlite.optim.scheduler import LRScheduler

__all__ = [
    "CosineAnnealingLR",
    "ExponentialLR",
    "InverseTimeLR",
    "LRScheduler",
    "LambdaLR",
    "ListLR",
    "MultiStepLR",
    "OneCycleLR",
    "ReduceLROnPlateau",
    "StepLR",
]


class StepLR(LRScheduler):
    """lr = lr₀ · γ^⌊t/step_size⌋."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self._require(step_size >= 1, "step_size", step_size, "at least 1")
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        drops = self.last_epoch // self.step_size - max(self._previous, 0) // self.step_size
        return [lr * self.gamma**drops for lr in self._rates()]


class MultiStepLR(LRScheduler):
    """lr = lr₀ · γ^(the number of milestones that t has reached)."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones, self.gamma = sorted(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        drops = sum(self._previous < milestone <= self.last_epoch for milestone in self.milestones)
        return [lr * self.gamma**drops for lr in self._rates()]


class ExponentialLR(LRScheduler):
    """lr = lr₀ · γᵗ."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        drops = 0 if self._starting else self.last_epoch - self._previous
        return [lr * self.gamma**drops for lr in self._rates()]


class CosineAnnealingLR(LRScheduler):
    """lr = η_min + (lr₀ − η_min) · (1 + cos(π·t/T_max))/2."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self._require(T_max > 0, "T_max", T_max, "more than 0")
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def _height(self, t: int) -> float:
        """(1 + cos x)/2 as cos²(x/2), which keeps its digits near the bottom."""
        at_bottom = t % (2 * self.T_max) == self.T_max
        return 0.0 if at_bottom else math.cos(math.pi / 2 * t / self.T_max) ** 2

    def get_lr(self) -> list[float]:
        if self._starting:
            return self._rates()
        before, now = self._height(self._previous), self._height(self.last_epoch)
        if before == 0:  # Nothing is left to scale, so the climb starts from the first rate.
            pairs = zip(self._rates(), self.base_lrs, strict=True)
            return [lr + (base - self.eta_min) * now for lr, base in pairs]
        return [self.eta_min + (lr - self.eta_min) * now / before for lr in self._rates()]


class LambdaLR(LRScheduler):
    """lr = lr₀ · lr_lambda(t), with one function for all groups or one for each.

    The functions are not part of the state, so they must depend on t alone.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        self.lr_lambdas: list[Callable[[int], float]] = self._per_group("lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        pairs = zip(self.base_lrs, self.lr_lambdas, strict=True)
        return [base * factor(self.last_epoch) for base, factor in pairs]

    def state_dict(self) -> dict[str, Any]:
        return {name: x for name, x in super().state_dict().items() if name != "lr_lambdas"}


class InverseTimeLR(LRScheduler):
    """lr = lr₀/(1 + t·decay). Torch7 counts t in updates, and waifu2x in samples."""

    def __init__(self, optimizer: Optimizer, decay: float, last_epoch: int = -1) -> None:
        self._require(decay >= 0, "decay", decay, "at least 0")
        self.decay = decay
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [base / (1 + self.last_epoch * self.decay) for base in self.base_lrs]


class ListLR(LRScheduler):
    """lr = rates[⌊t/span⌋] for every group, and the last rate holds for ever, as in CNTK."""

    def __init__(
        self, optimizer: Optimizer, rates: Iterable[float], span: int = 1, last_epoch: int = -1
    ) -> None:
        self.rates, self.span = [float(rate) for rate in rates], span
        valid = bool(self.rates) and all(rate >= 0 for rate in self.rates)
        self._require(valid, "rates", self.rates, "one or more, each at least 0")
        self._require(span >= 1, "span", span, "at least 1")
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        place = min(int(self.last_epoch // self.span), len(self.rates) - 1)
        return [self.rates[place]] * len(self.base_lrs)
