"""From a batch to its loss, and to the weight that this loss has among other batches'."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from nnlite.core.device import Array, device_of, is_array, move
from nnlite.core.tensor import Tensor
from nnlite.nn.module import Module
from nnlite.ops.arithmetic import where
from nnlite.ops.operands import is_tensor, read
from nnlite.ops.recording import wrap
from nnlite.train.batches import batch_size

#: A number on the host, or a single one that stays on its device.
Number: TypeAlias = Any


@dataclasses.dataclass
class Result:
    """What a custom `forward` returns for one batch.

    `loss` is a mean, or holds one loss for each sample or element. Metrics get `output` and
    `target`. `weight` is the number of things that the loss is a mean over; without it, that is
    the number of targets that are not padding, or else the batch's size.
    """

    loss: Tensor
    output: Any = None
    target: Any = None
    weight: Number = None


@dataclasses.dataclass
class Outcome:
    """A result made ready for the backward pass and for the logs."""

    loss: Tensor
    weight: Number
    output: Any
    target: Any
    sample_losses: Tensor | None = None


@dataclasses.dataclass(frozen=True)
class Padding:
    """The target value that counts for nothing. Unless it was asked for, only classes have one."""

    value: float = -100
    asked_for: bool = False

    def counted(self, output: Any, target: Array) -> Array | None:
        """Which targets are real. None means all of them."""
        kind = target.dtype.kind
        are_classes = kind in "iu" and getattr(output, "shape", None) != target.shape
        possible = kind in "if" or (kind == "u" and self.value >= 0)
        return target != self.value if possible and (self.asked_for or are_classes) else None


class Objective:
    """Runs the model and the loss, or a custom `forward` in their place."""

    def __init__(
        self,
        loss: Callable[..., Tensor] | None,
        forward: Callable[[Any, Any], Result | Tensor] | None,
        padding: float | None,
    ) -> None:
        if isinstance(loss, type):
            raise TypeError(f"Trainer: got the class {loss.__name__}, expected {loss.__name__}()")
        if padding != padding:
            raise ValueError("Trainer: got padding=nan, expected a number that no target has")
        self._loss, self._forward = loss, forward
        ignored = self._option("ignore_index")
        self._classifies = ignored is not None
        default = Padding() if ignored is None else Padding(ignored)
        self.padding = default if padding is None else Padding(padding, asked_for=True)
        #: Whether the loss is a sum over its batch, so that the batches' gradients simply add.
        self.sums = self._option("reduction") == "sum"

    @property
    def is_custom(self) -> bool:
        return self._forward is not None

    def _option(self, name: str) -> Any:
        """An option of a loss module, of a `functools.partial`, or a loss function's default."""
        options = getattr(getattr(self._loss, "func", self._loss), "__kwdefaults__", None) or {}
        options = options | getattr(self._loss, "keywords", {})
        return getattr(self._loss, name, options.get(name))

    def __call__(self, model: Module, batch: Any) -> Outcome:
        result = (self._forward or self._supervised)(model, batch)
        if not isinstance(result, Result):
            result = Result(result)
        if is_array(result.target):
            result = dataclasses.replace(result, target=read("Result.target", result.target))
        loss, target = result.loss, result.target
        if not isinstance(loss, Tensor):
            raise TypeError(f"Trainer: got {type(loss).__name__} as the loss, expected a tensor")
        if loss.ndim:
            return self._averaged(result)
        weight: Number
        if result.weight is not None:
            weight = result.weight.array if isinstance(result.weight, Tensor) else result.weight
            if getattr(weight, "shape", ()) != ():
                raise ValueError(f"Result: got a weight of shape {weight.shape}, expected ()")
        elif not isinstance(target, Tensor):
            weight = batch_size(batch)
        elif (shares := self._shares(result)) is not None:
            weight = shares.sum()
        else:  # A row of class probabilities is one target.
            weight = target.numel() // (target.shape[1] if self._classifies else 1)
        return Outcome(loss, weight, result.output, target)

    def _supervised(self, model: Module, batch: Any) -> Result:
        if self._loss is None:
            raise ValueError("Trainer: got neither a loss nor a forward, expected one of them")
        if not isinstance(batch, list | tuple) or len(batch) < 2:
            raise TypeError(
                f"Trainer: got a batch of type {type(batch).__name__}, expected (input, ..., "
                "target). For any other kind, pass forward=lambda model, batch: ..."
            )
        output = model(*batch[:-1])
        return Result(self._loss(output, batch[-1]), output, batch[-1])

    def _shares(self, result: Result) -> Array | None:
        """How much each target counts in a mean loss: 0 for padding, or its class's weight."""
        target = result.target.array
        counted = self.padding.counted(result.output, target)
        if counted is None or not self._classifies or target.dtype.kind == "f":
            return counted
        if (weights := self._option("weight")) is None:
            return counted
        weights = move(read("weight", weights).array, device_of(target))
        shares: Array = weights[np.where(counted, target, 0)] * counted
        return shares

    def _averaged(self, result: Result) -> Outcome:
        """The mean of unreduced losses, over the whole batch and within each sample."""
        losses, target, shares = result.loss, result.target, None
        if result.weight is not None:
            raise ValueError(
                f"Result: got a weight and a loss of shape {losses.shape}, expected a single loss"
            )
        if isinstance(target, Tensor) and target.numel() == losses.numel():
            shares = self._shares(result)
        within = tuple(range(1, losses.ndim))
        if shares is None:
            weight, mean = losses.numel(), losses.mean()
            each = losses.array.mean(within)
        elif shares.shape != losses.shape:  # Flattened, in an order that only the loss knows.
            weight, each = shares.sum(), losses.array
            mean = losses.sum() / nonzero(weight)
        else:
            losses, weight = where(wrap(shares != 0), losses, 0), shares.sum()
            mean = losses.sum() / nonzero(weight)
            each = losses.array.sum(within) / nonzero(shares.sum(within))
        return Outcome(mean, weight, result.output, target, wrap(each))

    def count(self, outcome: Outcome) -> Number:
        """The batch's weight, without that of its classes."""
        if not self._classifies or self._option("weight") is None or not is_tensor(outcome.target):
            return outcome.weight
        counted = self.padding.counted(outcome.output, outcome.target.array)
        return outcome.weight if counted is None else counted.sum()

    def total(self, outcome: Outcome) -> Number:
        """The batch's loss as a sum, in float64."""
        loss = outcome.loss.array.astype(np.float64)
        return loss if self.sums else loss * outcome.weight


def nonzero(weight: Number) -> Number:
    """1 in place of 0, so that a batch of nothing but padding has a mean of 0."""
    return weight + (weight == 0)
