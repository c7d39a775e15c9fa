"""The running loss and metrics of some batches. The sums stay on their device until read."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from nnlite.core.device import Array, DeviceLike, move
from nnlite.train.metric import BatchMean, Metric, Sums, on_host
from nnlite.train.objective import Objective, Outcome, nonzero
from nnlite.train.progress import PLACE

_RESERVED = (*PLACE, "loss", "lr", "grad_norm", "seconds_per_sample")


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


class _MeanLoss(Metric):
    def value(self, *sums: Array) -> Any:
        return sums[0] / nonzero(sums[1])


class Tally(Mapping[str, float]):
    """ "loss" and each metric by name. Looking one up waits for the device; adding does not."""

    def __init__(self, metrics: Mapping[str, Metric]) -> None:
        self._metrics = metrics
        self._sums: dict[str, Sums] = {}

    def add(self, outcome: Outcome, objective: Objective) -> None:
        """Count one batch."""
        self.merge("loss", [outcome.total, outcome.weight])
        for name, metric in self._metrics.items():
            self.merge(name, metric._measure(outcome, objective))

    def merge(self, name: str, part: Sums) -> None:
        metric, total = self._metrics.get(name, _LOSS), self._sums.get(name)
        self._sums[name] = part if total is None else metric.merge(total, part)

    def clear(self) -> None:
        self._sums = {}

    def mark(self) -> Callable[[], None]:
        """A function that takes back whatever is counted from now on."""
        return partial(self.load_state_dict, dict(self._sums))

    def move(self, device: DeviceLike) -> None:
        """Follow the model to its device, where new batches' sums will arise."""
        self._sums = {
            name: [move(x, device) if x.ndim else x.item() for x in sums]
            for name, sums in self.state_dict().items()
        }

    def __getitem__(self, name: str) -> float:
        sums = self._sums[name]
        return self._metrics.get(name, _LOSS)._figure(sums)

    def __iter__(self) -> Iterator[str]:
        return iter(self._sums)

    def __len__(self) -> int:
        return len(self._sums)

    def __repr__(self) -> str:
        return repr(dict(self))

    def state_dict(self) -> dict[str, Sums]:
        return {name: [on_host(x) for x in sums] for name, sums in self._sums.items()}

    def load_state_dict(self, state: Mapping[str, Sums]) -> None:
        self._sums = {name: list(sums) for name, sums in state.items()}


_LOSS = _MeanLoss()
