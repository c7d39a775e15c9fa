"""polars at work: text as rows of cells, and cells as numbers or dates.

It is only ever handed bytes or an open file, since it would take a name for a glob or a URL.
"""

import contextlib
import csv
from collections.abc import Iterator

import polars as pl

from nnlite.core.files import PathLike
from nnlite.data.cells import NUMBER, PADDING
from nnlite.data.files import Line, check_size
from nnlite.data.layout import Layout, split_rows

#: The rows' line numbers, and their cells. Each column is named by its place.
Block = tuple[pl.Series, pl.DataFrame]

_ZONE = r"(?:Z|UTC|[A-Z]{2,3}T)? ?(?:[-+][\d:]+)?"
_CLOCK = rf"(?i)(?:^|T|,? +)(\d+):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([AP]M)? ?{_ZONE}$"
_WEEKDAY = r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*[,. ]+"
#: Each shape of a date, once its parts are joined by "-". {} is the day and the month.
_DATES = {
    r"\d{4}-\d\d?-\d\d?": "%Y-%m-%d",
    r"[12]\d{3}-\d\d": "%Y-%m",
    r"\d\d?-\d\d?-\d{4}": "{}-%Y",
    r"\d\d?-\d\d?-\d\d": "{}-%y",
    r"\d\d?-\pL+-\d{4}": "%d-%B-%Y",
    r"\d\d?-\pL+-\d\d": "%d-%B-%y",
    r"\pL+-\d\d?-\d{4}": "%B-%d-%Y",
    r"\d{4}-\pL+-\d\d?": "%Y-%B-%d",
    r"\d\d?\pL+\d{4}": "%d%B%Y",
    r"\pL+-\d{4}": "%B-%Y",
    r"\d\d?-[12]\d{3}": "%m-%Y",
}


def read_strict(
    lines: pl.Series, first: int, layout: Layout, numbers: list[int], decimal: str | None
) -> Block | None:
    """None unless each row is one line of strict CSV, with the usual number of cells.

    The columns at `numbers` come as floats if all are plainly written, and else as text.
    """
    mark, spaced = layout.delimiter, layout.delimiter == " "
    filled = lines.str.strip_chars_start(PADDING + mark + '"') != ""
    lines = lines.filter(filled).str.strip_chars(PADDING.replace(mark, "") + " ")
    if lines.str.contains('"', literal=True).any():
        between = f"\\x{{{ord(mark):x}}}"
        cell = f'("([^"]|"")*"|[^"\t{between}]{"+" if spaced else "*"})'
        if not lines.str.contains(f"^{cell}({between}{cell})*$").all():
            return None
    elif spaced:
        lines = lines.str.replace_all(r"[ \t]{2,}|\t", " ")
    # polars pads a short row, which then lacks this last cell.
    content = lines.str.join(f"{mark}end\n").cast(pl.Binary).item() + f"{mark}end\n".encode()
    texts = dict.fromkeys(map(str, range(layout.length + 1)), pl.String)
    floats = dict.fromkeys(map(str, numbers), pl.Float64)
    if (decimal == "," or (decimal is None and mark == ";")) and b"." in content:
        floats = {}  # polars would take a thousands mark for a decimal point.
    for schema in (texts | floats, texts):
        with contextlib.suppress(pl.exceptions.PolarsError, ValueError):
            commas = decimal == ","
            cells = pl.read_csv(
                content, has_header=False, separator=mark, schema=schema, decimal_comma=commas
            )
            if filled.any() and not cells.drop_in_place(str(layout.length)).has_nulls():
                trimmed = pl.col(pl.String).str.strip_chars(PADDING).fill_null("")
                return filled.arg_true() + first, cells.with_columns(trimmed)
    return None


def read_loose(lines: Iterator[Line], end: int, layout: Layout) -> tuple[Block, int]:
    """The rows that start before line `end`, and the next line. An error says where a fault is."""
    numbers, rows, width = [], [], layout.columns[-1] + 1
    for row in split_rows(lines, layout.delimiter, strict=True):
        if row.filled and not (row.filled <= layout.length and width <= len(row.cells)):
            count = max(row.filled, min(len(row.cells), width))
            got = f"a row of {count} cells" if count > 1 else f"only {row.cells[0][:40]!r}"
            where = f"line {row.line}, column {min(count, width) + 1}"
            raise csv.Error(f"{where}: got {got}, expected {width} cells")
        if row.filled:
            numbers.append(row.line)
            rows.append((row.cells + [""] * layout.length)[: layout.length])
        if row.last + 1 >= end:
            break
    schema = dict.fromkeys(map(str, range(layout.length)), pl.String)
    return (pl.Series(numbers), pl.DataFrame(rows, schema, orient="row")), row.last + 1


def read_parquet(path: PathLike, max_bytes: int) -> pl.DataFrame:
    try:
        with open(path, "rb") as file:
            frame = pl.scan_parquet(file)
            count = frame.select(pl.len()).collect().item() * len(frame.collect_schema())
            check_size(f"{path} unpacks to", 4 * count, max_bytes)
            return frame.collect()
    except pl.exceptions.PolarsError as error:
        raise ValueError(f"{path} is a damaged or cut-off Parquet file: {error}") from None


def as_cells(column: pl.Series, is_number: bool) -> pl.Series:
    """A typed column as text would give it, so that all tables follow the same rules."""
    if column.dtype == pl.Duration:
        column = column.dt.total_microseconds() / 1e6
    if column.dtype.is_nested() or column.dtype == pl.Binary:
        column = column.clear(len(column)).is_null().replace_strict({True: ""})
    if is_number and column.dtype.is_numeric():
        return column.cast(pl.Float64)
    return column.cast(pl.String).str.strip_chars(PADDING).fill_null("")


def parse_numbers(cells: pl.Series, decimal: str) -> pl.Series:
    """Each cell's value with that decimal mark, or null."""
    plain = cells if decimal == "." else cells.str.replace_many([".", ","], ["?", "."])
    values = plain.cast(pl.Float64, strict=False)
    others = values.is_null().arg_true()
    others = others.filter(cells[others].str.contains(NUMBER[decimal]))
    if len(others):  # With thousands marks, a true minus sign or a unit.
        bare = cells[others].str.replace_all(f"[^-−0-9eE{decimal}]", "")
        found = bare.str.replace_many([decimal, "−"], [".", "-"]).cast(pl.Float64, strict=False)
        percent = cells[others].str.contains("%").cast(pl.Float64)
        values = values.scatter(others, found / 100**percent)
    return values


def parse_dates(cells: pl.Series, day_first: bool) -> pl.Series:
    """Each cell's seconds since 1970 by its own clock, or since midnight if it has no date."""
    compact = r"^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)", "$1-$2-$3 $4:$5:"
    cell, order = pl.first().str.replace(*compact), "%d-%m" if day_first else "%m-%d"
    hour, minute, second, half = (cell.str.extract(_CLOCK, i) for i in (1, 2, 3, 4))
    hours = hour.cast(pl.Int64, strict=False)
    hours = pl.coalesce(hours % 12 + 12 * half.str.contains("[Pp]").cast(pl.Int64), hours)
    clock = 60 * (60 * hours + minute.cast(pl.Int64, strict=False))
    clock += second.cast(pl.Float64, strict=False).fill_null(0)
    date = cell.str.replace_all(f"{_WEEKDAY}|{_CLOCK}", "").str.replace_all("[-/., ]+", "-")
    readings = (
        pl.when(date.str.contains(f"^{shape}$")).then(date).str.to_date(form, strict=False)
        for shape, form in ((shape, form.format(order)) for shape, form in _DATES.items())
    )
    days = pl.coalesce(readings).dt.epoch("s") + clock.fill_null(0)
    seconds = pl.when(date == "").then(clock).otherwise(days)
    return cells.to_frame().lazy().select(seconds).collect().to_series()
