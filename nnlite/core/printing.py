"""Tensors as text, in columns as PyTorch lays them out."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from nnlite.core import dtypes
from nnlite.core.device import Array

_OPENING = "tensor("


@dataclasses.dataclass
class _Options:
    precision: int = 4
    threshold: float = 1000
    edgeitems: int = 3
    linewidth: int = 80
    sci_mode: bool | None = None
    #: What stands before the name of a dtype. `nnlite run` makes it "torch.".
    namespace: str = ""


options = _Options()
_PROFILES: dict[str, dict[str, float]] = {
    "default": {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80},
    "short": {"precision": 2, "threshold": 1000, "edgeitems": 2, "linewidth": 80},
    "full": {"precision": 4, "threshold": math.inf, "edgeitems": 3, "linewidth": 80},
}


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Choose how tensors print. Of one with over `threshold` elements, only the edges show."""
    if profile is not None and profile not in _PROFILES:
        raise ValueError(
            f"set_printoptions: got profile {profile!r}, expected one of {[*_PROFILES]}"
        )
    given = {
        "precision": precision,
        "threshold": threshold,
        "edgeitems": edgeitems,
        "linewidth": linewidth,
    }
    vars(options).update(_PROFILES[profile] if profile else {}, sci_mode=sci_mode)
    vars(options).update({name: value for name, value in given.items() if value is not None})


def describe(values: Array, first: Sequence[str], last: Sequence[str]) -> str:
    """The values, and then notes: those given first, any on shape and dtype, and the rest."""
    notes, plain = [*first], [dtypes.get_default_dtype()]
    if values.size:
        text, plain = _Grid(values).text, [*plain, dtypes.int64, dtypes.bool_]
    else:
        text, notes = "[]", notes + [f"size={values.shape}"] * (values.ndim != 1)
    notes += [f"dtype={options.namespace}{values.dtype}"] * (values.dtype not in plain)
    text = _OPENING + text
    used = len(text) - text.rfind("\n") + 1
    for note in [*notes, *last]:
        if used + len(note) + 2 > options.linewidth:
            text, used = f"{text},\n{' ' * len(_OPENING)}{note}", len(_OPENING) + len(note)
        else:
            text, used = f"{text}, {note}", used + len(note) + 2
    return text + ")"


class _Grid:
    """The elements that show, all in one notation and of one width."""

    def __init__(self, values: Array) -> None:
        edge, is_large = options.edgeitems, values.size > options.threshold
        #: For each axis, whether its middle is left out.
        self.gaps = [is_large and size > 2 * edge for size in values.shape]
        for axis in np.flatnonzero(self.gaps):
            values = values.take(range(-edge, edge), axis)
            values = np.roll(values, edge, axis)
        self.notation, measured = "", values.ravel()
        if values.dtype.kind in "fV":
            measured = measured[np.isfinite(measured) & (measured != 0)]
            self.notation = _notation(abs(measured).astype(np.float64))
        self.width = max((len(format(x, self.notation)) for x in measured.tolist()), default=1)
        self.text = self._block(values, 0)

    def _block(self, values: Array, axis: int) -> str:
        if values.ndim == 0:
            return format(values.item(), self.notation).rjust(self.width)
        parts = [self._block(values[i, ...], axis + 1) for i in range(len(values))]
        if self.gaps[axis]:
            parts.insert(options.edgeitems, " ..." if values.ndim == 1 and parts else "...")
        indent = len(_OPENING) + axis
        if values.ndim == 1:
            count = max(1, (options.linewidth - indent) // (self.width + 2))
            parts = [", ".join(parts[i : i + count]) for i in range(0, len(parts), count)]
        between = "," + "\n" * max(1, values.ndim - 1) + " " * (indent + 1)
        return f"[{between.join(parts)}]"


def _notation(sizes: Array) -> str:
    """The format for floats whose finite, nonzero magnitudes these are."""
    if not sizes.size:
        return "#.0f"
    low, high = float(sizes.min()), float(sizes.max())
    is_spread = high / low > 1000 or high > 1e8 or low < 1e-4
    if is_spread if options.sci_mode is None else options.sci_mode:
        return f".{options.precision}e"
    return "#.0f" if (sizes == np.ceil(sizes)).all() else f".{options.precision}f"
