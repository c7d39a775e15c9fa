"""Data sets: anything with a length that gives a sample for an index."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from nnlite.core.device import Array
from nnlite.core.random import Generator, next_stream
from nnlite.core.tensor import Tensor
from nnlite.ops.operands import TensorLike, read

Sample = TypeVar("Sample", covariant=True)


class Dataset(Generic[Sample]):
    """Subclass it, and write `__len__` and `__getitem__`."""

    def __getitem__(self, index: Any) -> Sample:
        raise NotImplementedError(f"{type(self).__name__} has no __getitem__ method")

    def __add__(self, other: Dataset[Sample]) -> ConcatDataset[Sample]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[Sample]):
    """A stream of samples, in an order of its own. Subclass it, and write `__iter__`."""

    def __iter__(self) -> Iterator[Sample]:
        raise NotImplementedError(f"{type(self).__name__} has no __iter__ method")

    def __add__(self, other: Dataset[Sample]) -> ChainDataset[Sample]:  # type: ignore[override]
        return ChainDataset([self, other])


class ChainDataset(IterableDataset[Sample]):
    """Several streams, one after the other."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = datasets

    def __len__(self) -> int:
        return sum(map(len, self.datasets))

    def __iter__(self) -> Iterator[Sample]:
        return itertools.chain.from_iterable(self.datasets)


class StackDataset(Dataset[Any]):
    """Sample i is a tuple of each data set's sample i, or a dict if they are given by name."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if bool(args) == bool(kwargs):
            raise ValueError("StackDataset: expected data sets, either all by name or none")
        self.datasets = args or kwargs
        if len(sizes := {len(dataset) for dataset in args or kwargs.values()}) > 1:
            raise ValueError(f"StackDataset: got the lengths {sorted(sizes)}, expected one")
        self._length = sizes.pop()

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        if isinstance(self.datasets, dict):
            return {name: dataset[index] for name, dataset in self.datasets.items()}
        return tuple(dataset[index] for dataset in self.datasets)


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Sample i is row i of each tensor. Arrays are shared, so a memory-mapped one stays on disk."""

    def __init__(self, *tensors: TensorLike) -> None:
        self.tensors = tuple(read("TensorDataset", x) for x in tensors)
        shapes = [x.shape for x in self.tensors]
        if len({shape[:1] for shape in shapes}) != 1 or () in shapes:
            raise ValueError(f"TensorDataset: got shapes {shapes}, expected equal numbers of rows")

    def __len__(self) -> int:
        return len(self.tensors[0])

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(x[index] for x in self.tensors)


class Subset(Dataset[Sample]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[Sample], indices: Sequence[int] | TensorLike) -> None:
        self.dataset, self.indices = dataset, indices

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: Any) -> Sample:
        if isinstance(index, list):
            return self.dataset[[self.indices[i] for i in index]]
        found = self.indices[index]
        return self.dataset[found.tolist() if isinstance(found, Tensor) else found]

    def __getitems__(self, indices: list[int]) -> Any:
        if type(self).__getitem__ is not Subset.__getitem__:  # A subclass may change the samples.
            return [self[i] for i in indices]
        found = (self.indices[i] for i in indices)
        return fetch_samples(
            self.dataset, [i.item() if isinstance(i, Tensor) else i for i in found]
        )


class ConcatDataset(Dataset[Sample]):
    """Several data sets, one after the other."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not self.datasets:
            raise ValueError("ConcatDataset: got no data sets, expected at least one")
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]

    def __getitem__(self, index: int) -> Sample:
        if not -len(self) <= index < len(self):
            raise IndexError(f"ConcatDataset: got index {index}, expected 0 to {len(self) - 1}")
        index %= len(self)
        part = bisect.bisect_right(self.cumulative_sizes, index)
        sample: Sample = self.datasets[part][index - (part and self.cumulative_sizes[part - 1])]
        return sample


def random_split(
    dataset: Any, lengths: Sequence[float], generator: Generator | None = None
) -> list[Subset[Any]]:
    """Deal the samples into subsets. `lengths` holds their sizes, or fractions that sum to 1."""
    total = len(dataset)
    sizes = list(lengths)
    if math.isclose(sum(sizes), 1):
        sizes = [math.floor(total * fraction) for fraction in lengths]
        for i in range(total - int(sum(sizes))):
            sizes[i % len(sizes)] += 1
    if sum(sizes) != total or any(size < 0 or size != int(size) for size in sizes):
        raise ValueError(
            f"random_split: got lengths {list(lengths)}, expected fractions that sum to 1 "
            f"or sizes that sum to {total}"
        )
    order = next_stream(generator).permutation(total)
    parts = np.split(order, np.cumsum(sizes, dtype=np.int64)[:-1])
    return [Subset(dataset, part.tolist()) for part in parts]


def fetch_samples(dataset: Any, indices: list[Any]) -> Any:
    """A batch's samples: from one call of `__getitems__`, if the data set's class has that."""
    if getattr(type(dataset), "__getitems__", None):
        return dataset.__getitems__(indices)
    return [dataset[i] for i in indices]


def backing_tensors(dataset: Any) -> tuple[Sequence[Tensor], Array | None] | None:
    """The tensors behind a data set, and which of their rows it holds, if not all in order.

    None unless its samples are known to be just those rows: a subclass may have changed them.
    """
    if getattr(type(dataset), "__getitems__", None) not in (None, Subset.__getitems__):
        return None
    fetch = getattr(type(dataset), "__getitem__", None)
    if fetch is TensorDataset.__getitem__:
        return dataset.tensors, None
    if fetch is Subset.__getitem__ and (found := backing_tensors(dataset.dataset)):
        tensors, rows = found
        indices = as_indices("Subset", dataset.indices)
        return tensors, indices if rows is None else rows[indices]
    return None


def as_indices(op: str, indices: Any) -> Array:
    """Indices from a list, an array or a tensor, as an int64 vector on the host."""
    array = np.asarray(indices.cpu() if isinstance(indices, Tensor) else indices)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise TypeError(
            f"{op}: got {array.dtype} of shape {array.shape}, expected a list of integers"
        )
    return array.astype(np.int64, copy=False)
