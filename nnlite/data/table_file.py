"""An open table: its columns by name or position, and their cells as numbers, text or labels."""

import csv
import itertools
import logging
import re
from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from nnlite.core.device import Array
from nnlite.core.files import PathLike
from nnlite.data import forks, parsing
from nnlite.data.cells import ANY_NUMBER, NO_NUMBER, NUMBER, UNITS, folded, number_name
from nnlite.data.files import MAX_BYTES, TextFile, check_size, open_bytes
from nnlite.data.layout import Layout, find_layout, split_rows
from nnlite.data.samplers import require_count

#: Characters that are parsed at a time, so that a large file is never in memory as text.
BLOCK = 2**22
#: A leading zero, or more digits than a float keeps, marks a code, which stays as it is spelled.
_CODE = r"^(0\d+|\d{16,})$"
_log = logging.getLogger("nnlite.data")


class TableFile:
    """`expected` holds columns that the caller will ask for. Their names show the header."""

    def __init__(
        self,
        path: PathLike,
        expected: Iterable[str | int | None] = (),
        header: bool | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        skip_rows: int | None = None,
        encoding: str | None = None,
        max_bytes: int = MAX_BYTES,
    ) -> None:
        if forks.lost_threads:
            way = "Start it with multiprocessing.get_context('spawn')"
            raise RuntimeError(f"{path}: polars cannot read in a forked process. {way}")
        if decimal not in (None, ".", ","):
            raise ValueError(f"{path}: got decimal={decimal!r}, expected '.' or ','")
        require_count("read_table", "skip_rows", skip_rows or 0, least=0)
        self.path, self._decimal, self._max_bytes = path, decimal, max_bytes
        self._source: TextFile | pl.DataFrame
        with open_bytes(path, "a table") as file:
            is_parquet = file.read(5) == b"PAR1\x15"
        if is_parquet:
            self._source = frame = parsing.read_parquet(path, max_bytes)
            self.layout = Layout(",", 1, frame.width, list(range(frame.width)), frame.columns)
            self._most = len(frame)
        else:
            self._source = text = TextFile(path, "a table as text", encoding, max_bytes)
            wanted = {folded(str(x)) for x in expected if x and _position(x) is None}
            self.layout = find_layout(text, wanted, delimiter, header, skip_rows or 0)
            self._most = min(text.lines, text.characters // self.layout.length + 1)
        self._skips_lines = False
        self.columns, self._places = self.layout.columns, dict[str, list[int]]()
        for i in self.columns if self.layout.names else ():
            self._places.setdefault(folded(self.name(i)), []).append(i)

    def name(self, place: int) -> str:
        return self.layout.names[place] if self.layout.names else ""

    def is_row_index(self, place: int) -> bool:
        """pandas and R save row numbers in a first column that has no name."""
        return place == self.columns[0] and bool(self.layout.names) and not self.name(place)

    def named(self, name: str) -> list[int]:
        """The columns of that name: in that very spelling, if there are any."""
        found = self._places.get(folded(name), [])
        return [i for i in found if self.name(i) == name] or found

    def spell(self, place: int) -> str:
        """The column as an option would name it."""
        name = self.name(place)
        return repr(
            name if name and self.named(name) == [place] else bisect(self.columns, place) - 1
        )

    def find(self, column: str | int | None) -> int:
        found = self.named(column) if isinstance(column, str) else []
        if len(found) > 1:
            both = f"columns {found[0] + 1} and {found[1] + 1} are both named {column!r}"
            raise ValueError(f"{self.path}: {both}. Give a position, counted from 0")
        count, position = len(self.columns), _position(column)
        if found or (position is not None and -count <= position < count):
            return found[0] if found else self.columns[position or 0]
        names = [repr(self.name(i)[:40]) for i in self.columns]
        known = ", ".join(names if count <= 12 else [*names[:8], "...", *names[-3:]])
        fault = "needs `label=`:" if column is None else f"has no column {column!r}, expected"
        ending = f" or one of {known}" if self.layout.names else ", since it has no header"
        raise ValueError(f"{self.path} {fault} a position from 0 to {count - 1}{ending}")

    def find_all(self, columns: Sequence[str | int]) -> list[int]:
        """Columns that share a name are found one after the other."""
        namesakes = {x: iter(self.named(x)) for x in set(columns) if isinstance(x, str)}
        found = (next(namesakes[x], None) if isinstance(x, str) else None for x in columns)
        return [self.find(x) if i is None else i for x, i in zip(columns, found, strict=True)]

    def _blocks(self, numbers: list[int]) -> Iterator[parsing.Block]:
        if isinstance(frame := self._source, pl.DataFrame):
            numeric = set(numbers)
            typed = {str(i): parsing.as_cells(x, i in numeric) for i, x in enumerate(frame)}
            yield pl.int_range(1, len(frame) + 1, eager=True), pl.DataFrame(typed)
            return
        with frame.open() as text:
            line = self.layout.start
            next(itertools.islice(text, line - 1, line - 1), None)
            while block := text.read(BLOCK) + text.readline():
                lines = pl.Series([block.removesuffix("\n")]).str.split("\n").item()
                first, line = line, line + len(lines)
                found = parsing.read_strict(lines, first, self.layout, numbers, self._decimal)
                if found is None:  # A quoted cell may run on past the block's end.
                    numbered = enumerate(itertools.chain(lines.to_list(), text), first)
                    try:
                        found, line = parsing.read_loose(numbered, line, self.layout)
                    except csv.Error as error:
                        raise ValueError(f"{self.path}, {error}") from None
                yield found

    def read(
        self, numbers: Iterable[int], texts: Iterable[int], missing: Sequence[str] = ()
    ) -> tuple[dict[int, Array], dict[int, pl.Series]]:
        """Those columns. Of `numbers`, one that holds a word comes as text, and a gap is NaN."""
        numbers, count, late = list(dict.fromkeys(numbers)), 0, False
        parts: dict[int, list[pl.Series]] = {i: [] for i in texts}
        needed = self._most * (4 * len(numbers) + 8 * len(parts))
        check_size(f"{self.path}: its arrays need", needed, self._max_bytes)
        values = {i: np.empty(self._most) for i in numbers}
        margins = set(range(self.layout.length)).difference(self.columns, numbers, parts)
        for lines, frame in (block for block in self._blocks(numbers) if len(block[0])):
            cells = frame.get_columns()
            for i in margins:
                self.refuse(cells[i] != "", i, "nothing, as above it", count)
            spelled = {i: cells[i] for i in numbers if cells[i].dtype == pl.String}
            if missing:
                spelled = {i: x.set(x.is_in(missing), "") for i, x in spelled.items()}
            for i in _holding_words(spelled):
                del spelled[i], values[i]
                parts[i], late = [], late or count > 0
            numbers[:] = values  # The next block has the others as text.
            found = self._parse(spelled, count)
            for i, column in values.items():
                column[count : count + len(frame)] = found[i] if i in found else cells[i].to_numpy()
            new = (x[count : count + len(frame)] for x in values.values())
            if not self._decimal and any((np.trunc(x) < x).any() for x in new):
                self._decimal = "."
            for i, blocks in parts.items():
                blocks.append(cells[i])
            count += len(frame)
            self._skips_lines = lines[-1] >= self.layout.start + count
        if count == 0:
            raise ValueError(f"{self.path} has a header, but no rows")
        if late:
            return self.read(numbers, parts, missing)
        values = {i: x[:count] for i, x in values.items()}
        gaps = [np.inf, -np.inf, *(float(x) for x in missing if re.fullmatch(r"-?\d+\.?\d*", x))]
        for x in values.values():
            x[np.isin(x, gaps)] = np.nan
        self._refuse_totals(" ".join(map(str, frame.row(-1))), list(values.values()))
        texts = {i: pl.concat(blocks) for i, blocks in parts.items()}
        return values, {i: x.set(x.is_in(missing), "") if missing else x for i, x in texts.items()}

    def empty_rows(self) -> list[int]:
        """For each row of empty cells between the samples, the number of samples above it."""
        if not (self._skips_lines and isinstance(self._source, TextFile)):
            return []
        layout, count, found = self.layout, 0, []
        with self._source.open() as text:
            lines = enumerate(itertools.islice(text, layout.start - 1, None))
            for row in split_rows(lines, layout.delimiter, strict=False):
                if row.filled:
                    count += 1
                elif max(len(row.cells), 1) == layout.length:
                    found.append(count)
        found = [above for above in found if above < count]
        double_spaced = layout.length == 1 and found == list(range(not layout.names, count))
        return [] if double_spaced else found

    def _parse(self, columns: dict[int, pl.Series], start: int = 0) -> dict[int, Array]:
        """Columns of numbers and gaps. The first number that shows the decimal mark sets it."""
        if not columns:
            return {}
        cells, places = pl.concat(columns.values()), list(columns)
        count = len(cells) // len(places)
        if not self._decimal:
            point, comma = (cells.str.contains(NUMBER[mark]) for mark in ".,")
            # Where semicolons are usual, 1.234 is often over a thousand.
            unclear = point & cells.str.contains("[.,]" if self.layout.delimiter == ";" else ",")
            for at in (point ^ comma).arg_true()[:1]:
                self._decimal = "." if point[at] else ","
            for at in unclear.arg_true()[: not self._decimal]:
                where, text = self.locate(start + at % count, places[at // count])
                one, other = (parsing.parse_numbers(pl.Series([text]), x).item() for x in ".,")
                fix = "Pass decimal='.' or decimal=','"
                raise ValueError(f"{where}: {text!r} can be {one:g} or {other:g}. {fix}")
        values = parsing.parse_numbers(cells, self._decimal or ".")
        gaps = values.is_null().arg_true()
        for at in gaps.filter(cells[gaps].str.contains(ANY_NUMBER))[:1]:
            expected = f"{self._decimal!r} as the decimal mark, as in other cells"
            self.refuse([True], places[at // count], expected, start + at % count)
        return dict(zip(places, values.to_numpy().reshape(len(places), -1), strict=True))

    def _refuse_totals(self, last_row: str, columns: list[Array]) -> None:
        """A spreadsheet's last row of sums would pass for a sample."""
        word = re.search(r"(?i)\b(totals?|totale|sum|summe|gesamt)\b", last_row)
        if word and columns and len(columns[0]) > 2:
            last, sums = np.array([(x[-1], np.nansum(x[:-1])) for x in columns]).T
            close = np.isclose(last, sums, rtol=1e-2, atol=1e-2)
            if sums[close].any() and (close | np.isnan(last)).all():
                got = f"got a row of sums, marked {word[0]!r}, expected a sample. Delete it"
                raise ValueError(f"{self.locate(len(columns[0]) - 1)[0]}: {got}")

    def labels(
        self, cells: pl.Series, place: int, task: str | None
    ) -> tuple[Array, list[str] | None]:
        """The labels as numbers (int64 if whole); or as places in a list of classes, and that.

        Null cells are left out.
        """
        self.refuse(cells == "", place, "a label")
        distinct, numeric = cells.drop_nulls().unique(), cells.str.contains(ANY_NUMBER)
        coded = distinct.str.contains(f"{_CODE}|[{UNITS}]" if len(distinct) <= 20 else _CODE).any()
        gaps = not numeric.all() and (numeric | cells.str.contains(NO_NUMBER)).all()
        if task == "regress" or (numeric.all() and not coded) or (gaps and numeric.any()):
            values = self._parse({place: cells})[place]
            self.refuse(cells.is_not_null() & pl.Series(~np.isfinite(values)), place, "a number")
            values = values[np.isfinite(values)]
            if task == "classify":
                values, places = np.unique(values, return_inverse=True)
                return places, list(map(number_name, values))
            whole = task is None and np.all((values % 1 == 0) & (np.abs(values) < 2**53))
            return values.astype(np.int64 if whole else np.float64), None
        if task is None and 2 * numeric.sum() >= cells.count():
            expected = "a number, as in most rows. If it names a class, pass task='classify'"
            self.refuse(~numeric, place, expected)
        cells = cells.str.normalize("NFC")
        classes, seen = sorted(cells.drop_nulls().unique()), dict[str, str]()
        for name in classes:
            if (twin := seen.setdefault(folded(name).rstrip("."), name)) != name:
                where = self.locate(cells.index_of(name) or 0)[0]
                _log.warning("%s: the label %r looks like %r, but is another", where, name, twin)
                break
        codes = cells.drop_nulls().cast(pl.Enum(classes)).to_physical()
        return codes.to_numpy().astype(np.int64), classes

    def refuse(
        self, bad: pl.Series | Array | list[bool], place: int, expected: str, start: int = 0
    ) -> None:
        """Raise if any cell of a column is `bad`, from row `start` on, and name the first."""
        for row in pl.Series(bad).arg_true()[:1]:
            where, text = self.locate(start + row, place)
            got = repr(text[:40]) if text else "an empty cell"
            raise ValueError(f"{where}: got {got}, expected {expected}")

    def locate(self, row: int, place: int | None = None) -> tuple[str, str]:
        """Where a sample's cell is, and its text. Only messages ask, so it is read again."""
        for lines, cells in self._blocks([]):
            if row < len(lines):
                unit = "line" if isinstance(self._source, TextFile) else "row"
                where, text = f"{self.path}, {unit} {lines[row]}", cells[row, place or 0]
                break
            row -= len(lines)
        if place is not None:
            where += f", column {place + 1}" + f" ({self.name(place)[:40]})" * bool(
                self.name(place)
            )
        return where, text


def is_word(cells: pl.Series) -> pl.Series:
    return ~cells.str.contains(f"{ANY_NUMBER}|{NO_NUMBER}")


def _holding_words(columns: dict[int, pl.Series]) -> list[int]:
    words = is_word(pl.concat(columns.values())).to_numpy() if columns else np.empty(0)
    return [i for i, x in zip(columns, np.split(words, len(columns) or 1), strict=False) if x.any()]


def _position(column: object) -> int | None:
    return int(str(column)) if re.fullmatch(r"-?\d{1,9}", str(column)) else None
