"""Whether arrays share memory. Edits of those must be made in turn, so no launch may take them."""

import ctypes
import itertools

import numpy as np

from nnlite_kernels import Array


def overlap(arrays: list[Array]) -> bool:
    """Whether the memory that one array spans reaches into another's."""
    owners = set()
    for owner in arrays:
        base = owner.base
        while base is not None and type(base) is np.ndarray:
            owner, base = base, base.base
        if base is None or isinstance(base, ctypes.Array):  # Its own memory, or the pool's.
            owners.add(id(owner))
    if len(owners) == len(arrays):  # The usual case, which spares the cost of finding addresses.
        return False
    spans = sorted(np.lib.array_utils.byte_bounds(array) for array in arrays if array.size)
    return any(end > start for (_, end), (start, _) in itertools.pairwise(spans))
