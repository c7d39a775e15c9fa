"""Batches of sequences of different lengths: padded to one length, or packed with no padding.

A recurrent layer also takes a padded batch as it is, with `lengths=`.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from nnlite.core.device import Array, move
from nnlite.core.tensor import Tensor
from nnlite.core.tensor_base import wrap
from nnlite.ops.creation import as_tensor, from_numpy
from nnlite.ops.indexing import embed
from nnlite.ops.joining import stack
from nnlite.ops.operands import TensorLike, read
from nnlite.ops.recurrent import Lengths, checked_lengths

__all__ = [
    "PackedSequence",
    "invert_permutation",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]


class PackedSequence(NamedTuple):
    """Step 0 of every sequence, then step 1 of those that have one, and so on, longest first."""

    data: Tensor
    #: How many sequences reach each step. It stays on the CPU.
    batch_sizes: Tensor
    #: The sequences' places in the batch, longest first, or None if they came in that order.
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None

    def to(self, *targets: Any, **options: Any) -> PackedSequence:
        """The same sequences with another device or dtype."""
        data = self.data.to(*targets, **options)
        orders = (None if order is None else order.to(data.device) for order in self[2:])
        return PackedSequence(data, self.batch_sizes, *orders)


def pad_sequence(
    sequences: Iterable[TensorLike],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Sequences of shape (length, ...) as one tensor of shape (longest, N, ...)."""
    op = "pad_sequence"
    items = [read(op, x) for x in sequences]
    if padding_side not in ("left", "right"):
        raise ValueError(f"{op}: got padding_side={padding_side!r}, expected 'left' or 'right'")
    if len({x.shape[1:] for x in items}) != 1 or any(x.ndim == 0 for x in items):
        shapes = list(dict.fromkeys(x.shape for x in items))
        raise ValueError(f"{op}: got shapes {shapes}, expected some that differ only in axis 0")
    shape = (max(map(len, items)), *items[0].shape[1:])
    padded = []
    for x in items:
        start = shape[0] - len(x) if padding_side == "left" else 0
        padded.append(embed(x, (slice(start, start + len(x)),), shape, padding_value))
    return stack(padded, 0 if batch_first else 1)


def pack_padded_sequence(
    input: TensorLike, lengths: Lengths, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """The real steps of a (T, N, ...) batch. With `enforce_sorted`, the longest must come first."""
    op = "pack_padded_sequence"
    x = read(op, input)
    if x.ndim < 2 or 0 in x.shape[:2]:
        raise ValueError(f"{op}: got shape {x.shape}, expected (T, N, ...) with T and N above 0")
    x = x.transpose(0, 1) if batch_first else x
    counts = checked_lengths(op, lengths, len(x), x.shape[1], least=1).cpu().numpy()
    if enforce_sorted and (np.diff(counts) > 0).any():
        raise ValueError(
            f"{op}: got lengths {counts.tolist()}, expected the longest first. "
            "For any order, pass enforce_sorted=False"
        )
    batch_sizes = from_numpy((np.arange(counts.max())[:, None] < counts).sum(1))
    order = np.argsort(-counts, kind="stable")
    orders = [] if enforce_sorted else [order, np.argsort(order)]
    return repack(
        x, PackedSequence(x, batch_sizes, *(as_tensor(o, device=x.device) for o in orders))
    )


def pack_sequence(sequences: Iterable[TensorLike], enforce_sorted: bool = True) -> PackedSequence:
    """`pack_padded_sequence` for a list of sequences."""
    items = list(sequences)
    return pack_padded_sequence(pad_sequence(items), list(map(len, items)), False, enforce_sorted)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The (T, N, ...) batch, in its original order, and the lengths."""
    op = "pad_packed_sequence"
    if not isinstance(sequence, PackedSequence):
        raise TypeError(f"{op}: got {type(sequence).__name__}, expected a PackedSequence")
    longest = len(sequence.batch_sizes)
    if total_length is not None and total_length < longest:
        raise ValueError(f"{op}: got total_length={total_length}, expected at least {longest}")
    x, lengths = unpack(op, sequence, total_length or longest, padding_value)
    return x.transpose(0, 1) if batch_first else x, lengths.cpu()


def unpad_sequence(
    padded_sequences: Tensor, lengths: Lengths, batch_first: bool = False
) -> list[Tensor]:
    """The inverse of `pad_sequence`: each sequence, cut to its length."""
    x = padded_sequences if batch_first else padded_sequences.transpose(0, 1)
    counts = checked_lengths("unpad_sequence", lengths, x.shape[1], len(x)).tolist()
    return [sequence[:count].clone() for sequence, count in zip(x, counts, strict=True)]


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """The inverse of `pack_sequence`."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    """The indices that undo these."""
    return None if permutation is None else permutation.argsort()


def unpack(op: str, packed: PackedSequence, steps: int, fill: float = 0) -> tuple[Tensor, Tensor]:
    """The batch padded to `steps`, and the lengths, on the data's device."""
    data, real = packed.data, _real(packed)
    if data.shape[:1] != (real.sum(),):
        raise ValueError(f"{op}: got packed data of shape {data.shape}, expected {real.sum()} rows")
    lengths = move(real.sum(0), data.device)
    if packed.unsorted_indices is not None:
        lengths = lengths[packed.unsorted_indices._exported()]
    padded = data.new_full((steps, len(lengths), *data.shape[1:]), fill)
    padded[_places(packed)] = data
    return padded, wrap(lengths)


def repack(x: Tensor, like: PackedSequence) -> PackedSequence:
    """The real steps of a padded batch that has the same lengths as `like`."""
    return like._replace(data=x[_places(like)])


def _real(packed: PackedSequence) -> Array:
    """(T, N), longest first: whether each step of each sequence is real."""
    sizes = packed.batch_sizes.numpy()
    real: Array = np.arange(sizes[0]) < sizes[:, None]
    return real


def _places(packed: PackedSequence) -> tuple[Array, Array]:
    """The step and the sequence that each row of the data belongs to."""
    steps, ranks = (move(index, packed.data.device) for index in _real(packed).nonzero())
    return steps, ranks if packed.sorted_indices is None else packed.sorted_indices._exported()[
        ranks
    ]
