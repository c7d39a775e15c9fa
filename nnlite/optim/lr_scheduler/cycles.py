"""The schedules that repeat."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from nnlite.optim.groups import Group
from nnlite.optim.lr_scheduler.base import LRScheduler
from nnlite.optim.optimizer import Optimizer


class CosineAnnealingWarmRestarts(LRScheduler):
    """Falls along a cosine to η_min, and starts again (Loshchilov and Hutter, 2017).

    The first fall lasts T_0, and each later one T_mult times the last. `step(epoch)` takes
    fractions.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._require(T_0 > 0, "T_0", T_0, "more than 0")
        self._require(T_mult >= 1, "T_mult", T_mult, "at least 1")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        self.T_i = T_0
        self.T_cur: float = last_epoch
        super().__init__(optimizer, last_epoch, verbose)

    def _move(self, count: int) -> None:
        if self._is_initial:
            self.T_cur, self.T_i = self.last_epoch, self.T_0
        self.T_cur += count
        self._restart()
        super()._move(count)

    def _go_to(self, epoch: Any) -> None:
        self._require(0 <= epoch < math.inf, "epoch", epoch, "at least 0")
        self.T_cur, self.T_i = epoch, self.T_0
        self._restart()
        super()._go_to(math.floor(epoch))

    def _restart(self) -> None:
        """Take the falls that are over off T_cur, the count within a fall of length T_i."""
        if self.T_mult == 1:
            self.T_cur %= self.T_i
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult

    def get_lr(self) -> list[float]:
        height = (1 + math.cos(math.pi * self.T_cur / self.T_i)) / 2
        return [self.eta_min + (base - self.eta_min) * height for base in self.base_lrs]


class CyclicLR(LRScheduler):
    """Goes up and down in straight lines between `base_lr` and `max_lr` (Smith, 2017).

    The height is halved each cycle in mode "triangular2", or scaled by γᵗ in "exp_range", or by
    `scale_fn` of the cycle or of t. The momentum moves the opposite way. Step it after each update.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: float | Sequence[float],
        max_lr: float | Sequence[float],
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.8,
        max_momentum: float | Sequence[float] = 0.9,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._attach(optimizer)
        known = scale_fn is not None or mode in ("triangular", "triangular2", "exp_range")
        self._require(known, "mode", mode, "'triangular', 'triangular2' or 'exp_range'")
        self._require(step_size_up > 0, "step_size_up", step_size_up, "more than 0")
        down = step_size_up if step_size_down is None else step_size_down
        self._require(down >= 0, "step_size_down", down, "at least 0")
        self.total_size = float(step_size_up + down)
        self.step_ratio = step_size_up / self.total_size
        self.mode, self.gamma, self._scale_fn_custom = mode, gamma, scale_fn
        by_mode = "iterations" if mode == "exp_range" else "cycle"
        self.scale_mode = by_mode if scale_fn is None else scale_mode
        self.max_lrs, self.cycle_momentum = self._per_group("max_lr", max_lr), cycle_momentum
        lows = self._per_group("base_lr", base_lr)
        if cycle_momentum:
            self.use_beta1 = uses_beta1(self)
            self.base_momentums = self._per_group("base_momentum", base_momentum)
            self.max_momentums = self._per_group("max_momentum", max_momentum)
        for group, low in zip(optimizer.param_groups, lows, strict=True):
            group.setdefault("initial_lr", low)
        super().__init__(optimizer, last_epoch, verbose)
        self.base_lrs = lows  # An earlier schedule may have left another "initial_lr".
        self._set(self.get_lr())

    def _admit(self, group: Group) -> None:
        raise self._late_group("a base_lr and a max_lr for every group")

    def scale_fn(self, x: float) -> float:
        if self._scale_fn_custom is not None:
            return self._scale_fn_custom(x)
        if self.mode == "exp_range":
            return math.pow(self.gamma, x)
        return math.pow(0.5, x - 1) if self.mode == "triangular2" else 1.0

    def get_lr(self) -> list[float]:
        finished, share = divmod(self.last_epoch / self.total_size, 1)
        up = self.step_ratio
        height = share / up if share <= up else (1 - share) / (1 - up)
        height *= self.scale_fn(
            int(finished) + 1 if self.scale_mode == "cycle" else self.last_epoch
        )
        if self.cycle_momentum:
            groups = self.optimizer.param_groups
            for group, low, high in zip(
                groups, self.base_momentums, self.max_momentums, strict=True
            ):
                set_momentum(group, high - (high - low) * height)
        pairs = zip(self.base_lrs, self.max_lrs, strict=True)
        return [low + (high - low) * height for low, high in pairs]


def uses_beta1(scheduler: LRScheduler) -> bool:
    """Whether the momentum to cycle is Adam's β₁."""
    options = scheduler.optimizer.defaults
    possible = "momentum" in options or "betas" in options
    scheduler._require(possible, "cycle_momentum", True, "False for an optimizer with no momentum")
    return "betas" in options


def set_momentum(group: Group, momentum: float) -> None:
    if "betas" in group:
        group["betas"] = (float(momentum), *group["betas"][1:])
    else:
        group["momentum"] = float(momentum)
