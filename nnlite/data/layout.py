"""Where a text file's table starts, and how its rows fall into columns, by its first lines."""

import contextlib
import csv
import itertools
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nnlite.data.cells import NO_NUMBER, PADDING, folded, is_number
from nnlite.data.files import Line, TextFile, numbered_lines

_DELIMITERS = "\t;,| "
_DATE = re.compile(r"\d+([-/.])\w+\1\d+|\d+:\d\d")
_log = logging.getLogger("nnlite.data")


class Row(NamedTuple):
    #: The numbers of its first and last lines.
    line: int
    last: int
    cells: list[str]

    @property
    def filled(self) -> int:
        """The number of cells, without the empty ones at the end."""
        return next((len(self.cells) - i for i, cell in enumerate(self.cells[::-1]) if cell), 0)


class Layout(NamedTuple):
    delimiter: str
    #: The line on which the samples start.
    start: int
    #: The usual number of cells in a row, and which of them are columns and not blank margins.
    length: int
    columns: list[int]
    #: Each cell's name, if there is a header.
    names: list[str] | None


def split_rows(lines: Iterable[Line], delimiter: str, strict: bool) -> Iterator[Row]:
    """The rows of numbered lines, blank ones too. A delimiter of " " means any white space."""
    numbers: list[int] = []

    def texts() -> Iterator[str]:
        for number, line in lines:
            numbers.append(number)
            spaced = delimiter == " "
            yield (line.replace("\t", " ").strip(PADDING) if spaced else line.rstrip(" \n")) + "\n"

    try:
        for cells in csv.reader(texts(), delimiter=delimiter, skipinitialspace=True, strict=strict):
            yield Row(numbers[0], numbers[-1], [cell.strip(PADDING) for cell in cells])
            numbers.clear()
    except csv.Error:
        raise csv.Error(f"line {numbers[0]}: got a quote that does not close its cell") from None


def find_layout(
    source: TextFile, wanted: set[str], delimiter: str | None, header: bool | None, skip_rows: int
) -> Layout:
    """Find what the caller left open. `wanted` holds names that a header would have, folded."""
    if delimiter is not None and not re.fullmatch(r'[^\w".+\-\r\n]', delimiter):
        raise ValueError(f"{source.path}: got delimiter={delimiter!r}, expected one such as ';'")
    blank, size = PADDING + (delimiter or _DELIMITERS), 0
    splits: dict[str, list[Row]] = {mark: [] for mark in delimiter or _DELIMITERS}
    with source.open() as text:
        lines: list[Line] = []
        for number, line in itertools.islice(numbered_lines(text, blank, skip_rows + 1), 400):
            lines.append((number, line if line.strip(blank) else ""))
            if (size := size + len(line)) > (2**16 if len(lines) > 20 else 2**21):
                break
    for mark, rows in splits.items():
        with contextlib.suppress(csv.Error):  # With the wrong mark, a line is one overlong cell.
            rows.extend(row for row in split_rows(lines, mark, strict=False) if any(row.cells))
    delimiter = min(splits, key=lambda mark: _misfit(splits[mark]))
    if not (rows := splits[delimiter]):
        raise ValueError(f"{source.path} has no rows, expected a table")

    head = _Head(f"{source.path}", rows, delimiter)
    top, named = head.first_row(wanted, header)
    if top.line > rows[0].line:
        _log.info("%s: the table starts on line %d", source.path, top.line)
    samples = [row.cells for row in head.usual if row.line >= top.line] + [top.cells] * named
    used = [i for i in range(head.length) if any(any(cells[i : i + 1]) for cells in samples)]
    if named:
        return Layout(delimiter, top.last + 1, head.length, used, top.cells + [""] * head.length)
    return Layout(delimiter, top.line, head.length, list(range(used[0], used[-1] + 1)), None)


def _usual(rows: list[Row]) -> tuple[int, float]:
    """The commonest number of cells below any title, and its share of those rows."""
    lengths = Counter(len(row.cells) for row in rows[len(rows) // 2 :])
    overall = Counter(len(row.cells) for row in rows)
    length = max(lengths, key=lambda n: (lengths[n], overall[n], n), default=0)
    return length, lengths[length] / lengths.total() if length > 1 else 0


def _misfit(rows: list[Row]) -> tuple[int, int, float]:
    """Least for the right delimiter: its rows are alike, and no numbers stay stuck together."""
    stuck, (_, share) = 0, _usual(rows)
    for cell in (cell for row in rows[len(rows) * 2 // 3 :][-30:] for cell in row.cells):
        if " " in cell and all(map(is_number, cell.split())):
            stuck += len(cell.split())
        elif not is_number(cell):
            stuck += sum(is_number(piece.strip()) for piece in re.split("[\t;,|]", cell))
    return (share == 0) + (share < 0.75), stuck, -share


class _Head:
    """Tells titles, the header and samples apart, by how well a row's cells suit their columns."""

    def __init__(self, path: str, rows: list[Row], delimiter: str) -> None:
        self.path, self.rows, self.delimiter = path, rows, delimiter
        self.length, _ = _usual(rows)
        self.usual = [row for row in rows if len(row.cells) == self.length]
        self.width = max(row.filled for row in self.usual)
        self.texts = [Counter(x) for x in zip(*(row.cells for row in self.usual), strict=True)]
        lower = zip(*(row.cells for row in self.usual[len(self.usual) // 2 :]), strict=True)
        filled = ([x for x in cells if not re.match(NO_NUMBER, x)] for cells in lower)
        self.numeric = [0 < len(cells) <= 2 * sum(map(_is_value, cells)) for cells in filled]

    def first_row(self, wanted: set[str], header: bool | None) -> tuple[Row, bool]:
        """The row that the table starts with, and whether it holds names."""
        start = next((i for i, row in enumerate(self.rows) if self._is_sample(row)), None)
        if start is None:  # Nothing but text that never repeats.
            start = min(self.rows.index(self.usual[0]) + 1, len(self.rows) - 1)
        first, above = self.rows[start], list(map(self._uncommented, self.rows[:start]))
        fitting = list(filter(self._fits, above))
        named = [row for row in fitting if not self._is_padded_title(row)]
        if header is False:
            return (named or [first])[0], False
        for row in [*fitting[::-1], first] if self._fits(first) else fitting[::-1]:
            if wanted & set(map(folded, row.cells)):
                return row, True
        if not named:
            if not (header and self._fits(first)):
                self._check_no_header(first, above[-1:], wanted, header)
            return first, bool(header)
        *titles, row = named
        if titles and titles[-1].last + 1 == row.line and all(titles[-1].cells[: self.width]):
            what = f"the header, or a sample under the header on line {titles[-1].line}"
            fix = f"If it is the header, pass skip_rows={row.line - 1}"
            raise self._two_ways(row, 0, what, fix)
        like, unlike = self._compare(row)
        # Among other names, one may be a value of its column too, as "married" is.
        sure = len(unlike) >= 3 * len(like)
        like = [i for i in like if not re.match(NO_NUMBER, row.cells[i])]
        if (like := [i for i in like if self.numeric[i] or not sure]) and not header:
            raise self._two_ways(row, like[0])
        return row, True

    def _compare(self, row: Row) -> tuple[list[int], list[int]]:
        """The cells that are like the others of their column, and those that stand out."""
        like, unlike = [], []
        for i, cell in enumerate(row.cells[: self.length]):
            repeats = self.texts[i][cell] > (len(row.cells) == self.length)
            if cell and (
                _is_value(cell) or re.match(NO_NUMBER, cell) if self.numeric[i] else repeats
            ):
                like.append(i)
            elif cell and (self.numeric[i] or 4 * len(self.texts[i]) < len(self.usual)):
                unlike.append(i)
        return like, unlike

    def _is_sample(self, row: Row) -> bool:
        """Generous, so that a damaged first sample is reported and not skipped as a title."""
        if 2 * sum(map(is_number, row.cells)) > sum(map(bool, row.cells)):
            return True
        like, unlike = map(len, self._compare(row))
        if self._fits(row) and not (unlike and self._is_padded_title(row)):
            return like >= max(unlike, 1)
        return like > max(unlike, 1)

    def _fits(self, row: Row) -> bool:
        return row.filled <= self.length and len(row.cells) >= self.width

    def _is_padded_title(self, row: Row) -> bool:
        """A spreadsheet fills up its title's row with empty cells."""
        return row.filled < self.width and 2 * sum(map(bool, row.cells)) <= self.width + 1

    def _uncommented(self, row: Row) -> Row:
        """`np.savetxt` writes "# " before the header."""
        first, *rest = row.cells
        apart = first == "#" and self.delimiter == " " and rest
        return row._replace(cells=rest if apart else [first.removeprefix("# "), *rest])

    def _check_no_header(
        self, first: Row, titles: list[Row], wanted: set[str], header: bool | None
    ) -> None:
        """Raise if the first sample, or the title above it, may well be a header."""
        body = [row for row in self.usual if row.line >= first.line]
        fractions = any(re.search(r"[.,]\d", cell) for row in body for cell in row.cells)
        like, unlike = self._compare(first)
        numbers = [first.cells[i] for i in like if self.numeric[i]]
        if len(body) > 1 and len(numbers) >= (3 if fractions else 8) and _count_up(numbers):
            raise self._two_ways(first, like[0])
        # Columns named by wavelength or year, beside a name that no sample has as its label.
        if _in_order(numbers) and unlike and not self.numeric[unlike[0]]:
            raise self._two_ways(first, unlike[0])
        below = (_in_order([row.cells[i] for i in like if self.numeric[i]]) for row in body[1:])
        if len(body) > 2 and len(numbers) >= 10 and _in_order(numbers) and not any(below):
            raise self._two_ways(first, like[0])
        for row in [first] if header else titles:
            numbered = len(body) > 1 and _count_up([row.cells[0] for row in body])
            # Decimal commas in a comma-separated file cut each number in two.
            cut = self.delimiter == "," and not fractions and all(self.numeric[: self.width])
            cut &= row.filled < self.width <= 2 * row.filled and row.last + 1 == first.line
            if (
                header
                or (row.filled > 1 and not wanted.isdisjoint(map(folded, row.cells)))
                or (numbered and 1 < row.filled == self.width - 1)
                or (cut and (row.filled > 1 or " " not in row.cells[0]))
            ):
                raise ValueError(
                    f"{self.path}, line {row.line}, column {min(row.filled, self.width) + 1}: got "
                    f"{row.filled} names for rows of {self.width} cells. Name every column, and "
                    f"quote decimal commas; or, if the line is a title, pass skip_rows={row.last}"
                )

    def _two_ways(
        self,
        row: Row,
        column: int,
        what: str = "a column's name or a value",
        fix: str = "Pass header=True or header=False",
    ) -> ValueError:
        where = f"{self.path}, line {row.line}, column {column + 1}"
        return ValueError(f"{where}: {row.cells[column][:40]!r} can be {what}. {fix}")


def _is_value(cell: str) -> bool:
    return is_number(cell) or bool(_DATE.match(cell))


def _in_order(cells: list[str]) -> bool:
    values = [float(x.replace(",", ".")) for x in cells if re.fullmatch(r"\d+[.,]?\d*", x)]
    return sorted(set(values)) in (values, values[::-1]) and len(values) == len(cells) > 1


def _count_up(cells: list[str]) -> bool:
    values = [int(cell) if cell.isdecimal() and len(cell) < 9 else -2 for cell in cells]
    return all(b == a + 1 for a, b in itertools.pairwise(values))
