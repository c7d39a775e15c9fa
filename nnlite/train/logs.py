"""A run's logs as CSV. After a resume, no row is doubled or missing."""

import contextlib
import csv
import mmap
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from nnlite.core.files import atomic_write
from nnlite.data.cells import as_text
from nnlite.train.progress import Row

FILES = STEPS, EPOCHS, VALIDATIONS = "steps.csv", "epochs.csv", "validations.csv"


class Log:
    """One file, open for more rows."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self._path, self._columns = path, columns
        self._file = open(path, "ab")  # noqa: SIM115
        if self._file.tell() == 0:
            self._put(_header(columns))

    def write(self, rows: Iterable[Row]) -> None:
        self._put(_lines(self._columns, rows))

    def _put(self, content: bytes) -> None:
        with self._naming_errors():
            self._file.write(content)
            self._file.flush()

    def sync(self) -> None:
        with self._naming_errors():
            self._file.flush()  # A write that failed must fail the checkpoint too.
            os.fsync(self._file.fileno())

    def close(self) -> None:
        # Every write was flushed, so only one that has raised already can fail again here.
        with contextlib.suppress(OSError):
            self._file.close()

    @contextlib.contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._path)) from error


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
