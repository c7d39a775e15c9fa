"""A table's rows as numbers, a block of lines at a time.

NumPy's parser takes each block that is plainly right. Any other is read cell by cell, which gives
the same values, and can say where a fault is.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from nnlite.core.device import Array
from nnlite.core.dtypes import DType
from nnlite.data.cells import PADDING, Cell, CellError, Row, decimal_mark, parse_number, split_rows
from nnlite.data.files import BLOCK, Line, numbered_lines
from nnlite.data.layout import Layout


class Block(NamedTuple):
    """Each row's features in float64, its line number and its label."""

    values: Array
    lines: list[int]
    labels: list[str]


class RowParser:
    """`features` and `label` are places in a row. The first number that shows it sets `decimal`.

    `can_ignore` says that the user may leave a feature out, so a message may suggest it.
    """

    def __init__(
        self,
        layout: Layout,
        features: list[int],
        label: int | None,
        dtype: DType,
        decimal: str | None,
        can_ignore: bool,
    ) -> None:
        self.layout, self.features, self.label = layout, features, label
        self.dtype, self.decimal, self._can_ignore = dtype, decimal, can_ignore
        self._last_line = ""
        self._margins = sorted(set(range(layout.width)) - set(layout.columns))
        # NumPy would read "4"5 as 45.
        inside = r"\S" if layout.delimiter == " " else f"[^\n{re.escape(layout.delimiter)}]"
        self._stray_quote = re.compile(f'"(?<={inside}"){inside}')

    def blocks(self, text: IO[str]) -> Iterator[Block]:
        numbered = numbered_lines(text, PADDING + self.layout.delimiter, self.layout.start)
        while lines := _some(numbered):
            if (block := self._at_once(lines)) is None:
                # A quoted cell may run on past the block's last line.
                rows = self._split(itertools.chain(lines, numbered), lines[-1][0])
                block = self._cell_by_cell(rows)
            if block.lines:
                self._last_line = next(x for n, x in reversed(lines) if n == block.lines[-1])
                yield block

    def check_no_totals(self, values: Array, line: int) -> None:
        """Once all is read: a spreadsheet's last row of sums would pass for a sample."""
        word = re.search(r"(?i)\b(totals?|totale|sum|summe|gesamt)\b", self._last_line)
        if word and len(values) > 2:
            sums = values[:-1].sum(0, np.float64)
            if sums.any() and np.allclose(values[-1], sums, rtol=1e-2, atol=1e-2):
                raise CellError(
                    Cell(line, None, ""),
                    f"got a row of sums, marked {word[0]!r}, expected a sample. Delete it",
                )

    def _at_once(self, lines: list[Line]) -> Block | None:
        delimiter, swap = self.layout.delimiter, self.decimal == ","
        trimmed = [line.rstrip(PADDING + delimiter) for _, line in lines]
        numbers = [number for (number, _), line in zip(lines, trimmed, strict=True) if line]
        kept = [_swap_marks(line) if swap else line for line in trimmed if line]
        if not kept or kept[-1].count('"') % 2 or self._stray_quote.search("\n".join(trimmed)):
            return None
        if not (self.decimal or self.layout.trusts_points) and any("." in line for line in kept):
            return None

        labels: list[str] = []

        def keep_label(cell: str) -> int:
            labels.append(cell)
            return 0

        unused = set(range(self.layout.width)).difference(self.features)
        converters: dict[int | str, Callable[[str], Any]] = dict.fromkeys(unused, len)
        if self.label is not None:
            converters[self.label] = keep_label
        between = _swap_marks(delimiter) if swap else delimiter
        try:
            grid = np.loadtxt(
                kept,
                delimiter=None if between == " " else between,
                converters=converters,
                comments=None,
                quotechar='"',
                ndmin=2,
            )
        except ValueError:
            return None
        if grid.shape != (len(kept), self.layout.width) or grid[:, self._margins].any():
            return None
        values = grid[:, self.features]
        if not self._fit(values).all() or '"' in "".join(labels):
            return None
        if self.decimal is None and (values % 1).any():
            self.decimal = "."
        if swap:
            labels = [_swap_marks(cell) for cell in labels]
        return Block(values, numbers, [cell.strip(PADDING) for cell in labels])

    def _fit(self, values: Array) -> Array:
        with np.errstate(over="ignore"):
            fit: Array = np.isfinite(values.astype(self.dtype, copy=False))
        return fit

    def _split(self, lines: Iterator[Line], last: int) -> list[Row]:
        """The rows that start on lines up to number `last`."""
        rows: list[Row] = []
        try:
            for row in split_rows(lines, self.layout.delimiter, strict=True):
                if row.filled:
                    rows.append(row)
                if row.last >= last:
                    break
        except CellError:
            self._cell_by_cell(rows)  # An earlier fault comes first.
            raise
        return rows

    def _cell_by_cell(self, rows: list[Row]) -> Block:
        width = self.layout.width
        fitting = list(itertools.takewhile(lambda row: row.filled <= width <= len(row.cells), rows))
        if self.decimal is None:
            cells = (Cell(row.line, i, row.cells[i]) for row in fitting for i in self.features)
            self.decimal = decimal_mark(cells, self.layout.trusts_points)
        values = np.empty((len(fitting), len(self.features)))
        for target, row in zip(values, fitting, strict=True):
            target[:] = [parse_number(row.cells[i], self.decimal or ".") for i in self.features]
        for at, feature in np.argwhere(~self._fit(values))[:1]:
            raise self._bad_number(fitting[at], self.features[feature])
        for row in fitting:
            for i in self._margins:
                if row.cells[i]:
                    raise CellError.got(Cell(row.line, i, row.cells[i]), "nothing, as above it")
        for row in rows[len(fitting) :][:1]:
            count = max(row.filled, min(len(row.cells), width))
            got = f"a row of {count} cells" if count > 1 else f"only {row.cells[0][:40]!r}"
            raise CellError(
                Cell(row.line, min(count, width), ""), f"got {got}, expected {width} cells"
            )
        labels = [] if self.label is None else [row.cells[self.label] for row in rows]
        return Block(values, [row.line for row in rows], labels)

    def _bad_number(self, row: Row, i: int) -> CellError:
        cell = Cell(row.line, i, row.cells[i])
        if not np.isnan(parse_number(cell.text, self.decimal or ".")):
            return CellError.got(cell, f"a number that fits in {self.dtype}")
        if not np.isnan(parse_number(cell.text, None)):
            return CellError.got(cell, f"{self.decimal!r} as the decimal mark, as in other cells")
        if not self._can_ignore:
            return CellError.got(cell, "a number")
        name = self.layout.names[i] if self.layout.names else ""
        column = name or self.layout.columns.index(i)
        return CellError.got(cell, f"a number. To leave the column out, pass ignore={column!r}")


def _some(numbered: Iterator[Line]) -> list[Line]:
    """The next lines, about a block of them."""
    lines, size = [], 0
    for line in numbered:
        lines.append(line)
        if (size := size + len(line[1]) + 1) >= BLOCK:
            break
    return lines


def _swap_marks(text: str) -> str:
    """Points for commas and commas for points. No line holds a "\\r", so that can stand in."""
    return text.replace(",", "\r").replace(".", ",").replace("\r", ".")
