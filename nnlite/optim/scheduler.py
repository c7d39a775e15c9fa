"""What all learning-rate schedulers share: a count, the rates they began with, and their state."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from nnlite.optim.optimizer import Optimizer

Option = TypeVar("Option")


class LRScheduler:
    """To write a scheduler, define `get_lr` in terms of `last_epoch` and `base_lrs`.

    `last_epoch` is PyTorch's name for the count. It counts whatever `step` or `advance` is called
    for: epochs, updates or samples.
    """

    _last_lr: list[float]

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        for i, group in enumerate(optimizer.param_groups):
            if last_epoch != -1 and "initial_lr" not in group:
                raise KeyError(
                    f"{type(self).__name__}: got last_epoch={last_epoch}, "
                    f"but group {i} has no 'initial_lr' to continue from"
                )
            group.setdefault("initial_lr", group["lr"])
        self.base_lrs: list[float] = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._starting = True
        self.step()
        self._starting = False

    def _attach(self, optimizer: Optimizer) -> None:
        self._require(isinstance(optimizer, Optimizer), "optimizer", optimizer, "an Optimizer")
        self.optimizer = optimizer

    def get_lr(self) -> list[float]:
        """Each group's rate, now that the count has reached `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} has no get_lr method")

    def step(self) -> None:
        """Count one, and set the rates. Call it after `optimizer.step()`."""
        self.advance(1)

    def advance(self, count: int) -> None:
        """Do what `count` calls of `step` would, at once. This is how to count in samples."""
        self._require(operator.index(count) >= 0, "count", count, "at least 0")
        self._previous, self.last_epoch = self.last_epoch, self.last_epoch + int(count)
        self._set(self.get_lr())

    def get_last_lr(self) -> list[float]:
        """The rates that this scheduler set last."""
        return list(self._last_lr)

    def _rates(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def _set(self, rates: Sequence[float]) -> None:
        self._last_lr = [float(rate) for rate in rates]
        for group, rate in zip(self.optimizer.param_groups, self._last_lr, strict=True):
            group["lr"] = rate

    def _per_group(self, name: str, value: Option | Sequence[Option]) -> list[Option]:
        count = len(self.optimizer.param_groups)
        values = list(value) if isinstance(value, Sequence) else [value] * count
        self._require(len(values) == count, name, value, f"one for each of {count} groups")
        return values

    def _require(self, holds: bool, name: str, value: object, expected: str) -> None:
        if not holds:
            raise ValueError(f"{type(self).__name__}: got {name}={value!r}, expected {expected}")

    def state_dict(self) -> dict[str, Any]:
        """Every attribute but the optimizer, which keeps the current rates in its own state."""
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from `state_dict()`. If it is another scheduler's, nothing changes."""
        if missing := sorted(self.state_dict().keys() - state_dict.keys()):
            raise ValueError(f"load_state_dict: not a {type(self).__name__}'s: missing {missing}")
        vars(self).update(state_dict)
