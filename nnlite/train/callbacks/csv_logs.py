"""A run's logs as CSV, and its settings as JSON. After a resume, no row is doubled or missing."""

from __future__ import annotations

import contextlib
import csv
import mmap
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnlite.core.files import atomic_write
from nnlite.train import step_log
from nnlite.train.callbacks.base import Callback
from nnlite.train.description import describe
from nnlite.train.progress import PLACE, Row

if TYPE_CHECKING:
    from nnlite.train.trainer import Trainer

FILES = STEPS, EPOCHS, VALIDATIONS = "steps.csv", "epochs.csv", "validations.csv"
_FORMULA_STARTS = ("=", "+", "-", "@", "'")


class CSVLogs(Callback):
    """Epochs and validations are written anew from the checkpoint; steps are cut back to it."""

    def __init__(self, folder: Path, validating: bool) -> None:
        self._folder, self._validating = folder, validating
        self._tables: dict[str, _Table] = {}

    def on_start(self, trainer: Trainer) -> None:
        progress, figures = trainer.progress, ["loss", *trainer.metrics]
        with atomic_write(self._folder / "run.json") as file:
            file.write(describe(trainer).encode() + b"\n")
        _cut_after(self._folder / STEPS, progress.step)
        self._tables[STEPS] = _Table(self._folder / STEPS, step_log.COLUMNS, "a")
        histories = {EPOCHS: progress.epochs}
        if self._validating or progress.validations:
            histories[VALIDATIONS] = progress.validations
            figures += [f"val_{name}" for name in figures]
        for name, rows in histories.items():
            columns = [*PLACE, "lr", *figures]
            self._tables[name] = _Table(self._folder / name, columns, "w")
            self._tables[name].write(rows)

    def on_log(self, trainer: Trainer, rows: list[Row]) -> None:
        self._tables[STEPS].write(rows)

    def on_validation(self, trainer: Trainer, row: Row) -> None:
        self._tables[VALIDATIONS].write([row])

    def on_epoch(self, trainer: Trainer, row: Row) -> None:
        self._tables[EPOCHS].write([row])

    def on_save(self, trainer: Trainer) -> None:
        if STEPS in self._tables:  # A checkpoint must not outlive the rows that led to it.
            self._tables[STEPS].sync()

    def close(self) -> None:
        for table in self._tables.values():
            table.close()


class _Table:
    def __init__(self, path: Path, columns: Sequence[str], mode: str) -> None:
        self.file = open(path, mode, encoding="utf-8", newline="")  # noqa: SIM115
        self._columns, self._writer = columns, csv.writer(self.file, lineterminator="\n")
        if self.file.tell() == 0:
            # After an apostrophe, a spreadsheet shows a name instead of running it as a formula.
            self._put([["'" * x.lstrip().startswith(_FORMULA_STARTS) + x for x in columns]])

    def write(self, rows: Iterable[Row]) -> None:
        self._put([row.get(name) for name in self._columns] for row in rows)

    def _put(self, lines: Iterable[Sequence[Any]]) -> None:
        try:
            self._writer.writerows(lines)
            self.file.flush()
        except OSError as error:
            raise self._named(error) from error

    def sync(self) -> None:
        try:
            os.fsync(self.file.fileno())
        except OSError as error:
            raise self._named(error) from error

    def close(self) -> None:
        # Every write was flushed, so only one that has raised already can fail again here.
        with contextlib.suppress(OSError):
            self.file.close()

    def _named(self, error: OSError) -> OSError:
        return OSError(error.errno, error.strerror, self.file.name)


def has_steps(folder: Path) -> bool:
    """Whether a step is logged there. A run that failed before its first leaves nothing to lose."""
    if not (folder / STEPS).exists():
        return False
    with open(folder / STEPS, "rb") as file:
        return bool(file.readline() and file.readline())


def read_table(path: Path) -> list[Row]:
    """A log's rows, without empty cells, and without a last line that is still being written."""
    lines = path.read_text(encoding="utf-8-sig").split("\n")[:-1]
    try:
        return [
            {name.removeprefix("'"): float(cell) for name, cell in row.items() if cell}
            for row in csv.DictReader(lines)
        ]
    except (ValueError, AttributeError, csv.Error) as error:
        raise ValueError(f"{path} is not a Trainer's log: {error}") from error


def _cut_after(path: Path, step: int) -> None:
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
