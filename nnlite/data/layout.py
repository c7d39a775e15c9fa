"""How a table is laid out, judged from its first lines: delimiter, title, header and columns."""

from __future__ import annotations

import contextlib
import itertools
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import IO, NamedTuple

from nnlite.data.cells import (
    PADDING,
    CellError,
    Row,
    folded,
    has_mark,
    is_missing,
    is_number,
    parse_number,
    split_rows,
)
from nnlite.data.files import Line, TextFile, numbered_lines

_DELIMITERS = "\t;,| "
_log = logging.getLogger("nnlite.data")


class Layout(NamedTuple):
    delimiter: str
    #: The number of the line on which the samples start.
    start: int
    #: The number of cells in a row, and which of them are columns and not just blank margins.
    width: int
    columns: list[int]
    #: Each cell's name, if there is a header.
    names: list[str] | None

    @property
    def trusts_points(self) -> bool:
        """Whether 1.234 is a fraction. Where semicolons are usual, it is often over a thousand."""
        return self.delimiter != ";"


def find_layout(
    source: TextFile,
    names: Collection[str],
    delimiter: str | None,
    header: bool | None,
    skip_rows: int,
) -> Layout:
    """Find what the caller left open. `names` are columns that the caller expects to be there."""
    with source.open() as text:
        lines = _sample(text, PADDING + (delimiter or _DELIMITERS), skip_rows)
    splits = {mark: _rows(lines, mark) for mark in delimiter or _DELIMITERS}
    chosen = min(splits, key=lambda mark: _misfit(splits[mark]))
    table = _Head(source, splits[chosen], chosen)
    names_row = table.find_header({folded(name) for name in names}, header)
    start = table.body[0].line if names_row is None else names_row.last + 1
    if (top := (names_row or table.body[0]).line) > table.rows[0].line:
        _log.info("%s: the table starts on line %d", source.path, top)

    samples = [row.cells for row in table.body if len(row.cells) == table.length]
    width = max(table.width, names_row.filled if names_row else 0)
    used = [any(cells[i] for cells in samples) for i in range(width)]
    if names_row is None:
        return Layout(chosen, start, width, list(range(used.index(True), width)), None)
    cells = names_row.cells[:width]
    return Layout(chosen, start, width, [i for i in range(width) if used[i] or cells[i]], cells)


def _sample(text: IO[str], blank: str, skip_rows: int) -> list[Line]:
    """Enough lines to judge by."""
    lines: list[Line] = []
    filled = size = 0
    for number, line in numbered_lines(text, blank, skip_rows + 1):
        is_filled = bool(line.strip(blank))
        lines.append((number, line if is_filled else ""))
        filled, size = filled + is_filled, size + is_filled * len(line) + 1
        if filled >= 300 or size > (2**16 if filled >= 20 else 2**21):
            break
    return lines


def _rows(lines: list[Line], delimiter: str) -> list[Row]:
    rows: list[Row] = []
    with contextlib.suppress(CellError):  # With the wrong delimiter, a line is one overlong cell.
        rows.extend(row for row in split_rows(lines, delimiter, strict=False) if row.filled)
    return rows


def _misfit(rows: list[Row]) -> tuple[bool, int, int]:
    """Least for the right delimiter, which leaves no numbers stuck together in one cell."""
    cells = [cell for row in rows[len(rows) * 2 // 3 :] for cell in row.cells]  # Below any title.
    others = [cell for cell in cells if not is_number(cell)]
    stuck = sum(is_number(piece) for cell in others for piece in re.split(f"[{_DELIMITERS}]", cell))
    return len(others) == len(cells), stuck, len(others) - len(cells)


class _Head:
    """A table's first rows, parted into those above the samples and the `body`."""

    def __init__(self, source: TextFile, rows: list[Row], delimiter: str) -> None:
        self.path, self.rows, self.delimiter = source.path, rows, delimiter
        numbers = [{i for i, cell in enumerate(row.cells) if is_number(cell)} for row in rows]
        votes: Counter[int] = Counter()
        for row, found in zip(rows, numbers, strict=True):
            votes[len(row.cells)] += len(found)
        if not votes.total():
            got = f"line {rows[-1].line} holds {rows[-1].cells[0][:40]!r}" if rows else "no text"
            raise ValueError(f"{self.path} has no rows of numbers ({got}), expected a table")
        #: The usual number of cells, with and without the empty ones that end every row.
        self.length = max(votes, key=votes.__getitem__)
        usual = [i for i, row in enumerate(rows) if len(row.cells) == self.length and numbers[i]]
        self.width = max(rows[i].filled for i in usual)
        counts = Counter(column for i in usual for column in numbers[i])
        most = max(counts.values())
        self.numeric = {column for column, n in counts.items() if 2 * n > most}
        start = next(i for i, row in enumerate(rows) if self._is_sample(row, numbers[i]))
        self.above, self.body = rows[:start], rows[start:]

    def _is_sample(self, row: Row, numbers: set[int]) -> bool:
        """Generous, so that a damaged first sample is reported and not skipped as a title."""
        if 2 * len(numbers) > sum(map(bool, row.cells)):
            return True
        if self._fits(row):
            numbers = numbers | {i for i, cell in enumerate(row.cells) if is_missing(cell)}
            return 2 * len(numbers & self.numeric) >= len(self.numeric)
        return len(numbers & self.numeric) >= max(2, len(self.numeric) - 1)

    def _fits(self, row: Row) -> bool:
        return row.filled <= self.length and len(row.cells) >= self.width

    def _is_padded_title(self, row: Row) -> bool:
        """A spreadsheet fills up its title's row with empty cells."""
        return row.filled < self.width and 2 * sum(map(bool, row.cells)) <= len(self.numeric) + 1

    def _uncommented(self, row: Row) -> Row:
        """`np.savetxt` writes "# " before the header."""
        first, *rest = row.cells
        apart = first == "#" and self.delimiter == " "
        return row._replace(cells=rest if apart else [first.removeprefix("# "), *rest])

    def find_header(self, wanted: set[str], header: bool | None) -> Row | None:
        def has_wanted(row: Row) -> bool:
            return not wanted.isdisjoint(map(folded, row.cells))

        above = [row for row in map(self._uncommented, self.above) if self._fits(row)]
        named = [row for row in above if not self._is_padded_title(row)]
        first = self.body[0]
        if header is False:
            self.body = [row for row in self.rows if row.line >= (named or self.body)[0].line]
            return None
        if found := [row for row in above if has_wanted(row)]:
            return found[-1]
        if self._fits(first) and (has_wanted(first) or (header and not named)):
            return first
        if not named:
            self._check_no_header(header)
            return None
        row = named[-1]
        if len(named) > 1 and named[-2].last + 1 == row.line and all(named[-2].cells[: self.width]):
            raise self._two_ways(
                row,
                min(self.numeric),
                f"the header, or a sample under the header on line {named[-2].line}",
                f"If it is the header, pass skip_rows={row.line - 1}",
            )
        odd = [i for i in sorted(self.numeric) if is_number(row.cells[i])]
        odd += [i for i, texts in self._text_columns(self.body) if row.cells[i] in texts]
        if odd and not header:
            raise self._two_ways(row, odd[0], "a column's name or a value")
        return row

    def _text_columns(self, rows: list[Row]) -> Iterator[tuple[int, set[str]]]:
        """Each column that does not hold numbers, with its distinct cells."""
        fitting = list(filter(self._fits, rows))
        for i in sorted(set(range(self.width)) - self.numeric):
            yield i, {row.cells[i] for row in fitting} - {""}

    def _check_no_header(self, header: bool | None) -> None:
        """Raise if the first sample, or the title above it, may well be a header."""
        first, columns = self.body[0], sorted(self.numeric)
        if header:
            raise self._misfit_header(first)
        if not self._fits(first):
            return
        later = [row.cells[i] for row in self.body[1:] if self._fits(row) for i in columns]
        fractions = any(map(has_mark, later))
        if len(columns) >= (3 if fractions else 8) and _count_up(first.cells[i] for i in columns):
            raise self._two_ways(first, columns[0], "a column's name or a value")
        # Columns named by wavelength or year, beside a name that no later sample has as its label.
        if len(self.body) > 20 and len(columns) > 1 and _in_order(first.cells[i] for i in columns):
            for i, texts in self._text_columns(self.body[1:]):
                if 0 < 4 * len(texts) < len(self.body) and first.cells[i] not in texts:
                    raise self._two_ways(first, i, "a column's name or a value")
        if not self.above:
            return
        title = self.above[-1]
        numbered = len(self.body) > 1 and _count_up(row.cells[0] for row in self.body)
        if numbered and 1 < title.filled == self.width - 1:
            raise self._misfit_header(title)
        # Decimal commas in a comma-separated file cut each number in two.
        whole = not fractions and not any(map(has_mark, first.cells))
        cut = self.delimiter == "," and whole and title.filled < self.width <= 2 * title.filled
        if cut and title.last + 1 == first.line and (title.filled > 1 or " " not in title.cells[0]):
            raise self._misfit_header(title)

    def _two_ways(self, row: Row, column: int, what: str, fix: str = "") -> ValueError:
        return ValueError(
            f"{self.path}, line {row.line}, column {column + 1}: {row.cells[column][:40]!r} can be "
            f"{what}. {fix or 'Pass header=True or header=False'}"
        )

    def _misfit_header(self, row: Row) -> ValueError:
        return ValueError(
            f"{self.path}, line {row.line}, column {min(row.filled, self.width) + 1}: got "
            f"{row.filled} names for rows of {self.width} cells. Name every column, and put quotes "
            f"around decimal commas; or, if the line is a title, pass skip_rows={row.last}"
        )


def _in_order(cells: Iterable[str]) -> bool:
    steps = [b - a for a, b in itertools.pairwise(parse_number(cell, None) for cell in cells)]
    return all(step > 0 for step in steps) or all(step < 0 for step in steps)


def _count_up(cells: Iterable[str]) -> bool:
    values = [int(cell) if cell.isdecimal() and len(cell) < 9 else -2 for cell in cells]
    return all(b == a + 1 for a, b in itertools.pairwise(values))
