"""What a table's column holds, judged by its cells, and those cells as numbers."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from nnlite.core.device import Array
from nnlite.data.cells import ANY_NUMBER, MISSING, NO_NUMBER
from nnlite.data.parsing import parse_dates
from nnlite.data.table_file import TableFile, is_word
from nnlite.runs.samples import Column

ROW_NUMBER = "a row number"
_ID = re.compile(
    r"(?i:(^|[\W_])(id|no|nr|key|uuid)\W*$|^id[\W_])|[a-z](ID|Id)$"
    r"|(?i:^(index|row\W?names?|unnamed: \d+|__index_level_\d+__)$)"  # From R and pandas.
)
_TIME = re.compile(r"(?i)time|year|month|week|day|hour|(^|[\W_])(t|age)$")


def is_gap(cells: pl.Series, known: Sequence[str] = ()) -> pl.Series:
    """The `known` names are never gaps. With them, a cell's fate does not depend on other rows."""
    gaps = cells.str.contains(MISSING)
    # Among other codes of two capitals, NA is North America or Namibia. Na is sodium.
    codes = not (known or gaps.all()) and cells.filter(~gaps).str.contains("^[A-Z]{2}$").all()
    return gaps & ~cells.is_in([*known, "Na", *["NA"] * codes])


def judge_numbers(values: Array, name: str) -> str:
    """The kind "number", or the reason why a model should not see the column."""
    if not len(values := values[~np.isnan(values)]):
        return "empty"
    head = values[:1000]  # Spares most columns the sorting.
    if len(values) < 10 or (head % 1 != 0).any() or len(np.unique(head)) < 0.9 * len(head):
        return "number"
    count, low, high, steps = len(values), values.min(), values.max(), np.diff(values)
    distinct = len(np.unique(values))
    dense = distinct == count and high - low < 2 * count
    if _ID.search(name) and distinct >= 0.9 * count:
        return ROW_NUMBER if dense else "an id"
    years, seconds, milliseconds = ((1500, 2200), (6e8, 2.2e9), (6e11, 2.2e12))
    if _TIME.search(name) or any(a <= low <= high <= b for a, b in (years, seconds, milliseconds)):
        return "number"
    if dense and (count >= 50 or (np.abs(steps) == 1).all()):
        return ROW_NUMBER
    issued_in_order = np.mean(steps >= 0) > 0.75 and low >= 1e4 and distinct >= 0.9 * count
    return "an id" if issued_in_order and re.search("(?i)(^|id|number)$", name) else "number"


def judge_text(cells: pl.Series) -> str:
    """A kind, or the reason why a model should not see the column."""
    cells = cells.filter(~is_gap(cells))
    if (count := len(cells)) == 0:
        return "empty"
    distinct, words = cells.n_unique(), cells.filter(is_word(cells))
    some = words.gather_every(1 + len(words) // 200)
    if 2 * len(words) > count and some.str.contains(r"\d\d").any():  # Parsing is slow.
        dates = parse_dates(some, True).is_not_null() | parse_dates(some, False).is_not_null()
        if 10 * dates.sum() >= 9 * len(dates):
            return "date"
    if len(words) <= cells.str.contains(ANY_NUMBER).sum():
        graded = distinct <= 20 and (words.unique_counts() >= 3).any()  # 1, 2, 3+
        codes = words.n_unique() >= 10 and 20 * len(words) >= count  # 4019, V45, E888
        if not (graded or codes):
            return "number"  # Reading it will name the stray word.
    return "an id or free text" if distinct > max(count / 2, 8) else "category"


def refuse(
    file: TableFile, place: int, cells: pl.Series, strays: pl.Series, kind: str, training: bool
) -> None:
    for stray in cells.filter(strays)[:1]:
        column = file.spell(place)
        ways = f"; or else `categories={column}` or `ignore={column}`" * training
        way = f"If it means a gap, pass `missing={stray[:40]!r}`{ways}"
        file.refuse(strays, place, f"a {kind}. {way}")


def read_categories(cells: pl.Series, known: list[str]) -> tuple[Array, Column]:
    """Places among the column's own categories."""
    cells = cells.str.normalize("NFC").str.replace(r"^(-?\d+)\.0+$", "$1")
    cells = cells.set(is_gap(cells, known), None)
    names = sorted(cells.drop_nulls().unique())
    places = cells.cast(pl.Enum(names)).to_physical().cast(pl.Float64)
    return places.to_numpy(), Column("category", names)


def read_dates(
    file: TableFile, place: int, cells: pl.Series, day_first: bool | None, training: bool
) -> tuple[Array, Column]:
    spelled = cells.unique(maintain_order=True)  # Dates repeat, and parsing is slow.
    seconds = parse_dates(spelled, bool(day_first))
    if day_first is None and not seconds.equals(other := parse_dates(spelled, True)):
        failed, other_failed = seconds.null_count(), other.null_count()
        # No one puts the month first between points.
        day_first = other_failed < failed or spelled.str.contains(r"^\d\d?\.\d").any()
        if failed == other_failed and not day_first:
            unclear = spelled.filter(seconds.ne_missing(other))[0]
            where = file.locate(cells.index_of(unclear) or 0, place)[0]
            raise ValueError(
                f"{where}: in {unclear!r} the day or the month can come first. "
                "Pass `day_first=true` or `day_first=false`"
            )
        seconds = other if day_first else seconds
    seconds = cells.replace_strict(spelled, seconds)
    refuse(file, place, cells, seconds.is_null() & ~cells.str.contains(NO_NUMBER), "date", training)
    return seconds.to_numpy(), Column("date", day_first=day_first)
