"""Reading a window's options, for any number of axes."""

from collections.abc import Iterable
from typing import Any

import numpy as np


def per_axis(op: str, what: str, value: Any, axes: int, least: int = 1) -> tuple[int, ...]:
    """An option that is given once, or for each axis."""
    items = tuple(value) if isinstance(value, Iterable) else (value,)
    in_range = all(isinstance(n, int | np.integer) and n >= least for n in items)
    if len(items) not in (1, axes) or not in_range:
        count = ("one integer", "one or two integers", "one or three integers")[axes - 1]
        raise ValueError(f"{op}: got {what}={value!r}, expected {count} >= {least}")
    return tuple(map(int, items)) * (axes // len(items))
