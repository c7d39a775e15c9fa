"""Each step's figures, held back so that a step waits neither for a device nor for a file."""

import time
from typing import NamedTuple

import numpy as np

from nnlite.core.device import Array
from nnlite.train.metric import on_host
from nnlite.train.objective import Number, nonzero
from nnlite.train.progress import Row

COLUMNS = ("step", "epoch", "samples", "loss", "lr", "grad_norm", "seconds_per_sample")
_STEPS_BETWEEN_DEVICE_READS = 50
_SECONDS_BETWEEN_CPU_READS = 0.25


class Step(NamedTuple):
    step: int
    epoch: int
    samples: int
    lr: float
    summed_loss: Number
    weight: Number
    grad_norm: Array
    own_samples: int
    own_seconds: float


class StepLog:
    """The steps that have not been read yet."""

    def __init__(self) -> None:
        self._steps: list[Step] = []
        self._read_at = -np.inf

    def add(self, step: Step, now: float) -> bool:
        """Hold a step, and say whether it is time to read."""
        self._steps.append(step)
        if isinstance(step.summed_loss, float):
            return now - self._read_at >= _SECONDS_BETWEEN_CPU_READS
        return len(self._steps) >= _STEPS_BETWEEN_DEVICE_READS

    def read(self) -> list[Row]:
        steps, self._steps = self._steps, []
        self._read_at = time.perf_counter()
        values = [x for s in steps for x in (s.summed_loss / nonzero(s.weight), s.grad_norm)]
        paces = [s.own_seconds / max(s.own_samples, 1) for s in steps]
        if steps and not isinstance(steps[-1].summed_loss, float):
            # A device runs behind the host, so only the time of all these steps is known.
            values = on_host(np.stack(values)).tolist()
            seconds = sum(s.own_seconds for s in steps) + time.perf_counter() - self._read_at
            paces = [seconds / max(sum(s.own_samples for s in steps), 1)] * len(steps)
        return [
            dict(
                zip(
                    COLUMNS,
                    (s.step, s.epoch, s.samples, float(loss), s.lr, float(norm), pace),
                    strict=True,
                )
            )
            for s, loss, norm, pace in zip(steps, values[::2], values[1::2], paces, strict=True)
        ]
