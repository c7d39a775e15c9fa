"""Each step's row of figures, held back on a device so that a step need not wait for it."""

import time

import numpy as np

from nnlite.core.device import Array, device_of, is_array, move
from nnlite.train.metric import Sums
from nnlite.train.objective import nonzero
from nnlite.train.progress import Row

COLUMNS = ("step", "epoch", "samples", "loss", "lr", "grad_norm", "seconds_per_sample")
_STEPS_BETWEEN_READS = 50


class StepLog:
    """The rows that have not been read yet."""

    def __init__(self) -> None:
        self._rows: list[Row] = []
        self._unread: list[Array] = []  # A loss and a norm for each row.
        self._seconds, self._samples = 0.0, 0

    def add(self, row: Row, loss: Sums, norm: Array, seconds: float, samples: int) -> None:
        self._rows.append(row)
        self._unread += [loss[0] / nonzero(loss[1]), norm]
        self._seconds += seconds
        self._samples += samples

    @property
    def is_due(self) -> bool:
        return len(self._rows) >= _STEPS_BETWEEN_READS or not self._on_device()

    def _on_device(self) -> bool:
        return any(is_array(x) and device_of(x).type != "cpu" for x in self._unread[:1])

    def read(self) -> list[Row]:
        """The rows, complete. A device runs behind the host, so its rows share one mean time."""
        rows, values, started = self._rows, self._unread, time.perf_counter()
        if self._on_device():
            values = move(np.stack(values), "cpu").tolist()
        pace = (self._seconds + time.perf_counter() - started) / max(self._samples, 1)
        for row, loss, norm in zip(rows, values[::2], values[1::2], strict=True):
            row.update(loss=float(loss), grad_norm=float(norm), seconds_per_sample=pace)
        self._rows, self._unread, self._seconds, self._samples = [], [], 0.0, 0
        return rows
