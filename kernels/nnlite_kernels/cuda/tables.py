"""Lists of arrays, as the tables that tables.cuh describes."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnlite_kernels.cuda import grids
from nnlite_kernels.cuda.layout import address

CHUNK = 4096
CAPACITY = 70
_NULLS = [0] * 5
_ENTRY = np.dtype([("arrays", np.uint64, 5), ("size", np.int64), ("first_block", np.int64)])


class Table(NamedTuple):
    fields: dict[str, Any]
    chunks: int
    #: How many entries the tables before this one hold.
    first: int

    @property
    def grid(self) -> grids.Grid:
        return grids.blocks(self.chunks)


def tables(entries: Sequence[Sequence[Any]]) -> Iterator[Table]:
    """Each entry lists float32, row-major arrays of one size above 0. Later ones may be None.

    A table holds only their addresses, so the caller must keep the arrays until it has launched.
    """
    for first in range(0, len(entries), CAPACITY):
        rows, chunks = [], 0
        for arrays in entries[first : first + CAPACITY]:
            addresses = [0 if x is None else address(x) for x in arrays] + _NULLS[len(arrays) :]
            rows.append((addresses, arrays[0].size, chunks))
            chunks += grids.ceil_div(arrays[0].size, CHUNK)
        filled = np.zeros(CAPACITY, _ENTRY)
        filled[: len(rows)] = rows
        yield Table({"entries": filled, "count": len(rows)}, chunks, first)
