"""Collation: a list of samples becomes one batch, nested as each sample is."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnlite.core import dtypes
from nnlite.core.device import is_array
from nnlite.core.nested import map_nested, rebuilt
from nnlite.core.tensor import Tensor
from nnlite.ops.creation import as_tensor, tensor
from nnlite.ops.joining import cat, stack
from nnlite.ops.operands import NUMBERS, read


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack the samples' tensors, arrays and numbers, field by field. Strings stay strings."""
    first = batch[0]
    if isinstance(first, Tensor) or is_array(first):
        return _stacked(batch)
    if isinstance(first, NUMBERS):  # Python floats give float64, as in PyTorch.
        return read("default_collate", np.array(batch))
    if isinstance(first, str | bytes):
        return batch
    return _by_field(batch, lambda key, values: default_collate(values))


def _stacked(batch: Sequence[Any]) -> Tensor:
    # The usual case is one copy. Anything unusual, or wrong, is left to `stack` and its checks.
    with contextlib.suppress(AttributeError, ValueError):
        is_tensors = isinstance(batch[0], Tensor)
        arrays = [x.array for x in batch if not x.requires_grad] if is_tensors else batch
        if len(arrays) == len(batch) and set(map(type, arrays)) == {np.ndarray}:
            dtype = arrays[0].dtype
            if [x.dtype for x in arrays].count(dtype) == len(batch):
                return read("default_collate", np.array(arrays, dtype))
    if len(shapes := dict.fromkeys(np.shape(x) for x in batch)) > 1:
        raise ValueError(
            f"default_collate: got samples of shapes {list(shapes)[:3]}, expected one shape. "
            "To pad them, use collate_fn=PadCollate()"
        )
    return stack([read("default_collate", x) for x in batch])


def default_convert(data: Any) -> Any:
    """One sample with its arrays as tensors, which is what `batch_size=None` gives."""
    return map_tensors(as_tensor, data)


class Padded(NamedTuple):
    """Padded sequences, one a row, and how long each was."""

    values: Tensor
    lengths: Tensor


class PadCollate:
    """A `collate_fn` that pads each field's sequences at the end, to the longest in the batch.

    A sequence is a tensor, an array or a list of numbers; one with several axes is padded on all.
    `padding_value` is one number, or one for each field, nested as a sample is: `(0, -100)`.
    With `lengths=True`, each padded field comes as a pair: `(values, lengths)`.
    """

    def __init__(self, padding_value: Any = 0, *, lengths: bool = False) -> None:
        self.padding_value, self.lengths = padding_value, lengths

    def __call__(self, batch: Sequence[Any]) -> Any:
        return self._collate(batch, self.padding_value)

    def _collate(self, batch: Sequence[Any], fill: Any) -> Any:
        if all(map(_is_sequence, batch)):
            rows = [as_tensor(x) for x in batch]
            values = _pad(rows, fill)
            return Padded(values, tensor([len(x) for x in rows])) if self.lengths else values
        if isinstance(batch[0], str | bytes) or not isinstance(batch[0], Mapping | Sequence):
            return default_collate(batch)

        def field(key: Any, values: Sequence[Any]) -> Any:
            try:
                own = fill if isinstance(fill, NUMBERS) else fill[key]
            except LookupError:
                raise ValueError(
                    f"PadCollate: got padding_value={fill!r}, expected one for field {key!r} too"
                ) from None
            return self._collate(values, own)

        return _by_field(batch, field)


def _is_sequence(value: Any) -> bool:
    if isinstance(value, list):
        return all(isinstance(item, NUMBERS) for item in value)
    return (isinstance(value, Tensor) or is_array(value)) and value.ndim > 0


def _pad(rows: list[Tensor], fill: Any) -> Tensor:
    if len({x.ndim for x in rows}) > 1:
        shapes = list(dict.fromkeys(x.shape for x in rows))[:3]
        raise ValueError(f"PadCollate: got shapes {shapes}, expected equal numbers of axes")
    shape = np.max([x.shape for x in rows], axis=0).tolist()
    # An empty list has no dtype of its own, and must not turn a batch of tokens into floats.
    dtype = dtypes.promote([x.dtype for x in rows if x.numel()] or [rows[0].dtype])
    if any(x.requires_grad for x in rows):
        return stack([_grown(x.to(dtype), shape, fill) for x in rows])
    padded = rows[0].new_full((len(rows), *shape), fill, dtype=dtype)
    for target, x in zip(padded.array, rows, strict=True):
        target[tuple(map(slice, x.shape))] = x.array
    return padded


def _grown(x: Tensor, shape: list[int], fill: float) -> Tensor:
    """`x` padded to `shape` on the tape, so that gradients flow back to it."""
    for dim, size in enumerate(shape):
        gap = (*x.shape[:dim], size - x.shape[dim], *x.shape[dim + 1 :])
        x = cat([x, x.new_full(gap, fill)], dim)
    return x


def _by_field(batch: Sequence[Any], collate: Callable[[Any, Sequence[Any]], Any]) -> Any:
    """Collate each field of dicts, tuples or lists. Tuples give a list, as in PyTorch."""
    first = batch[0]
    if isinstance(first, Mapping):
        if odd := [list(sample) for sample in batch if sample.keys() != first.keys()]:
            raise ValueError(f"collate: got the keys {odd[0]}, expected {list(first)}")
        return rebuilt(first, [collate(key, [sample[key] for sample in batch]) for key in first])
    if not isinstance(first, Sequence):
        raise TypeError(
            f"collate: got {type(first).__name__}, expected tensors, arrays, numbers or strings, "
            "in dicts, tuples or lists"
        )
    if len(sizes := set(map(len, batch))) > 1:
        raise ValueError(
            f"collate: got samples of {min(sizes)} and of {max(sizes)} items, expected one size. "
            "To pad lists of numbers, use collate_fn=PadCollate()"
        )
    fields = [collate(i, values) for i, values in enumerate(zip(*batch, strict=True))]
    return first._make(fields) if hasattr(first, "_make") else fields


def map_tensors(change: Callable[[Any], Any], batch: Any) -> Any:
    """The batch, with `change` applied to each tensor and numeric array in it."""

    def visit(x: Any) -> Any:
        is_numeric = isinstance(x, Tensor) or (is_array(x) and x.dtype.kind in "biuf")
        return change(x) if is_numeric else x

    return map_nested(visit, batch)
