"""Finding where values belong: among sorted ones, in bins, in a set or in a run."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nnlite.core import dtypes
from nnlite.core.apply import apply
from nnlite.core.numerics import module_of
from nnlite.core.op import Op
from nnlite.ops.creation import linspace
from nnlite.ops.exporting import export
from nnlite.ops.joining import cat
from nnlite.ops.operands import (
    Dims,
    Operand,
    TensorLike,
    axis,
    floating,
    integers,
    promoted,
    read,
    read_for,
    sizes,
)
from nnlite.ops.precision import widened

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


class Histogram(NamedTuple):
    hist: Tensor
    bin_edges: Tensor


#: Up to here it is quickest to compare every value with its whole row.
_FEW_PAIRS = 4096


def _search(rows: Any, values: Any, *, right: bool) -> Any:
    if rows.ndim == 1:
        return np.searchsorted(rows, values, "right" if right else "left").astype(np.int64)
    if rows.shape[-1] * values.size <= _FEW_PAIRS:
        before, each = rows[..., None, :], values[..., None]
        return (~(before > each if right else before >= each)).sum(-1, np.int64)
    # Bisection in all rows at once: each round settles one bit of the answers.
    found, size = module_of(values).zeros(values.shape, np.int64), rows.shape[-1]
    for bit in reversed(range(size.bit_length())):
        trial = np.minimum(found + (1 << bit), size)
        before = np.take_along_axis(rows, trial - 1, -1)
        found = np.where(before > values if right else before >= values, found, trial)
    return found


SEARCH = Op("searchsorted", _search, kind="copy")
ISIN = Op("isin", lambda x, choices: np.isin(x, choices), kind="copy")


def _places(op: str, sequence: TensorLike, input: Operand, right: bool, narrow: bool) -> Tensor:
    rows, values = read(op, sequence), read(op, input)
    if rows.ndim == 0 or (rows.ndim > 1 and rows.shape[:-1] != values.shape[:-1]):
        raise ValueError(
            f"{op}: got a sequence of shape {rows.shape}, "
            f"expected a vector, or a row for each row of {values.shape}"
        )
    found = apply(SEARCH, *promoted(op, sequence, input), right=right)
    return found.int() if narrow else found


@export
def searchsorted(
    sorted_sequence: TensorLike,
    input: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: TensorLike | None = None,
) -> Tensor:
    """Where each x would go in its sorted row: before its equals, or to the `right` of them."""
    if side not in (None, "right", "right" if right else "left"):
        raise ValueError(f"searchsorted: got side={side!r} and right={right}, expected one side")
    if sorter is not None:
        sorted_sequence = read("searchsorted", sorted_sequence).gather(-1, sorter)
    return _places("searchsorted", sorted_sequence, input, right or side == "right", out_int32)


@export
def bucketize(
    input: Operand, boundaries: TensorLike, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    """How many of the sorted boundaries lie below each x, or at or below it if `right`."""
    if read("bucketize", boundaries).ndim != 1:
        raise ValueError(
            f"bucketize: got boundaries of shape {boundaries.shape}, expected a vector"
        )
    return _places("bucketize", boundaries, input, right, out_int32)


def _span(op: str, x: Tensor, bins: int, limits: Sequence[float] | None) -> tuple[float, float]:
    """The limits of the bins: as given, or else those of the data."""
    low, high = map(float, limits or (x.aminmax() if x.numel() else (0, 1)))
    if bins < 1 or not -math.inf < low <= high < math.inf:
        raise ValueError(
            f"{op}: got {bins} bins from {low} to {high}, expected at least 1, in a finite range"
        )
    margin = (low == high) * (1 if op == "histc" else 0.5)
    return low - margin, high + margin


def _tally(places: Tensor, amounts: Tensor, bins: int) -> Tensor:
    """Summed in float64, since float32 stops counting at 2²⁴."""
    totals = amounts.new_zeros(bins, dtype=dtypes.float64)
    return totals.index_add(0, places.clamp(0, bins - 1), amounts.double())


@export
@widened
def histc(input: TensorLike, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """How many elements lie in each of equal bins from `min` to `max`, or over all the data."""
    x = read("histc", input).detach().flatten()
    limits = (min, max) if min != max or not x.numel() else None
    low, high = _span("histc", x, bins, limits)
    places = ((x - low) * bins / (high - low)).long()
    return _tally(places, (x >= low) & (x <= high), bins).to(x.dtype)


@export
def histogram(
    input: TensorLike,
    bins: int | TensorLike = 100,
    *,
    range: Sequence[float] | None = None,
    weight: TensorLike | None = None,
    density: bool = False,
) -> Histogram:
    """The count, weight or density in each bin, and the bins' edges. `bins` may be those edges."""
    x = floating("histogram", input).detach().flatten()
    if isinstance(bins, int | np.integer):
        ends = _span("histogram", x, int(bins), range)
        edges = linspace(*ends, int(bins) + 1, dtype=x.dtype, device=x.device)
    else:
        edges = read_for("histogram", bins, x.dtype).detach().clone()
    if edges.ndim != 1 or len(edges) < 2 or (weight is not None and weight.shape != input.shape):
        raise ValueError(
            f"histogram: got edges of shape {edges.shape}, expected a vector of at least 2, "
            f"and any weight of shape {input.shape}"
        )
    amounts = (x >= edges[0]) & (x <= edges[-1])
    if weight is not None:
        amounts = read("histogram", weight).detach().flatten().where(amounts, 0)
    counts = _tally(bucketize(x, edges, right=True) - 1, amounts, len(edges) - 1)
    return Histogram(
        (counts / counts.sum() / edges.diff() if density else counts).to(x.dtype), edges
    )


@export
def isin(
    elements: Operand, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    """Whether each element is among `test_elements`, or with `invert` is not."""
    found = apply(ISIN, *promoted("isin", elements, test_elements))
    return ~found if invert else found


@export
def argwhere(input: TensorLike) -> Tensor:
    """The positions of the non-zero elements, one a row."""
    found: Tensor = read("argwhere", input).nonzero()
    return found


@export
def unravel_index(indices: TensorLike, shape: Dims) -> tuple[Tensor, ...]:
    """Positions in row-major order as positions along each axis of `shape`."""
    flat, lengths = integers("unravel_index", "indices", indices), sizes("unravel_index", [shape])
    return tuple([flat // math.prod(lengths[i + 1 :]) % n for i, n in enumerate(lengths)])


@export
def unique_consecutive(
    input: TensorLike,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """One element or slice for each run of equal ones; on request, each one's run and counts."""
    x = read("unique_consecutive", input).detach()
    along = 0 if dim is None else axis("unique_consecutive", dim, x.ndim)
    items = x.flatten() if dim is None or x.ndim == 0 else x.movedim(along, 0)
    changes = (items[1:] != items[:-1])[..., None].flatten(1).any(1)
    is_start = cat([changes.new_ones(min(len(items), 1)), changes])
    (starts,) = is_start.nonzero(as_tuple=True)
    results = [items[starts].movedim(0, along)]
    if return_inverse:
        results.append((is_start.cumsum(0) - 1).view(x.shape if dim is None else len(items)))
    if return_counts:
        results.append(starts.diff(append=starts.new_full((1,), len(items))))
    return tuple(results) if len(results) > 1 else results[0]
