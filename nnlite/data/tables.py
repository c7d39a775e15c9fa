"""Numeric tables, as people and spreadsheets save them."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nnlite.core import dtypes
from nnlite.core.device import Array
from nnlite.core.files import PathLike
from nnlite.data.cells import Cell, CellError, folded
from nnlite.data.files import MAX_BYTES, TextFile, check_size
from nnlite.data.labels import LabelColumn, Task
from nnlite.data.layout import find_layout
from nnlite.data.precision import Rounding, blurred_by_float32
from nnlite.data.rows import RowParser
from nnlite.data.samplers import require_count

#: A column's name, or its position: 0 is the first and -1 the last.
Column: TypeAlias = str | int

_log = logging.getLogger("nnlite.data")


class Table(NamedTuple):
    """What `read_table` found."""

    #: One row a sample, and one column a feature.
    features: Array
    #: The label column's numbers (int64 if all are whole), or each sample's place in `classes`.
    labels: Array | None
    #: The features' names, if the table has a header.
    columns: list[str] | None
    #: The distinct labels in order, if they are text or the task is to classify.
    classes: list[str] | None


def read_table(
    path: PathLike,
    label: Column | None = None,
    *,
    ignore: Column | Iterable[Column] = (),
    columns: Sequence[Column] | None = None,
    task: Task | None = None,
    dtype: dtypes.DType | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    skip_rows: int = 0,
    encoding: str | None = None,
    max_bytes: int = MAX_BYTES,
) -> Table:
    """Read a table of numbers, with at most one column of labels, which may be text.

    The features are `columns`, in that order, or else all but `label` and those to `ignore`.
    By default numbers are float32, or float64 if float32 would blur a column's differences.
    The options from `header` on are needed only when an error says that the file leaves one open.
    """
    ignored = [ignore] if isinstance(ignore, str | int | np.integer) else list(ignore)
    table = TableFile(
        path,
        [*([] if label is None else [label]), *ignored, *(columns or ())],
        header=header,
        delimiter=delimiter,
        decimal=decimal,
        skip_rows=skip_rows,
        encoding=encoding,
        max_bytes=max_bytes,
    )
    return table.read(
        *table.choose(label, ignored, columns), task, dtype, can_ignore=columns is None
    )


class TableFile:
    """A table whose layout is known, and whose rows are yet to be read."""

    def __init__(
        self,
        path: PathLike,
        expected: Iterable[Column],
        *,
        header: bool | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        skip_rows: int = 0,
        encoding: str | None = None,
        max_bytes: int = MAX_BYTES,
    ) -> None:
        if decimal not in (None, ".", ","):
            raise ValueError(f"read_table: got decimal={decimal!r}, expected '.' or ','")
        if delimiter is not None and not re.fullmatch(r'[^\w".+\-\r\n]', delimiter):
            raise ValueError(
                f"read_table: got delimiter={delimiter!r}, expected one character such as ';'"
            )
        require_count("read_table", "skip_rows", skip_rows, least=0)
        self.path, self._decimal = path, decimal
        self._source = TextFile(path, "a table as text", encoding, max_bytes)
        names = [name for name in expected if name and _position(name) is None]
        self.layout = find_layout(self._source, list(map(str, names)), delimiter, header, skip_rows)
        self._places: dict[str, list[int]] = {}
        for i in self.layout.columns if self.layout.names else ():
            self._places.setdefault(folded(self.name(i)), []).append(i)

    def name(self, cell: int) -> str:
        return self.layout.names[cell] if self.layout.names else ""

    def choose(
        self, label: Column | None, ignore: Sequence[Column], columns: Sequence[Column] | None
    ) -> tuple[list[int], int | None]:
        """Which cells of a row are the features, and which is the label."""
        target = None if label is None else self._find(label)
        left_out = {target, *map(self._find, ignore)}
        if columns is not None:
            features = self._find_in_turn(columns)
        else:
            features = list(self.layout.columns)
            if self.layout.names and not self.name(features[0]) and features[0] not in left_out:
                # That is how pandas and R save row numbers, which would give the order away.
                _log.info("%s: left out the first column, which has no name", self.path)
                del features[0]
        features = [i for i in features if i not in left_out]
        if not features:
            raise ValueError(f"{self.path}: no column is left for the features")
        return features, target

    def _named(self, column: Column) -> list[int]:
        """The cells of that name: in that very spelling, if there are any."""
        found = self._places.get(folded(column), []) if isinstance(column, str) else []
        return [i for i in found if self.name(i) == column] or found

    def _find_in_turn(self, columns: Sequence[Column]) -> list[int]:
        """Columns that share a name are found one after the other."""
        namesakes = {column: iter(self._named(column)) for column in set(columns)}
        cells, taken = [], set()
        for column in columns:
            cell = next((i for i in namesakes[column] if i not in taken), None)
            taken.add(cell)
            cells.append(self._find(column, again=True) if cell is None else cell)
        return cells

    def _find(self, column: Column, again: bool = False) -> int:
        cells, position, found = self.layout.columns, _position(column), self._named(column)
        if len(found) > 1:
            raise ValueError(
                f"{self.path}, line {self.layout.start - 1}: columns {found[0] + 1} and "
                f"{found[1] + 1} are both named {column!r}. Give a position, counted from 0"
            )
        if found and not again:
            return found[0]
        if position is not None and -len(cells) <= position < len(cells):
            return cells[position]
        raise ValueError(f"{self.path} has no column {column!r}, expected {self.choices()}")

    def has(self, name: str) -> bool:
        return folded(name) in self._places

    def choices(self) -> str:
        """How a column can be given, for a message."""
        cells = self.layout.columns
        names = [repr(self.name(i)[:40]) for i in cells]
        known = ", ".join(names if len(names) <= 12 else [*names[:8], "...", *names[-3:]])
        ending = f" or one of {known}" if self.layout.names else ", since it has no header"
        return f"a position from 0 to {len(cells) - 1}{ending}"

    def read(
        self,
        features: list[int],
        label: int | None,
        task: Task | None = None,
        dtype: dtypes.DType | None = None,
        can_ignore: bool = False,
    ) -> Table:
        if task not in (None, "classify", "regress"):
            raise ValueError(f"read_table: got task={task!r}, expected 'classify' or 'regress'")
        if dtype is not None and (dtype := np.dtype(dtype)).kind != "f":
            raise TypeError(f"read_table: got dtype {dtype}, expected a float dtype")
        parser = RowParser(
            self.layout, features, label, dtype or dtypes.float32, self._decimal, can_ignore
        )
        try:
            rounding = Rounding(len(features)) if dtype is None else None
            values, lines, texts = self._rows(parser, parser.dtype, rounding)
            if rounding is not None and rounding.may_blur():
                values = self._wide_enough(self._rows(parser, dtypes.float64)[0], features)
            labels = classes = None
            if label is not None:
                labels, classes = LabelColumn(texts, lines, label).read(
                    task, parser.decimal, self.layout.trusts_points, dtype
                )
        except CellError as error:
            cell, fault = error.args
            raise ValueError(f"{self._where(cell)}: {fault}") from None
        names = [self.name(i) for i in features] if self.layout.names else None
        return Table(values, labels, names, classes)

    def _rows(
        self, parser: RowParser, dtype: dtypes.DType, rounding: Rounding | None = None
    ) -> tuple[Array, Array, Array]:
        """Each row's features, line number and label."""
        source, count, width = self._source, 0, len(parser.features)
        labelled = parser.label is not None
        most = min(source.lines, source.characters // (self.layout.width + width - 1) + 1)
        needed = most * (width * np.dtype(dtype).itemsize + labelled * 8)
        check_size(f"{self.path}: its arrays need", needed, source.max_bytes)
        values, lines = np.empty((most, width), dtype), np.empty(most, np.int64)
        texts: list[Array] = [np.empty(0, np.dtypes.StringDType())]
        with source.open() as text:
            for block in parser.blocks(text):
                rows = slice(count, count := count + len(block.lines))
                values[rows], lines[rows] = block.values, block.lines
                texts.append(np.array(block.labels, texts[0].dtype))
                if rounding is not None:
                    rounding.add(block.values)
        if count == 0:
            raise ValueError(f"{self.path} has a header, but no rows of numbers")
        parser.check_no_totals(values[:count], lines[count - 1])
        return values[:count], lines[:count], np.concatenate(texts)

    def _wide_enough(self, values: Array, features: list[int]) -> Array:
        if not (blurred := blurred_by_float32(values)).any():
            return values.astype(np.float32)
        column = features[blurred.argmax()] + 1
        _log.warning(
            "%s: read as float64, since float32 would blur column %d. Centre it, and then convert",
            *(self.path, column),
        )
        return values

    def _where(self, cell: Cell) -> str:
        if cell.place is None:
            return f"{self.path}, line {cell.line}"
        name = self.name(cell.place)[:40] if cell.place < self.layout.width else ""
        return f"{self.path}, line {cell.line}, column {cell.place + 1}" + f" ({name})" * bool(name)


def _position(column: Any) -> int | None:
    return int(column) if re.fullmatch(r"-?\d{1,9}", str(column)) else None
