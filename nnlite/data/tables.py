"""Tables of numbers, as people and spreadsheets save them."""

import logging
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from nnlite.core.device import Array
from nnlite.core.dtypes import DType
from nnlite.core.files import PathLike
from nnlite.data import forks
from nnlite.data.cells import ANY_NUMBER
from nnlite.data.files import MAX_BYTES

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
    label: str | int | None = None,
    *,
    ignore: str | int | Iterable[str | int] = (),
    columns: Sequence[str | int] | None = None,
    task: Literal["classify", "regress"] | None = None,
    dtype: DType | None = None,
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
    ignore = [ignore] if isinstance(ignore, str | int | np.integer) else list(ignore)
    if forks.lost_threads:
        return Table(*forks.call_afresh(read_table, locals()))
    from nnlite.data.table_file import TableFile  # polars takes a while to load.

    if task not in (None, "classify", "regress"):
        raise ValueError(f"read_table: got task={task!r}, expected 'classify' or 'regress'")
    if dtype is not None and np.dtype(dtype).kind != "f":
        raise TypeError(f"read_table: got dtype {np.dtype(dtype)}, expected a float dtype")
    expected = [label, *ignore, *(columns or ())]
    file = TableFile(path, expected, header, delimiter, decimal, skip_rows, encoding, max_bytes)
    target = [] if label is None else [file.find(label)]
    left_out, first = {*target, *map(file.find, ignore)}, file.columns[0]
    if columns is None and file.is_row_index(first) and first not in left_out:
        # Row numbers would give the order away.
        _log.info("%s: left out the first column, which has no name", path)
        left_out.add(first)
    chosen = file.columns if columns is None else file.find_all(columns)
    if not (places := [i for i in chosen if i not in left_out]):
        raise ValueError(f"{path}: no column is left for the features")
    numbers, texts = file.read(places, target)
    for i in places:
        way = f". To leave the column out, pass ignore={file.name(i) or i - first!r}"
        bad = ~texts[i].str.contains(ANY_NUMBER) if i in texts else np.isnan(numbers[i])
        file.refuse(bad, i, "a number" + way * (columns is None))

    def narrowed(columns: dict[int, Array], places: list[int]) -> Array:
        kind = np.dtype(dtype or np.float32)
        for i, values in columns.items():
            file.refuse(np.abs(values) > np.finfo(kind).max, i, f"a number that fits in {kind}")
        if dtype is None and (blurred := [i for i in columns if _blurred(columns[i])]):
            note = "read as float64, since float32 would blur column %d. Centre it, then convert"
            _log.warning("%s: " + note, path, blurred[0] + 1)
            kind = np.dtype(np.float64)
        return side_by_side([columns[i] for i in places], kind)

    labels, classes = file.labels(texts[target[0]], target[0], task) if target else (None, None)
    if labels is not None and labels.dtype.kind == "f":
        labels = narrowed({target[0]: labels}, target)[:, 0]
    names = [file.name(i) for i in places] if file.layout.names else None
    return Table(narrowed(numbers, places), labels, names, classes)


def side_by_side(columns: list[Array], dtype: DType) -> Array:
    """`np.stack(columns, 1)`, in pieces that stay in the cache."""
    rows = np.empty((len(columns[0]), len(columns)), dtype)
    for start in range(0, len(rows), 4096):
        rows[start : start + 4096] = np.array([x[start : start + 4096] for x in columns]).T
    return rows


def _blurred(values: Array) -> bool:
    """Whether float32 moves a value by a thousandth of the range, or merges whole numbers."""
    rounded = values.astype(np.float32)
    error, span = np.abs(values - rounded).max(), np.ptp(values)
    if error > 0 and (values == np.rint(values)).all():
        return bool(error > span / 1000 > 0 or len(np.unique(rounded)) < len(np.unique(values)))
    return bool(error > span / 1000 > 0)
