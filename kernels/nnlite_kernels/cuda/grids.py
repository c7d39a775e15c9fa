"""The shapes that kernels are launched in. They depend on the data's shape and never on the card,
so sums are added in the same order on every GPU.
"""

from typing import TypeAlias

#: The blocks of a launch, and the threads of each block, along x and y.
Grid: TypeAlias = tuple[tuple[int, int], tuple[int, int]]

WARP = 32
#: The most threads in a block. common.cuh has the same number.
THREADS = 256
#: Several times what the largest cards hold at once. Threads stride over any further work.
MAX_BLOCKS = 4096

#: A block that has a warp in each row.
WARPS = WARP, THREADS // WARP


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def blocks(count: int) -> Grid:
    """Exactly this many full blocks."""
    return (count, 1), (THREADS, 1)


def line(count: int) -> Grid:
    """A thread for each item."""
    return blocks(min(ceil_div(count, THREADS), MAX_BLOCKS))


def tiles(rows: int, columns: int) -> Grid:
    """A thread for each cell of a matrix. Neighbours along x touch neighbouring memory."""
    across = ceil_div(columns, max(2 * WARP, THREADS // rows))
    width = ceil_div(columns, across)
    height, across = min(THREADS // width, rows), min(across, MAX_BLOCKS)
    return (across, min(ceil_div(rows, height), MAX_BLOCKS // across)), (width, height)


def by_row(rows: int, columns: int) -> Grid:
    """For `over_row`: a warp for each row, or a whole block if the rows are long."""
    width = WARP if columns <= 1024 else THREADS
    height = THREADS // width
    return (1, min(ceil_div(rows, height), MAX_BLOCKS)), (width, height)


def by_column(rows: int, columns: int, split: bool = True) -> Grid:
    """For `over_column`. Tall columns are `split` among blocks, which each find a partial sum."""
    width = min(1 << (columns - 1).bit_length(), WARP)
    height, across = THREADS // width, ceil_div(columns, width)
    parts = min(ceil_div(rows, 32 * height), ceil_div(MAX_BLOCKS // 8 + 1, across)) if split else 1
    return (across, parts), (width, height)


def parts(grid: Grid) -> int:
    """Into how many parts `by_column` has split each column."""
    return grid[0][1]
