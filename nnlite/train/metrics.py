"""A metric measures each batch into sums that add up, and turns their total into a figure.

A mean of the batches' means would count a short or padded batch as much as a full one.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from nnlite.core.device import Array, DeviceLike, is_array, move
from nnlite.core.dtypes import is_half
from nnlite.core.grad_mode import no_grad
from nnlite.core.tensor import Tensor
from nnlite.ops.operands import colocated
from nnlite.train.objective import Number, Outcome, Padding, nonzero, total_of
from nnlite.train.progress import PLACE

Sums: TypeAlias = list[Number]
_RESERVED = (*PLACE, "loss", "lr", "grad_norm", "seconds_per_sample")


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
        return _figure(self, _measure_pair(self, output, target, rule))


class BatchMean(Metric):
    """A plain function of the output and the target. Each batch counts by its real targets."""

    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        super().__init__()
        self._function = function
        self.name = getattr(function, "__name__", type(function).__name__)

    @no_grad()
    def weighted(self, output: Any, target: Any, weight: Number) -> Sums:
        mean = self._function(output, target)
        mean = mean.array if isinstance(mean, Tensor) else mean
        if getattr(mean, "shape", ()) != ():
            raise ValueError(f"metric {self.name}: got shape {mean.shape}, expected one number")
        mean = mean.astype(np.float64) if is_array(mean) else float(mean)
        # The mean over a batch of nothing but padding may well be NaN.
        if is_array(weight):
            return [np.where(weight == 0, 0, mean * weight), weight]
        return [mean * weight if weight else 0.0, weight]


class _MeanLoss(Metric):
    def value(self, *sums: Array) -> Number:
        return sums[0] / nonzero(sums[1])


_LOSS = _MeanLoss()


class RunningMetrics(Mapping[str, float]):
    """Some batches' "loss" and metrics. Looking one up waits for the device; adding does not."""

    def __init__(self, metrics: Mapping[str, Metric]) -> None:
        self.metrics, self.samples = metrics, 0
        #: It is replaced and never edited, so to keep it is to be able to go back.
        self.sums: dict[str, Sums] = {}

    def add(self, outcome: Outcome) -> None:
        """Count one batch."""
        sums = {name: _measure(metric, outcome) for name, metric in self.metrics.items()}
        self.merge({"loss": [outcome.total, outcome.weight], **sums})

    def merge(self, sums: dict[str, Sums]) -> None:
        """Count the batches behind another's `sums`."""
        if self.sums and sums:
            sums = {
                name: self.metrics.get(name, _LOSS).merge(total, sums[name])
                for name, total in self.sums.items()
            }
        self.sums = sums or self.sums

    def move(self, device: DeviceLike) -> None:
        """Go to the device where new batches' sums will arise."""
        self.sums = {
            name: [move(x, device) if x.ndim else x.item() for x in sums]
            for name, sums in self.state_dict().items()
        }

    def __getitem__(self, name: str) -> float:
        return _figure(self.metrics.get(name, _LOSS), self.sums[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self.sums)

    def __len__(self) -> int:
        return len(self.sums)

    def __repr__(self) -> str:
        return repr(dict(self))

    def state_dict(self) -> dict[str, Sums]:
        return {name: [on_host(x) for x in sums] for name, sums in self.sums.items()}

    def load_state_dict(self, state: Mapping[str, Sums]) -> None:
        self.sums = dict(state)


def named_metrics(metrics: Iterable[Any] | Mapping[str, Any]) -> dict[str, Metric]:
    """Each metric under the name of its column."""
    metrics = [metrics] if callable(metrics) else metrics
    given = metrics.items() if isinstance(metrics, Mapping) else ((None, m) for m in metrics)
    named: dict[str, Metric] = {}
    for name, item in given:
        if isinstance(item, type) or not callable(item):
            raise TypeError(
                f"Trainer: got {item!r} as a metric, expected one such as Accuracy(), or a function"
            )
        metric = item if isinstance(item, Metric) else BatchMean(item)
        name = metric.name if name is None else name
        if not (isinstance(name, str) and name and name.isprintable()):
            raise ValueError(f"Trainer: got the metric name {name!r}, expected one line of text")
        if name in named or name in _RESERVED or name.startswith("val_"):
            raise ValueError(
                f"Trainer: the name {name!r} is taken, by a metric or a column of the logs. "
                "Name the metrics in a dict"
            )
        named[name] = metric
    return named


def _measure(metric: Metric, outcome: Outcome) -> Sums:
    output, target = outcome.output, outcome.target
    if isinstance(metric, BatchMean):
        return metric.weighted(output, target, outcome.count)
    if metric.select is None and isinstance(output, Tensor) and isinstance(target, Tensor):
        return metric.measure(_values(output), _values(target), outcome.counted)
    return _measure_pair(metric, output, target, outcome.padding)


def _measure_pair(metric: Metric, output: Any, target: Any, padding: Padding) -> Sums:
    if callable(metric.select):
        with no_grad():
            output, target = metric.select(output, target)
    elif metric.select is not None:
        output, target = (x if _is_values(x) else x[metric.select] for x in (output, target))
    if not (_is_values(output) and _is_values(target)):
        raise TypeError(
            f"{type(metric).__name__}: got {type(output).__name__} as the output and "
            f"{type(target).__name__} as the target, expected tensors. Choose among several "
            "with select=, and from a custom forward return Result(loss, output, target)"
        )
    output, target = colocated(type(metric).__name__, output, target)
    return metric.measure(_values(output), _values(target), padding.counted(output, target.array))


def _figure(metric: Metric, sums: Sums) -> float:
    with np.errstate(all="ignore"):  # With nothing counted, the figure is NaN.
        return float(metric.value(*map(on_host, sums)))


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
