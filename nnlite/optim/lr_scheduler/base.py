"""What all learning-rate schedulers share: a count, the rates they began with, and their state."""

import contextlib
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from nnlite.core.tensor import Tensor
from nnlite.optim.groups import Group
from nnlite.optim.lr_scheduler import saving
from nnlite.optim.optimizer import Optimizer

Option = TypeVar("Option")


class LRScheduler:
    """To write a scheduler, define `get_lr` in terms of `last_epoch` and `base_lrs`.

    `last_epoch` is PyTorch's name for the count. It counts whatever `step` or `advance` is called
    for: epochs, updates or samples.
    """

    verbose = False
    #: By how much the count has just moved, while `get_lr` is asked for the new rates. Otherwise 0.
    _moved = 0
    # Schedulers that were written for PyTorch read these.
    _is_initial = _get_lr_called_within_step = False
    _step_count = 0
    _last_lr: list[float]

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1, verbose: bool = False) -> None:
        self._attach(optimizer, verbose)
        for i, group in enumerate(optimizer.param_groups):
            if last_epoch != -1 and "initial_lr" not in group:
                raise KeyError(
                    f"{type(self).__name__}: got last_epoch={last_epoch}, "
                    f"but group {i} has no 'initial_lr' to continue from"
                )
        self.base_lrs = [_first_rate(group) for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._begin()

    def _attach(self, optimizer: Optimizer, verbose: bool = False) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{type(self).__name__}: got {optimizer!r}, expected an Optimizer")
        self.optimizer = optimizer
        if verbose is True:  # Some versions of PyTorch have "deprecated" as its default.
            self.verbose = True

    def _begin(self) -> None:
        """Take the step that sets the first rates."""
        self._step_count, self._is_initial = 0, True
        self.step()
        self._is_initial = False

    def get_lr(self) -> list[float]:
        """Each group's rate, now that the count has reached `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} has no get_lr method")

    def get_last_lr(self) -> list[float]:
        """The rates that this scheduler set last."""
        return list(self._last_lr) if hasattr(self, "_last_lr") else self._rates()

    def step(self, epoch: float | None = None) -> None:
        """Count one, or go to `epoch`, and set the rates. Call it after `optimizer.step()`."""
        if epoch is None:
            self._move(1)
        else:
            self._step_count += 1
            self._go_to(epoch.item() if isinstance(epoch, Tensor) else epoch)

    def advance(self, count: int) -> None:
        """Do what `count` calls of `step` would, at once. This is how to count in samples."""
        self._require(operator.index(count) >= 0, "count", count, "at least 0")
        if type(self).step is not LRScheduler.step:
            for _ in range(count):
                self.step()
        elif count:
            self._move(int(count))

    def _move(self, count: int) -> None:
        with self._moving(count):
            self.last_epoch += count
            self._step_count += count
            self._set(self.get_lr())

    def _go_to(self, epoch: Any) -> None:
        with self._moving(1):
            self.last_epoch = epoch
            self._set(self._get_closed_form_lr())

    def _get_closed_form_lr(self) -> list[float]:
        """The rates at `last_epoch`, whatever they were before."""
        return self.get_lr()

    @contextlib.contextmanager
    def _moving(self, count: int) -> Iterator[None]:
        for group in self.optimizer.param_groups[len(self.base_lrs) :]:
            self._admit(group)
            self.base_lrs.append(_first_rate(group))
        self._moved, self._get_lr_called_within_step = count, True
        try:
            yield
        finally:
            self._moved, self._get_lr_called_within_step = 0, False

    def _admit(self, group: Group) -> None:
        """Prepare for a group that was added after this scheduler was made, or refuse it."""

    def _require_entries(self, group: Group, *names: str) -> None:
        if missing := [name for name in names if name not in group]:
            raise self._late_group(f"it to set {', '.join(missing)}")

    def _late_group(self, expected: str) -> ValueError:
        return ValueError(
            f"{type(self).__name__}: got a group of parameters that was added after the schedule "
            f"began, expected {expected}. Or add the group first, or make a new scheduler"
        )

    def _rates(self) -> list[float]:
        return [float(group["lr"]) for group in self.optimizer.param_groups]

    def _set(self, rates: Sequence[float]) -> None:
        groups, rates = self.optimizer.param_groups, [float(rate) for rate in rates]
        self._require(
            len(rates) == len(groups), "rates", rates, f"one for each of {len(groups)} groups"
        )
        for i, (group, rate) in enumerate(zip(groups, rates, strict=True)):
            if self.verbose and rate != group["lr"]:
                print(f"{type(self).__name__}: the rate of group {i} is now {rate:.4e}")
            set_rate(group, rate)
        self._last_lr = rates
        self.optimizer._rates_are_first = self._is_initial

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
        kept = vars(self).items()
        return {name: saving.saved(x) for name, x in kept if name not in ("optimizer", "verbose")}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from `state_dict()`. If it is another scheduler's, nothing changes."""
        state = saving.upgraded(state_dict, self.optimizer.param_groups)
        own = vars(self).keys() & self.state_dict().keys()
        needed = {
            name for name in own if name[0] != "_" and not saving.holds_code(vars(self)[name])
        }
        if missing := sorted(needed - state.keys()):
            raise ValueError(f"load_state_dict: not a {type(self).__name__}'s: missing {missing}")
        vars(self).update(
            {name: saving.restored(vars(self).get(name), x) for name, x in state.items()}
        )


def set_rate(group: Group, rate: float) -> None:
    """A rate that is a tensor stays that tensor."""
    if isinstance(group["lr"], Tensor):
        group["lr"].detach().fill_(rate)
    else:
        group["lr"] = rate


def _first_rate(group: Group) -> float:
    return float(group.setdefault("initial_lr", float(group["lr"])))
