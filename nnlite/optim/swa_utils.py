"""Averaging a model's weights over training: evenly (SWA, Izmailov and others, 2018) or by EMA."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from nnlite.core.device import DeviceLike
from nnlite.core.grad_mode import no_grad
from nnlite.core.tensor import Tensor
from nnlite.nn.module import Module
from nnlite.nn.modules.batchnorm import _BatchNorm
from nnlite.ops.creation import tensor
from nnlite.optim.lr_scheduler.base import LRScheduler
from nnlite.optim.optimizer import Optimizer

__all__ = [
    "SWALR",
    "AveragedModel",
    "get_ema_avg_fn",
    "get_ema_multi_avg_fn",
    "get_swa_avg_fn",
    "get_swa_multi_avg_fn",
    "update_bn",
]

#: From an average, a new value and how many the average holds, to the next average.
Average: TypeAlias = Callable[[Tensor, Tensor, Any], Tensor]
#: The same for lists of tensors, in place.
MultiAverage: TypeAlias = Callable[[list[Tensor], list[Tensor], Any], None]


def get_swa_avg_fn() -> Average:
    """The plain mean, as an `avg_fn`."""
    return lambda mean, value, count: mean + (value - mean) / (count + 1)


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    """decay·average + (1 − decay)·value, as an `avg_fn`."""
    if not 0 <= decay <= 1:
        raise ValueError(f"get_ema_avg_fn: got decay={decay}, expected 0 to 1")
    return lambda mean, value, count: mean + (1 - decay) * (value - mean)


def get_swa_multi_avg_fn() -> MultiAverage:
    """The plain mean, as a `multi_avg_fn`."""
    return _on_each(get_swa_avg_fn())


def get_ema_multi_avg_fn(decay: float = 0.999) -> MultiAverage:
    """decay·average + (1 − decay)·value, as a `multi_avg_fn`."""
    return _on_each(get_ema_avg_fn(decay))


def _on_each(average: Average) -> MultiAverage:
    @no_grad()
    def update(means: list[Tensor], values: list[Tensor], count: Any) -> None:
        for mean, value in zip(means, values, strict=True):
            mean.copy_(average(mean, value, count).to(mean.dtype))

    return update


class AveragedModel(Module):
    """A copy of `model`, in `.module`, whose parameters are the average of those it is shown.

    Its buffers follow the model's, or with `use_buffers` are averaged too.
    """

    n_averaged: Tensor

    def __init__(
        self,
        model: Module,
        device: DeviceLike | None = None,
        avg_fn: Average | None = None,
        multi_avg_fn: MultiAverage | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise ValueError("AveragedModel: got avg_fn and multi_avg_fn, expected at most one")
        self.module = copy.deepcopy(model) if device is None else copy.deepcopy(model).to(device)
        self.register_buffer("n_averaged", tensor(0, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @no_grad()
    def update_parameters(self, model: Module) -> None:
        """Take the model's present weights into the average."""
        weights = _paired(self.module.parameters(), model.parameters())
        buffers = _paired(self.module.buffers(), model.buffers())
        averaged, copied = (weights + buffers, []) if self.use_buffers else (weights, buffers)
        if self.n_averaged == 0:
            averaged, copied = [], weights + buffers
        for own, value in copied:
            own.copy_(value)
        alike = defaultdict(list)
        for own, value in averaged:
            alike[own.device, own.dtype].append((own, value))
        update = self.multi_avg_fn or _on_each(self.avg_fn or get_swa_avg_fn())
        for (device, _), pairs in alike.items():
            means, values = map(list, zip(*pairs, strict=True))
            update(means, values, self.n_averaged.to(device))
        self.n_averaged.add_(1)


def _paired(own: Iterable[Tensor], theirs: Iterable[Tensor]) -> list[tuple[Tensor, Tensor]]:
    own, theirs = list(own), list(theirs)
    if (got := [x.shape for x in theirs]) != (expected := [x.shape for x in own]):
        raise ValueError(f"update_parameters: got tensors of shapes {got}, expected {expected}")
    return [(a.detach(), b.detach().to(a.device)) for a, b in zip(own, theirs, strict=True)]


@no_grad()
def update_bn(loader: Iterable[Any], model: Module, device: DeviceLike | None = None) -> None:
    """Measure each batch norm's statistics afresh, in one pass. Averaged weights need their own."""
    momenta = {m: m.momentum for m in model.modules() if isinstance(m, _BatchNorm)}
    if not momenta:
        return
    was_training = model.training
    try:
        model.train()
        for norm in momenta:
            norm.reset_running_stats()
            norm.momentum = None
        for batch in loader:
            x = batch[0] if isinstance(batch, list | tuple) else batch
            model(x if device is None else x.to(device))
    finally:
        for norm, momentum in momenta.items():
            norm.momentum = momentum
        model.train(was_training)


class SWALR(LRScheduler):
    """Brings the rate that it finds to `swa_lr` in `anneal_epochs` steps, and holds it there."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | Sequence[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        known = anneal_strategy in ("cos", "linear")
        self._require(known, "anneal_strategy", anneal_strategy, "'cos' or 'linear'")
        self._require(anneal_epochs >= 0, "anneal_epochs", anneal_epochs, "at least 0")
        for group, lr in zip(
            optimizer.param_groups, self._per_group("swa_lr", swa_lr), strict=True
        ):
            group["swa_lr"] = lr
        self.anneal_epochs, self._anneal_strategy = anneal_epochs, anneal_strategy
        super().__init__(optimizer, last_epoch)

    def _admit(self, group: dict[str, Any]) -> None:
        self._require_entries(group, "swa_lr")

    def _left(self, t: int) -> float:
        """The share of the way that remains after t steps."""
        if t >= self.anneal_epochs:
            return 0.0
        share = max(t, 0) / max(self.anneal_epochs, 1)
        return (1 + math.cos(math.pi * share)) / 2 if self._anneal_strategy == "cos" else 1 - share

    def get_lr(self) -> list[float]:
        t = self._step_count - 1
        now, before = self._left(t), self._left(t - self._moved)
        pairs = zip(self._rates(), self.optimizer.param_groups, strict=True)
        return [g["swa_lr"] + (lr - g["swa_lr"]) * (now and now / before) for lr, g in pairs]
