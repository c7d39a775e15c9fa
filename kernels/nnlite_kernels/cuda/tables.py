"""Lists of arrays, as the tables that tables.cuh describes."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from nnlite_kernels import Array
from nnlite_kernels.cuda.grids import THREADS, Grid, ceil_div

CHUNK = 4096
CAPACITY = 70
_ARRAYS = 5
_UNUSED = ((0,) * _ARRAYS, 0, 0)


class Table(NamedTuple):
    fields: dict[str, Any]
    #: A block for each chunk.
    grid: Grid
    #: How many tensors the tables before this one hold.
    first: int


def tables(*columns: Sequence[Array | None]) -> Iterator[Table]:
    """Entry i holds each column's ith array. All are float32, row-major and not empty."""
    rows: list[Any] = list(zip(*columns, strict=True))
    padding = [0] * (_ARRAYS - len(columns))
    for first in range(0, len(rows), CAPACITY):
        entries: list[Any] = []
        blocks = 0
        for row in rows[first : first + CAPACITY]:
            addresses = [0 if array is None else array.data.ptr for array in row]
            entries.append((addresses + padding, row[0].size, blocks))
            blocks += ceil_div(row[0].size, CHUNK)
        count = len(entries)
        fields = {"entries": entries + [_UNUSED] * (CAPACITY - count), "count": count}
        yield Table(fields, ((blocks, 1), (THREADS, 1)), first)
