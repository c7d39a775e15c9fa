"""A metric measures each batch into sums that add up, and turns their total into a figure.

A mean of the batches' means would count a short or padded batch as much as a full one.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from nnlite.core.device import Array, is_array, move
from nnlite.core.dtypes import is_half
from nnlite.core.grad_mode import no_grad
from nnlite.core.tensor import Tensor
from nnlite.ops.operands import colocated
from nnlite.train.objective import Number, Objective, Outcome, Padding, total_of

Sums: TypeAlias = list[Number]


class Metric:
    """To write a metric, set `name` and define `measure`, and `value` unless it is a ratio.

    A metric keeps no state. For a model with several outputs, `select` is the index or key of the
    output and the target to measure, or a function that returns the two.
    """

    name = "metric"
    higher_is_better = False

    def __init__(self, *, select: Any = None) -> None:
        self.select = select

    def measure(self, output: Array, target: Array, counted: Array | None) -> Sums:
        """One batch's sums, left on their device. `counted` is False where a target is padding."""
        raise NotImplementedError(f"{type(self).__name__} has no measure method")

    def merge(self, total: Sums, part: Sums) -> Sums:
        """The sums of two sets of batches together."""
        return list(map(operator.add, total, part))

    def value(self, *sums: Array) -> Number:
        """The figure, from sums that are now on the host. By default, the first over the second."""
        amount, count = sums
        return amount / count

    def __call__(self, output: Any, target: Any, padding: float | None = None) -> float:
        """The figure for a single batch, outside any Trainer."""
        rule = Padding() if padding is None else Padding(padding, asked_for=True)
        return self._figure(self._measure_pair(output, target, rule))

    def _measure(self, outcome: Outcome, objective: Objective) -> Sums:
        output, target = outcome.output, outcome.target
        if self.select is None and isinstance(output, Tensor) and isinstance(target, Tensor):
            return self.measure(_values(output), _values(target), outcome.counted)
        return self._measure_pair(output, target, objective.padding)

    def _measure_pair(self, output: Any, target: Any, padding: Padding) -> Sums:
        if callable(self.select):
            with no_grad():
                output, target = self.select(output, target)
        elif self.select is not None:
            output, target = (x if _is_values(x) else x[self.select] for x in (output, target))
        if not (_is_values(output) and _is_values(target)):
            raise TypeError(
                f"{type(self).__name__}: got {type(output).__name__} as the output and "
                f"{type(target).__name__} as the target, expected tensors. Choose among several "
                "with select=, and from a custom forward return Result(loss, output, target)"
            )
        output, target = colocated(type(self).__name__, output, target)
        return self.measure(_values(output), _values(target), padding.counted(output, target.array))

    def _figure(self, sums: Sums) -> float:
        with np.errstate(all="ignore"):  # With nothing counted, the figure is NaN.
            return float(self.value(*map(on_host, sums)))


class BatchMean(Metric):
    """A plain function of the output and the target. Each batch counts by its real targets."""

    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        super().__init__()
        self._function = function
        self.name = getattr(function, "__name__", type(function).__name__)

    def _measure(self, outcome: Outcome, objective: Objective) -> Sums:
        with no_grad():
            mean = self._function(outcome.output, outcome.target)
        mean = mean.array if isinstance(mean, Tensor) else mean
        if getattr(mean, "shape", ()) != ():
            raise ValueError(f"metric {self.name}: got shape {mean.shape}, expected one number")
        mean = mean.astype(np.float64) if is_array(mean) else float(mean)
        weight = objective.count(outcome)
        # The mean over a batch of nothing but padding may well be NaN.
        if is_array(weight):
            return [np.where(weight == 0, 0, mean * weight), weight]
        return [mean * weight if weight else 0.0, weight]


def _values(x: Tensor) -> Array:
    """16 bits are too few to sum in."""
    return x.array.astype(np.float32) if is_half(x.dtype) else x.array


def _is_values(x: object) -> bool:
    return isinstance(x, Tensor) or is_array(x)


def on_host(number: Number) -> Array:
    """Reading a device's array waits for the device."""
    return np.asarray(move(number, "cpu") if is_array(number) else number, np.float64)


def counted_sum(values: Array, counted: Array | None) -> Sums:
    """The sum of the values that count, and their number."""
    if counted is None:
        return [total_of(values), values.size]
    kept = values & counted if values.dtype == bool else np.where(counted, values, 0)
    return [total_of(kept), total_of(counted)]


def shape_error(metric: Metric, shapes: Sequence[Any], expected: str) -> ValueError:
    return ValueError(
        f"{type(metric).__name__}: got an output of shape {shapes[0]} and a target of shape "
        f"{shapes[1]}, expected {expected}"
    )
