"""A table's label column: numbers, or the names of classes."""

from __future__ import annotations

import logging
import re
import unicodedata
from collections.abc import Iterator
from typing import Literal, TypeAlias

import numpy as np

from nnlite.core.device import Array
from nnlite.core.dtypes import DType
from nnlite.data.cells import Cell, CellError, decimal_mark, folded, is_missing, parse_number
from nnlite.data.precision import blurred_by_float32

Task: TypeAlias = Literal["classify", "regress"]

# A leading zero, or more digits than a float keeps, marks a code, which must stay as it is spelled.
_CODE = re.compile(r"0\d+|\d{16,}")
_log = logging.getLogger("nnlite.data")


class LabelColumn:
    """The text of each row's label, and the line that it is on."""

    def __init__(self, texts: Array, lines: Array, place: int) -> None:
        self._distinct, first, self._codes = np.unique(
            texts, return_index=True, return_inverse=True
        )
        self._first_lines, self._place = lines[first], place

    def read(
        self, task: Task | None, decimal: str | None, trust_points: bool, dtype: DType | None
    ) -> tuple[Array, list[str] | None]:
        """The labels as numbers; or as places in a list of classes, and that list."""
        if self._distinct[0] == "":
            raise CellError.got(self._cell(0), "a label")
        if decimal is None:
            decimal = decimal_mark(self._cells(), trust_points)
        numbers = np.fromiter(
            (parse_number(text, decimal or ".") for text in self._distinct), float
        )
        numeric = np.abs(numbers) <= np.finfo(dtype or np.float32).max
        if not numeric.all():
            self._check_mixture(numeric, task)
        elif task == "regress" or not any(map(_CODE.fullmatch, self._distinct)):
            if task == "classify":
                values, codes = np.unique(numbers, return_inverse=True)
                return codes[self._codes], list(map(number_name, values))
            whole = task is None and np.all((numbers % 1 == 0) & (np.abs(numbers) < 2**53))
            labels = numbers[self._codes]
            if whole or dtype is not None:
                return labels.astype(np.int64 if whole else dtype), None
            blurred = blurred_by_float32(labels[:, None]).any()
            return labels if blurred else labels.astype(np.float32), None
        names = [unicodedata.normalize("NFC", text) for text in self._distinct]
        places = {name: place for place, name in enumerate(sorted(set(names)))}
        self._warn_of_twins(names)
        return np.array([places[name] for name in names])[self._codes], list(places)

    def _cell(self, distinct: int) -> Cell:
        return Cell(int(self._first_lines[distinct]), self._place, self._distinct[distinct])

    def _cells(self, chosen: Array | None = None) -> Iterator[Cell]:
        """Each distinct label where it first stands, from the top."""
        order = np.argsort(self._first_lines)
        return map(self._cell, order if chosen is None else order[chosen[order]])

    def _check_mixture(self, numeric: Array, task: Task | None) -> None:
        """Raise if the text among the labels is more likely a fault than the name of a class."""
        first = next(self._cells(~numeric))
        gaps = all(is_missing(cell.text) for cell in self._cells(~numeric))
        marks = all(np.isfinite(parse_number(cell.text, None)) for cell in self._cells(~numeric))
        if task == "regress" or (gaps and numeric.any()) or marks:
            raise CellError.got(first, "a number" + ", written as the others are" * marks)
        if task is None and numeric[self._codes].mean() >= 0.5:
            raise CellError.got(
                first, "a number, as in most rows. If it names a class, pass task='classify'"
            )

    def _warn_of_twins(self, names: list[str]) -> None:
        seen: dict[str, int] = {}
        for i, name in enumerate(names):
            twin = seen.setdefault(folded(name).rstrip("."), i)
            if names[twin] != name:
                _log.warning(
                    "the labels %r (line %d) and %r (line %d) look alike, but count as two classes",
                    *(names[twin], self._first_lines[twin], name, self._first_lines[i]),
                )
                return


def number_name(value: float) -> str:
    """One spelling for a number that names a class: 1, whether the file said 1.0 or 1e0."""
    return str(int(value)) if value % 1 == 0 else str(value)
