"""One cell of a table: how lines fall into cells, and which number a cell spells."""

from __future__ import annotations

import csv
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

#: What may surround a cell's content. Ctrl-Z ends old files, and joined files repeat their mark.
PADDING = " \n\t\0\x1a\ufeff\v\f\x1c\x1d\x1e\x1f\x85\xa0\u2003\u2007\u2009\u202f\u3000"
_MISSING = {"na", "n/a", "nan", "null", "none", "?", "-", "inf", "-inf", "infinity", "-infinity"}
_GAPS = "'’\xa0\u2009\u202f"  # These only ever part thousands.
_NUMBER = {
    decimal: re.compile(
        rf"[-+−]?(?:(?:\d+|[1-9]\d{{0,2}}([{other}{_GAPS}])\d{{3}}(?:\1\d{{3}})*)"
        rf"(?:[{decimal}]\d+|\.(?<=[{decimal}]))?|[{decimal}]\d+)(?:[eE][-+−]?\d+)?"
    )
    for decimal, other in (".,", ",.")
}
_PLAIN = {
    decimal: str.maketrans({decimal: ".", "−": "-"} | dict.fromkeys(other + _GAPS))
    for decimal, other in (".,", ",.")
}


class Row(NamedTuple):
    """The cells that start on line number `line` and end on line number `last`."""

    line: int
    last: int
    cells: list[str]

    @property
    def filled(self) -> int:
        """The number of cells, without the empty ones at the end."""
        count = len(self.cells)
        while count and not self.cells[count - 1]:
            count -= 1
        return count


class Cell(NamedTuple):
    line: int
    #: The place in the row, from 0, if it is known.
    place: int | None
    text: str


class CellError(ValueError):
    """Raised with a cell and what is wrong with it. The reader adds the file and the column."""

    @classmethod
    def got(cls, cell: Cell, expected: str) -> CellError:
        got = repr(cell.text[:40]) if cell.text else "an empty cell"
        return cls(cell, f"got {got}, expected {expected}")


def split_rows(lines: Iterable[tuple[int, str]], delimiter: str, strict: bool) -> Iterator[Row]:
    """The rows of numbered lines, blank ones too. A delimiter of " " means any white space."""
    numbers: list[int] = []

    def texts() -> Iterator[str]:
        for number, line in lines:
            numbers.append(number)
            spaced = delimiter == " "
            yield (line.replace("\t", " ").strip(PADDING) if spaced else line.rstrip(" ")) + "\n"

    try:
        for cells in csv.reader(texts(), delimiter=delimiter, skipinitialspace=True, strict=strict):
            yield Row(numbers[0], numbers[-1], [cell.strip(PADDING) for cell in cells])
            numbers.clear()
    except csv.Error as error:
        fault = f"got a quote that does not close its cell ({error})"
        raise CellError(Cell(numbers[0], None, ""), fault) from None


def parse_number(cell: str, decimal: str | None) -> float:
    """The cell's value with that decimal mark, or NaN. With None, it must not matter which."""
    if decimal is None:
        marks = possible_marks(cell)
        clear = len(marks) == 1 or (marks and not has_mark(cell))
        return parse_number(cell, marks[0]) if clear else math.nan
    return float(cell.translate(_PLAIN[decimal])) if _NUMBER[decimal].fullmatch(cell) else math.nan


def decimal_mark(cells: Iterable[Cell], trust_points: bool) -> str | None:
    """The decimal mark of the first number that shows it, or None if no number has a mark.

    1,234 and 1.234 do not show it. If there are only such numbers, the file can be read two ways,
    unless `trust_points` lets a point be taken for a decimal point.
    """
    unclear: dict[bool, Cell] = {}
    for cell in cells:
        if has_mark(cell.text) and (marks := possible_marks(cell.text)):
            if len(marks) == 1:
                return marks[0]
            unclear.setdefault("," in cell.text, cell)
    if not unclear or (trust_points and True not in unclear):
        return "." if unclear else None
    cell = unclear.get(True) or unclear[False]
    readings = " or ".join(f"{parse_number(cell.text, mark):g}" for mark in ".,")
    raise CellError(cell, f"{cell.text!r} can be {readings}. Pass decimal='.' or decimal=','")


def possible_marks(cell: str) -> list[str]:
    """The decimal marks with which the cell is a number: both for 12, and also for 1,234."""
    return [decimal for decimal, pattern in _NUMBER.items() if pattern.fullmatch(cell)]


def has_mark(text: str) -> bool:
    return "." in text or "," in text


def is_number(cell: str) -> bool:
    return bool(_NUMBER["."].fullmatch(cell) or _NUMBER[","].fullmatch(cell))


def is_missing(cell: str) -> bool:
    """Whether the cell is what programs write where they have no number."""
    return cell.lower() in _MISSING or bool(re.fullmatch(r"#(N/A|[A-Z/0]+[!?])", cell))


def as_text(text: str) -> str:
    """After an apostrophe, a spreadsheet shows a cell instead of running it as a formula."""
    start = unicodedata.normalize("NFKC", text).lstrip()
    return "'" + text if start.startswith(tuple("=+-@'")) else text


def folded(text: str) -> str:
    """The text without the differences that a reader would overlook."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
