"""Samplers: which samples an epoch holds, in what order, and how they fall into batches."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

import numpy as np

from nnlite.core.device import Array
from nnlite.core.random import Generator, next_stream
from nnlite.core.tensor import Tensor
from nnlite.data.datasets import as_indices
from nnlite.ops.operands import TensorLike

Index = TypeVar("Index", covariant=True)


class Sampler(Generic[Index]):
    """Subclass it and write `order`, or override `__iter__` as in PyTorch.

    A loader hands `order` a stream made from its seed and the epoch, so it can replay any epoch.
    """

    generator: Generator | None = None

    def order(self, stream: np.random.Generator) -> Iterable[Any]:
        """One epoch's indices, or batches of them. All chance must come from `stream`."""
        raise NotImplementedError(f"{type(self).__name__} has no order or __iter__ method")

    def __iter__(self) -> Iterator[Index]:
        return map(plain, self.order(next_stream(self.generator)))


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __len__(self) -> int:
        return len(self.data_source)

    def order(self, stream: np.random.Generator) -> Array:
        return np.arange(len(self))


class RandomSampler(Sampler[int]):
    """Every index once, shuffled; or `num_samples` of them, with or without replacement."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = num_samples
        if len(data_source) == 0:
            raise ValueError("RandomSampler: got an empty data set, expected samples to shuffle")
        require_count("RandomSampler", "num_samples", self.num_samples)

    @property
    def num_samples(self) -> int:
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __len__(self) -> int:
        return self.num_samples

    def order(self, stream: np.random.Generator) -> Array:
        size = len(self.data_source)
        if self.replacement:
            return stream.integers(size, size=len(self))
        rounds = [stream.permutation(size) for _ in range(0, len(self), size)]
        return np.concatenate(rounds)[: len(self)]


class SubsetRandomSampler(Sampler[int]):
    """The given indices, shuffled."""

    def __init__(
        self, indices: Sequence[int] | TensorLike, generator: Generator | None = None
    ) -> None:
        self.indices, self.generator = indices, generator

    def __len__(self) -> int:
        return len(self.indices)

    def order(self, stream: np.random.Generator) -> Array:
        return stream.permutation(as_indices("SubsetRandomSampler", self.indices))


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices, each drawn in proportion to its weight."""

    def __init__(
        self,
        weights: Sequence[float] | TensorLike,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        name = "WeightedRandomSampler"
        self.weights = np.array(weights.cpu() if isinstance(weights, Tensor) else weights, float)
        self.num_samples = require_count(name, "num_samples", num_samples)
        self.replacement, self.generator = replacement, generator
        if self.weights.ndim != 1:
            raise ValueError(f"{name}: got weights of shape {self.weights.shape}, expected a list")
        if (bad := self.weights[~np.isfinite(self.weights) | (self.weights < 0)]).size:
            raise ValueError(f"{name}: got the weight {bad[0]}, expected a finite one, at least 0")
        positive, needed = np.count_nonzero(self.weights), 1 if replacement else num_samples
        if positive < needed:
            raise ValueError(f"{name}: got {positive} weights above 0, expected at least {needed}")

    def __len__(self) -> int:
        return self.num_samples

    def order(self, stream: np.random.Generator) -> Array:
        weights = np.asarray(self.weights, float)
        return stream.choice(len(weights), len(self), self.replacement, weights / weights.sum())


class BatchSampler(Sampler[list[int]]):
    """Another sampler's indices, cut into batches."""

    def __init__(self, sampler: Any, batch_size: int, drop_last: bool) -> None:
        self.sampler, self.drop_last = sampler, drop_last
        self.batch_size = require_count("BatchSampler", "batch_size", batch_size)
        self.generator = sampler.generator if isinstance(sampler, Sampler) else None

    def __len__(self) -> int:
        return count_batches(len(self.sampler), self.batch_size, self.drop_last)

    def order(self, stream: np.random.Generator) -> Iterable[Any]:
        return cut(order_of(self.sampler, stream), self.batch_size, self.drop_last)


class BucketBatchSampler(Sampler[list[int]]):
    """Batches of sequences of similar length, each with at most `max_tokens` once it is padded.

    Pass it as a loader's `batch_sampler`. A sequence longer than that is a batch of its own.
    """

    def __init__(
        self,
        lengths: Sequence[int] | TensorLike,
        max_tokens: int,
        shuffle: bool = True,
        generator: Generator | None = None,
    ) -> None:
        self.lengths = as_indices("BucketBatchSampler", lengths)
        self.max_tokens = require_count("BucketBatchSampler", "max_tokens", max_tokens)
        self.shuffle, self.generator = shuffle, generator
        if (shortest := self.lengths.min(initial=0)) < 0:
            raise ValueError(f"BucketBatchSampler: got the length {shortest}, expected at least 0")
        # Longest first, so that a batch's first sequence sets its width. Chance only breaks ties,
        # which leaves the cuts, and so the number of batches, the same in every epoch.
        widths = np.sort(self.lengths)[::-1]
        self._cuts = [0]
        while (start := self._cuts[-1]) < len(widths):
            self._cuts.append(start + max(1, max_tokens // max(1, int(widths[start]))))

    def __len__(self) -> int:
        return len(self._cuts) - 1

    def order(self, stream: np.random.Generator) -> list[Array]:
        arrange = stream.permutation if self.shuffle else np.arange
        mixed = arrange(len(self.lengths))
        ranked = mixed[np.argsort(-self.lengths[mixed], kind="stable")]
        return [ranked[self._cuts[i] : self._cuts[i + 1]] for i in arrange(len(self))]


def order_of(sampler: Any, stream: np.random.Generator) -> Iterable[Any]:
    """One epoch of a sampler, or of any other iterable, which then keeps an order of its own."""
    ours = getattr(type(sampler), "__iter__", None) is Sampler.__iter__
    order: Iterable[Any] = sampler.order(stream) if ours else sampler
    return order


def cut(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[Any]:
    """Runs of `size` items: slices of an array, and lists of anything else."""
    if isinstance(items, np.ndarray):
        for i in range(count_batches(len(items), size, drop_last)):
            yield items[i * size : (i + 1) * size]
        return
    rest = iter(items)
    while (batch := list(itertools.islice(rest, size))) and not (drop_last and len(batch) < size):
        yield batch


def count_batches(samples: int, size: int, drop_last: bool) -> int:
    return samples // size if drop_last else -(-samples // size)


def plain(index: Any) -> Any:
    """NumPy's and nnlite's integers as Python's, which is what users' data sets expect."""
    return index.tolist() if isinstance(index, np.ndarray | np.generic | Tensor) else index


def require_count(op: str, name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{op}: got {name}={value!r}, expected an integer, at least {least}")
    return int(value)
