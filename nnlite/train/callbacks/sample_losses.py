"""Each sample's own loss, for finding hard examples."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nnlite.core.device import Array, move
from nnlite.core.tensor import Tensor
from nnlite.core.value_checks import check_range
from nnlite.data.samplers import require_count
from nnlite.train.callback import Callback
from nnlite.train.progress import Row
from nnlite.train.trainer import Trainer


class SampleLosses(Callback):
    """Keeps the latest training loss of each of `size` samples, by its index in the data set.

    It needs a `DataLoader`, and a loss with `reduction="none"`.
    """

    def __init__(self, size: int) -> None:
        self._values = np.full(require_count("SampleLosses", "size", size), np.nan)
        self._indices: list[Array] = []
        self._unread: list[Array] = []
        #: The batches of a step that may yet fail.
        self._pending: list[tuple[Array, Array]] = []

    @property
    def values(self) -> Array:
        """The losses, on the host. A sample that no batch has held yet has NaN."""
        self._read()
        return self._values

    def hardest(self, count: int) -> Array:
        """The indices of the `count` highest losses, highest first, among the samples seen."""
        if count < 0:
            raise ValueError(f"hardest: got count={count}, expected at least 0")
        seen = np.count_nonzero(~np.isnan(self.values))
        return np.argsort(-self.values, kind="stable")[: min(count, int(seen))]

    def on_start(self, trainer: Trainer) -> None:
        self._pending = []
        if trainer.progress.step == 0:  # Any that it holds are another model's.
            self.values[:] = np.nan

    def on_batch(self, trainer: Trainer, indices: Array | None, losses: Tensor | None) -> None:
        if indices is None or indices.dtype.kind != "i":
            raise TypeError("SampleLosses: got batches with no indices, expected a DataLoader's")
        if losses is None or len(losses) != len(indices):
            raise ValueError(
                f"SampleLosses: got {1 if losses is None else len(losses)} losses for "
                f"{len(indices)} samples, expected one each. Give the loss reduction='none'"
            )
        check_range("SampleLosses", "index", indices, -len(self._values), len(self._values))
        self._pending.append((indices, losses.array))

    def on_gradients(self, trainer: Trainer) -> None:
        self._indices += [indices for indices, _ in self._pending]
        self._unread += [losses for _, losses in self._pending]
        self._pending = []

    def on_log(self, trainer: Trainer, rows: list[Row]) -> None:
        self._read()

    def _read(self) -> None:
        if self._unread:
            self._values[np.concatenate(self._indices)] = move(np.concatenate(self._unread), "cpu")
            self._indices, self._unread = [], []

    def state_dict(self) -> dict[str, Any]:
        return {"values": self.values}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state["values"].shape != self.values.shape:
            raise ValueError(
                f"it has losses of {len(state['values'])} samples, expected {len(self.values)}"
            )
        self.values[:] = state["values"]
