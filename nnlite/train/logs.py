"""A run's logs as CSV. After a resume, no row is doubled or missing."""

import contextlib
import csv
import mmap
import os
import re
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnlite.core.device import Array
from nnlite.core.files import atomic_write
from nnlite.data.cells import as_text
from nnlite.train.metrics import Sums, on_host
from nnlite.train.objective import nonzero
from nnlite.train.progress import Row

FILES = STEPS, EPOCHS, VALIDATIONS = "steps.csv", "epochs.csv", "validations.csv"
STEP_COLUMNS = ("step", "epoch", "samples", "loss", "lr", "grad_norm", "seconds_per_sample")
_STEPS_BETWEEN_DEVICE_READS, _SECONDS_BETWEEN_CPU_READS = 50, 0.25


class Step(NamedTuple):
    place: tuple[int, int, int]
    loss: Sums
    lr: float
    grad_norm: Array
    samples: int
    seconds: float


class StepBuffer:
    """Steps' figures, held back so that a step waits neither for a device nor for a file."""

    def __init__(self) -> None:
        self._steps: list[Step] = []
        self._read_at = -np.inf

    def add(self, step: Step) -> bool:
        """Hold a step, and say whether it is time to read."""
        self._steps.append(step)
        if isinstance(step.loss[0], float):
            return time.perf_counter() - self._read_at >= _SECONDS_BETWEEN_CPU_READS
        return len(self._steps) >= _STEPS_BETWEEN_DEVICE_READS

    def read(self) -> list[Row]:
        steps, self._steps, self._read_at = self._steps, [], time.perf_counter()
        values = [x for s in steps for x in (s.loss[0] / nonzero(s.loss[1]), s.grad_norm)]
        paces = [s.seconds / max(s.samples, 1) for s in steps]
        if steps and not isinstance(steps[-1].loss[0], float):
            # A device runs behind the host, so only the time of all these steps is known.
            values = on_host(np.stack(values)).tolist()
            seconds = sum(s.seconds for s in steps) + time.perf_counter() - self._read_at
            paces = [seconds / max(sum(s.samples for s in steps), 1)] * len(steps)
        return [
            dict(zip(STEP_COLUMNS, (*s.place, float(loss), s.lr, float(norm), pace), strict=True))
            for s, loss, norm, pace in zip(steps, values[::2], values[1::2], paces, strict=True)
        ]


class Log:
    """One file, open for more rows."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self._file, self._columns = open(path, "ab"), columns  # noqa: SIM115
        if self._file.tell() == 0:
            self._file.write(_header(columns))
        self.write([])

    def write(self, rows: Iterable[Row], sync: bool = False) -> None:
        """What a full disk refused is tried again, so a checkpoint that follows it fails too."""
        try:
            self._file.write(_lines(self._columns, rows))
            self._file.flush()
            if sync:
                os.fsync(self._file.fileno())
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._file.name)) from error

    def close(self) -> None:
        # Every write was flushed, so only one that has raised already can fail again here.
        with contextlib.suppress(OSError):
            self._file.close()


def _header(columns: Sequence[str]) -> bytes:
    # A spreadsheet that parts cells at semicolons heeds no quotes in mid-line.
    names = [";".join(map(as_text, name.split(";"))) for name in columns]
    quoted = ['"' + x.replace('"', '""') + '"' if re.search(r"\W", x) else x for x in names]
    return ",".join(quoted).encode() + b"\n"


def _lines(columns: Sequence[str], rows: Iterable[Row]) -> bytes:
    return "".join(",".join(str(row.get(x, "")) for x in columns) + "\n" for row in rows).encode()


def has_steps(folder: Path) -> bool:
    """Whether a step is logged there. A run that failed before its first leaves nothing to lose."""
    if not (folder / STEPS).exists():
        return False
    with open(folder / STEPS, "rb") as file:
        return bool(file.readline() and file.readline())


def read_log(path: Path) -> list[Row]:
    """A log's rows, without empty cells, and without a last line that is still being written."""
    lines = csv.reader(path.read_text(encoding="utf-8-sig").split("\n")[:-1])
    try:
        names = [re.sub("(^|;)'", r"\1", name) for name in next(lines, [])]
        return [
            {name: int(x) if x.isdecimal() else float(x) for name, x in pairs if x}
            for pairs in (zip(names, cells, strict=True) for cells in lines if cells)
        ]
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path} is not a Trainer's log: {error}") from error


def make_hold(path: Path, columns: Sequence[str], rows: Sequence[Row]) -> None:
    """Write the log anew, unless it starts and ends as these rows would."""
    header, last = _header(columns), _lines(columns, rows[-1:])
    if rows and path.exists() and (size := path.stat().st_size) > len(last):
        with open(path, "rb") as file:
            if file.readline() == header and file.seek(size - len(last)) and file.read() == last:
                return
    with atomic_write(path) as file:
        file.write(header + _lines(columns, rows))


def cut_after(path: Path, step: int) -> None:
    """Drop the rows of later steps, and a last line that a kill cut short."""
    if not path.exists() or not path.stat().st_size:
        return
    with open(path, "r+b") as file:
        with mmap.mmap(file.fileno(), 0) as content:
            end = content.rfind(b"\n") + 1
            while start := content.rfind(b"\n", 0, max(end - 1, 0)) + 1:
                first = content[start:end].partition(b",")[0]
                if first.isdigit() and int(first) <= step:
                    break
                end = start
        file.truncate(end)
