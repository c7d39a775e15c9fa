"""The schedules that follow a function of the count."""

import math
from collections.abc import Callable, Iterable, Sequence

from nnlite.optim.groups import Group
from nnlite.optim.lr_scheduler.base import LRScheduler
from nnlite.optim.optimizer import Optimizer


class _ByFunction(LRScheduler):
    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self._attach(optimizer)
        self.lr_lambdas: list[Callable[[int], float]] = self._per_group("lr_lambda", lr_lambda)
        self._require(all(map(callable, self.lr_lambdas)), "lr_lambda", lr_lambda, "functions")
        super().__init__(optimizer, last_epoch, verbose)

    def _admit(self, group: Group) -> None:
        if len(self.lr_lambdas) > len(self.base_lrs):  # The user has given it a function.
            return
        if any(function is not self.lr_lambdas[0] for function in self.lr_lambdas):
            raise self._late_group("a function for it in lr_lambdas")
        self.lr_lambdas.append(self.lr_lambdas[0])


class LambdaLR(_ByFunction):
    """lr = lr₀ · lr_lambda(t), with one function for all groups or one for each.

    The attributes of a callable object are part of the state. What a function closes over is not.
    """

    def get_lr(self) -> list[float]:
        pairs = zip(self.base_lrs, self.lr_lambdas, strict=True)
        return [base * factor(self.last_epoch) for base, factor in pairs]


class MultiplicativeLR(_ByFunction):
    """Multiplies the rate that it finds by lr_lambda(t) at each step. See `LambdaLR`."""

    def get_lr(self) -> list[float]:
        counts = [] if self._is_initial else [self.last_epoch - i for i in range(self._moved)][::-1]
        pairs = zip(self._rates(), self.lr_lambdas, strict=True)
        return [math.prod(map(factor, counts), start=lr) for lr, factor in pairs]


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
