"""From a batch to its loss, and to the weight that this loss has among other batches'."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeAlias

import numpy as np

from nnlite.capturing import capture
from nnlite.core.device import Array, device_of, is_array, move
from nnlite.core.tensor import Tensor
from nnlite.core.tensor_base import wrap
from nnlite.data.collate import map_tensors
from nnlite.nn.module import Module
from nnlite.ops.arithmetic import where
from nnlite.ops.creation import as_tensor
from nnlite.ops.operands import TensorLike, read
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
        if not (possible and (self.asked_for or are_classes)):
            return None
        counted: Array = target != self.value
        # Only on the host is it free to find out that there is no padding.
        unpadded = isinstance(counted, np.ndarray) and np.count_nonzero(counted) == counted.size
        return None if unpadded else counted


@dataclasses.dataclass(slots=True)
class Outcome:
    """A result made ready for the backward pass and for the logs."""

    loss: Tensor
    #: The loss as a sum, in float64, and the weight that makes it a mean.
    total: Number
    weight: Number
    output: Any
    target: Any
    padding: Padding
    #: Which targets are not padding, or None for all; and the weight without that of the classes.
    counted: Array | None
    count: Number
    sample_losses: Tensor | None


class Objective:
    """Runs the model and the loss, or a custom `forward` in their place."""

    def __init__(
        self,
        model: Module,
        loss: Callable[..., Tensor] | None,
        forward: Callable[[Any, Any], Result | Tensor] | None,
        padding: float | None,
    ) -> None:
        if isinstance(loss, type):
            raise TypeError(f"Trainer: got the class {loss.__name__}, expected {loss.__name__}()")
        if padding != padding:
            raise ValueError("Trainer: got padding=nan, expected a number that no target has")
        self._model, self._loss, self._forward = model, loss, forward
        tensors: list[Tensor] = [*model.parameters(), *model.buffers()]
        self._a_weight = next(filter(Tensor.is_floating_point, tensors), None)
        ignored = self._option("ignore_index")
        self._classifies = ignored is not None
        self._weighs_classes = self._classifies and self._option("weight") is not None
        default = Padding() if ignored is None else Padding(ignored)
        self._padding = default if padding is None else Padding(padding, asked_for=True)
        #: Whether the loss is a sum over its batch, so that the batches' gradients simply add.
        self.sums = self._option("reduction") == "sum"

    def _option(self, name: str) -> Any:
        """An option of a loss module, of a `functools.partial`, or a loss function's default."""
        if not isinstance(self._loss, FunctionType | functools.partial):
            return getattr(self._loss, name, None)
        option = inspect.signature(self._loss).parameters.get(name)
        return None if option is None or option.default is option.empty else option.default

    def __call__(self, batch: Any) -> Outcome:
        batch = self._on_device(batch)
        return self._outcome(self._result(batch), batch)

    def backward(self, batch: Any, scale: float, weighted: bool, captured: Any) -> Outcome:
        """Add `scale` times the loss's gradient to `.grad`, and if `weighted`, times its weight."""
        batch = self._on_device(batch)
        result = Result(*captured(batch, scale)) if captured else self._result(batch)
        outcome = self._outcome(result, batch)
        if not captured or result.loss.ndim:
            _differentiate(outcome.loss * outcome.weight if weighted else outcome.loss, scale)
        return outcome

    def captured(self, accumulate: int) -> Callable[..., Any]:
        """For `backward`: the forward pass and, if the loss is one number, the backward pass."""
        if accumulate > 1 and not self.sums:
            raise ValueError(
                f"Trainer: got capture=True with accumulate={accumulate}, expected "
                "accumulate=1 or a loss with reduction='sum'"
            )

        def both_passes(batch: Any, scale: float) -> tuple[Any, ...]:
            result = self._result(batch)
            if result.loss.ndim == 0:
                _differentiate(result.loss, scale)
            return result.loss, result.output, result.target, result.weight

        # A resumed run records at other steps, so a replay must give a recording's bits.
        return capture(both_passes, exact=True)

    def output(self, batch: Any, targets: bool) -> Any:
        """The model's output alone, for a batch that may have no targets."""
        batch = self._on_device(batch)
        if not targets or self._forward is None:
            inputs = batch if isinstance(batch, list | tuple) else [batch]
            return self._model(*(inputs[:-1] if targets and len(inputs) > 1 else inputs))
        if (output := self._result(batch).output) is None:
            raise TypeError("predict: got only a loss from forward, expected Result(loss, output)")
        return output

    def _on_device(self, batch: Any) -> Any:
        """The batch as tensors on the model's device. A float array also takes its dtype."""
        if (weight := self._a_weight) is None:
            return map_tensors(as_tensor, batch)
        kind = type(weight.array)
        is_flat = isinstance(batch, (list, tuple))
        if is_flat and all(isinstance(x, Tensor) and type(x.array) is kind for x in batch):
            return batch

        def moved(x: TensorLike) -> Tensor:
            if isinstance(x, Tensor):
                return x if type(x.array) is kind else x.to(weight.device)
            dtype = weight.dtype if x.dtype.kind in "fV" else None
            return as_tensor(x, dtype=dtype, device=weight.device)

        return map_tensors(moved, batch)

    def _result(self, batch: Any) -> Result:
        result = (self._forward or self._supervised)(self._model, batch)
        if not isinstance(result, Result):
            result = Result(result)
        if not isinstance(result.loss, Tensor):
            got = type(result.loss).__name__
            raise TypeError(f"Trainer: got {got} as the loss, expected a tensor")
        return result

    def _outcome(self, result: Result, batch: Any) -> Outcome:
        loss, output, target, weight = result.loss, result.output, result.target, result.weight
        if not isinstance(target, Tensor) and is_array(target):
            target = read("Result.target", target)
        counted = shares = each = None
        if isinstance(target, Tensor):
            counted = shares = self._padding.counted(output, target.array)
            if self._weighs_classes and target.dtype.kind not in "fV":
                shares = self._class_weights(target.array, counted)
        if weight is not None:
            weight = _given_weight(weight, loss)
        elif loss.array.ndim:
            loss, weight, each = _averaged(loss, shares)
        elif shares is not None:
            weight = total_of(shares)
        elif isinstance(target, Tensor):
            of_probabilities = self._classifies and target.array.dtype.kind in "fV"
            weight = target.array.size // (target.shape[1] if of_probabilities else 1)
        else:
            weight = batch_size(batch)
        total, count = _as_number(loss.array) * (1 if self.sums else weight), weight
        if shares is not counted:
            count = target.numel() if counted is None else total_of(counted)
        return Outcome(loss, total, weight, output, target, self._padding, counted, count, each)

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

    def _class_weights(self, labels: Array, counted: Array | None) -> Array:
        weights = move(read("weight", self._option("weight")).array, device_of(labels))
        shares: Array = weights[labels if counted is None else np.where(counted, labels, 0)]
        return shares if counted is None else shares * counted


def _differentiate(loss: Tensor, scale: float) -> None:
    loss.backward(None if scale == 1 else loss.new_full(loss.shape, scale))


def _given_weight(weight: Number, loss: Tensor) -> Number:
    weight = weight.array if isinstance(weight, Tensor) else weight
    if (shape := getattr(weight, "shape", ())) or loss.ndim:
        raise ValueError(
            f"Result: got a loss of shape {loss.shape} and a weight of shape {shape}, "
            "expected one number each"
        )
    return _as_number(weight) if is_array(weight) else weight


def _averaged(losses: Tensor, shares: Array | None) -> tuple[Tensor, Number, Tensor]:
    """The mean of unreduced losses, its weight, and the mean within each sample."""
    within = tuple(range(1, losses.ndim))
    if shares is None or shares.size != losses.numel():
        return losses.mean(), losses.numel(), wrap(losses.array.mean(within))
    weight = total_of(shares)
    if shares.shape != losses.shape:  # Flattened, in an order that only the loss knows.
        return losses.sum() / nonzero(weight), weight, losses.detach()
    losses = where(wrap(shares != 0), losses, 0)
    each = losses.array.sum(within) / nonzero(shares.sum(within))
    return losses.sum() / nonzero(weight), weight, wrap(each)


def _as_number(number: Array) -> Number:
    """A 0-d array in float64: a float if it is on the host, and still on its device if not."""
    return float(number) if isinstance(number, np.ndarray) else number.astype(np.float64)


def total_of(values: Array) -> Number:
    """The sum in float64, left on its device."""
    if isinstance(values, np.ndarray) and values.dtype.kind == "b":
        return int(np.count_nonzero(values))  # Several times as fast.
    return values.sum(dtype=np.float64)


def nonzero(weight: Number) -> Number:
    """1 in place of 0, so that a batch of nothing but padding has a mean of 0."""
    return weight + (weight == 0)
