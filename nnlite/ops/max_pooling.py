"""Every max-pool: along one, two or three axes, with the places of the maxima, and undone.

A window of any kind is a table with a row for each output, which lists its cells along one axis.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nnlite.core.apply import apply
from nnlite.core.numerics import module_of
from nnlite.core.op import Op
from nnlite.core.value_checks import check_range
from nnlite.ops import max_pool as plain
from nnlite.ops.arithmetic import where
from nnlite.ops.creation import arange, as_tensor
from nnlite.ops.exporting import export
from nnlite.ops.fusion import fused
from nnlite.ops.indexing import GATHER, held, take_along
from nnlite.ops.operands import (
    Dims,
    TensorLike,
    colocated,
    integers,
    read,
)
from nnlite.ops.per_axis import per_axis
from nnlite.ops.pooling import (
    OutputSize,
    adaptive_sizes,
    checked_batch,
    largest,
    pool_windows,
)
from nnlite.ops.sampling import rand
from nnlite.ops.windows import span

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor


def _maxima(x: Tensor, tables: Sequence[TensorLike]) -> tuple[Tensor, Tensor]:
    """The largest value of each window, and its flat index in the last axes, one for each table."""
    first = x.ndim - len(tables)
    places = _places_of_maxima(x.detach(), *(as_tensor(t, device=x.device) for t in tables))
    found = take_along(x.flatten(first), first, places.flatten(first))
    return found.reshape(places.shape), places


@fused("places_of_maxima")
def _places_of_maxima(x: Tensor, *tables: Tensor) -> Tensor:
    """A table has a row of cells for each window."""
    first = x.ndim - len(tables)
    values, extent = x, x.shape[first:]
    places = arange(math.prod(extent), device=x.device).reshape(extent).expand(x.shape)
    for dim in reversed(range(first, x.ndim)):  # In this order, the first of equal values wins.
        table = tables[dim - first]
        values, places = values.movedim(dim, -1), places.movedim(dim, -1)
        cells = table.flatten(-2).expand(*values.shape[:-1], -1)
        windows = take_along(values, x.ndim - 1, cells).unflatten(-1, table.shape[-2:])
        best = take_along(table.expand(windows.shape), x.ndim, windows.argmax(-1, keepdim=True))
        values, places = (
            take_along(t, x.ndim - 1, best.squeeze(-1)).movedim(-1, dim) for t in (values, places)
        )
    return places.contiguous()


def _sliding(
    op: str,
    axes: int,
    input: TensorLike,
    kernel: Dims,
    stride: Dims | None,
    padding: Dims | str,
    dilation: Dims,
    ceil_mode: bool,
    return_indices: bool,
) -> Any:
    x = checked_batch(op, input, axes)
    windows = pool_windows(op, axes, kernel, stride, padding, dilation)
    if not return_indices:
        return largest(op, x, windows, ceil_mode)
    tables = []
    for size, (k, s, p, d) in zip(x.shape[-axes:], windows, strict=True):
        _, _, _, ((before, after), _) = plain.pool_geometry(
            op, (size, size), k, s, p, (d, d), ceil_mode
        )
        starts = np.arange(-before, size + after - span(k, d) + 1, s)[:, None]
        # A cell in the padding is replaced by the window's nearest real one.
        taps = np.arange(k).clip(-(starts // d), (size - 1 - starts) // d)
        tables.append((starts + d * taps).clip(0, size - 1))
    return _maxima(x, tables)


@export
def max_pool1d(
    input: TensorLike,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims | str = 0,
    dilation: Dims = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """`max_pool2d` for (N, C, L) sequences."""
    window = kernel_size, stride, padding, dilation
    return _sliding("max_pool1d", 1, input, *window, ceil_mode, return_indices)


@export
def max_pool2d(
    input: TensorLike,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims | str = 0,
    dilation: Dims = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The largest value in each window. Of several equal ones, the first gets the gradient.

    With `return_indices` it also gives each one's flat index in its image, for `max_unpool2d`.
    """
    if not return_indices:
        return plain.max_pool2d(input, kernel_size, stride or None, padding, dilation, ceil_mode)
    return _sliding("max_pool2d", 2, input, kernel_size, stride, padding, dilation, ceil_mode, True)


@export
def max_pool3d(
    input: TensorLike,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims | str = 0,
    dilation: Dims = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """`max_pool2d` for (N, C, D, H, W) volumes."""
    window = kernel_size, stride, padding, dilation
    return _sliding("max_pool3d", 3, input, *window, ceil_mode, return_indices)


def _adaptive(
    op: str, axes: int, input: TensorLike, output_size: OutputSize, return_indices: bool
) -> Any:
    x = checked_batch(op, input, axes)
    pairs = adaptive_sizes(op, x, axes, output_size)
    if not return_indices and all(size % count == 0 for size, count in pairs):
        kernel = [size // count for size, count in pairs]
        return _sliding(op, axes, x, kernel, None, 0, 1, False, False)
    tables = []
    for size, count in pairs:
        i = np.arange(count)[:, None]
        starts, stops = i * size // count, -(-(i + 1) * size // count)
        tables.append(np.minimum(starts + np.arange((stops - starts).max()), stops - 1))
    found = _maxima(x, tables)
    return found if return_indices else found[0]


@export
def adaptive_max_pool1d(
    input: TensorLike, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """`adaptive_max_pool2d` for sequences."""
    return _adaptive("adaptive_max_pool1d", 1, input, output_size, return_indices)


@export
def adaptive_max_pool2d(
    input: TensorLike, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """Maxima over a grid of windows, chosen to give `output_size`. None keeps a size."""
    return _adaptive("adaptive_max_pool2d", 2, input, output_size, return_indices)


@export
def adaptive_max_pool3d(
    input: TensorLike, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """`adaptive_max_pool2d` for volumes."""
    return _adaptive("adaptive_max_pool3d", 3, input, output_size, return_indices)


def _fractional(
    op: str,
    axes: int,
    input: TensorLike,
    kernel_size: Dims,
    output_size: Dims | None,
    ratio: float | Sequence[float] | None,
    return_indices: bool,
    samples: TensorLike | None,
) -> Any:
    x, kernel = checked_batch(op, input, axes), per_axis(op, "kernel_size", kernel_size, axes)
    planes, extent = x.shape[:-axes], x.shape[-axes:]
    if output_size is None:
        if ratio is None:
            raise ValueError(f"{op}: got neither output_size nor output_ratio, expected one")
        output_size = (np.array(extent) * ratio).astype(int).tolist()
    counts = per_axis(op, "output_size", output_size, axes)
    if any(count + k - 1 > size for count, k, size in zip(counts, kernel, extent, strict=True)):
        raise ValueError(
            f"{op}: got shape {x.shape}, expected room for {counts} windows of {kernel}"
        )
    draws = rand(*planes, axes) if samples is None else read(op, samples).detach()
    shifts = draws.to(x).flatten()[: math.prod(planes) * axes].reshape(*planes, *[1] * axes, axes)
    tables = []
    for i, (count, k, size) in enumerate(zip(counts, kernel, extent, strict=True)):
        shift = shifts[..., 1 - i if axes == 2 else i]  # PyTorch's order, for given samples.
        step, numbers = (size - k) / max(count - 1, 1), arange(count, device=x.device)
        starts = ((numbers + shift) * step).long() - (shift * step).long()
        starts = where(numbers == count - 1, size - k, starts)
        tables.append(starts[..., None] + arange(k, device=x.device))
    found = _maxima(x, tables)
    return found if return_indices else found[0]


@export
def fractional_max_pool2d(
    input: TensorLike,
    kernel_size: Dims,
    output_size: Dims | None = None,
    output_ratio: float | Sequence[float] | None = None,
    return_indices: bool = False,
    _random_samples: TensorLike | None = None,
) -> Any:
    """Max-pooling with random strides, to a size or to a fraction of the size (Graham, 2014)."""
    options = kernel_size, output_size, output_ratio, return_indices, _random_samples
    return _fractional("fractional_max_pool2d", 2, input, *options)


@export
def fractional_max_pool3d(
    input: TensorLike,
    kernel_size: Dims,
    output_size: Dims | None = None,
    output_ratio: float | Sequence[float] | None = None,
    return_indices: bool = False,
    _random_samples: TensorLike | None = None,
) -> Any:
    """`fractional_max_pool2d` for volumes."""
    options = kernel_size, output_size, output_ratio, return_indices, _random_samples
    return _fractional("fractional_max_pool3d", 3, input, *options)


def _among_zeros(x: Any, places: Any, *, size: int) -> Any:
    xp = module_of(x)
    y = xp.zeros((len(x), size), x.dtype)
    y[xp.arange(len(x))[:, None], places] = x
    return y


# Where overlapping windows share a maximum, each copy gets the whole gradient, as in PyTorch.
MAX_UNPOOL = Op(
    "max_unpool", _among_zeros, lambda g, places: GATHER(g, places, dim=1), None, kind="copy"
)


def _unpool(
    op: str,
    axes: int,
    input: TensorLike,
    indices: TensorLike,
    kernel: Dims,
    stride: Dims | None,
    padding: Dims,
    output_size: Sequence[int] | None,
) -> Tensor:
    x = checked_batch(op, input, axes)
    places = integers(op, "indices", colocated(op, x, indices)[1])
    if places.shape != x.shape:
        raise ValueError(f"{op}: got indices of shape {places.shape}, expected {x.shape}")
    windows = pool_windows(op, axes, kernel, stride, padding, 1)
    extent = zip(x.shape[-axes:], windows, strict=True)
    fitting = [(n - 1) * s + k - 2 * p for n, (k, s, p, _) in extent]
    size = per_axis(op, "output_size", (output_size or fitting)[-axes:], axes)
    check_range(op, "index", places.array, 0, math.prod(size))
    rows, places = (t.flatten(-axes).flatten(0, -2) for t in (x, places))
    y: Tensor = apply(MAX_UNPOOL, rows, held(x, places), size=math.prod(size))
    return y.reshape(*x.shape[:-axes], *size)


@export
def max_unpool1d(
    input: TensorLike,
    indices: TensorLike,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """`max_unpool2d` for sequences."""
    return _unpool("max_unpool1d", 1, input, indices, kernel_size, stride, padding, output_size)


@export
def max_unpool2d(
    input: TensorLike,
    indices: TensorLike,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Images of zeros, with each value at the index where `max_pool2d` found it."""
    return _unpool("max_unpool2d", 2, input, indices, kernel_size, stride, padding, output_size)


@export
def max_unpool3d(
    input: TensorLike,
    indices: TensorLike,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """`max_unpool2d` for volumes."""
    return _unpool("max_unpool3d", 3, input, indices, kernel_size, stride, padding, output_size)
