"""Samplers: which samples an epoch holds, in what order, and how they fall into batches."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

import numpy as np

from nnlite.core.device import Array
from nnlite.core.random import Generator, next_stream, seeded_globals, subseed
from nnlite.core.tensor import Tensor
from nnlite.data.datasets import as_indices
from nnlite.ops.operands import TensorLike

Index = TypeVar("Index", covariant=True)

#: An epoch that repeats samples may be endless, so its indices are drawn this many at a time.
_BLOCK = 2**16


class Sampler(Generic[Index]):
    """Subclass it and write `order`, or override `__iter__` as in PyTorch.

    A loader hands `order` a stream made from its seed and the epoch, so it can replay any epoch.
    """

    generator: Generator | None = None

    def __init__(self, data_source: Sized | None = None) -> None:
        """PyTorch's samplers have long passed their data set up, to no effect."""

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

    def order(self, stream: np.random.Generator) -> Iterable[int]:
        size = len(self.data_source)
        if self.replacement:
            return _in_blocks(lambda: stream.integers(size, size=min(len(self), _BLOCK)), len(self))
        return _in_blocks(lambda: stream.permutation(size), len(self))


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

    def order(self, stream: np.random.Generator) -> Iterable[int]:
        weights = np.asarray(self.weights, float)
        chances, count = weights / weights.sum(), min(len(self), max(_BLOCK, len(weights)))
        return _in_blocks(
            lambda: stream.choice(len(weights), count, self.replacement, chances), len(self)
        )


class DistributedSampler(Sampler[int]):
    """One rank's share of the indices. Call `set_epoch` before each pass, for a new order.

    All ranks get equally many: a few samples repeat, or with `drop_last` a few are left out.
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        name = "DistributedSampler"
        self.num_replicas = require_count(name, "num_replicas", num_replicas)
        self.rank = require_count(name, "rank", rank, least=0)
        if self.rank >= self.num_replicas:
            raise ValueError(f"{name}: got rank={rank}, expected 0 to {self.num_replicas - 1}")
        self.dataset, self.shuffle, self.seed, self.drop_last = dataset, shuffle, seed, drop_last
        self.num_samples = count_batches(len(dataset), self.num_replicas, drop_last)
        self.total_size, self.epoch = self.num_samples * self.num_replicas, 0

    def __len__(self) -> int:
        return self.num_samples

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def order(self, stream: np.random.Generator) -> Array:
        shared = np.random.default_rng(subseed(int(self.seed), int(self.epoch)))
        whole = (shared.permutation if self.shuffle else np.arange)(len(self.dataset))
        return np.resize(whole, self.total_size)[self.rank :: self.num_replicas]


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


def _in_blocks(draw: Callable[[], Array], count: int) -> Iterable[int]:
    """`count` indices, from as many calls of `draw` as that takes, each made only when needed."""
    if len(first := draw()) >= count:
        return first[:count]
    later = itertools.chain.from_iterable(draw().tolist() for _ in itertools.count())
    return itertools.islice(itertools.chain(first.tolist(), later), count)


def _has_order(sampler: Any) -> bool:
    return getattr(type(sampler), "__iter__", None) is Sampler.__iter__


def draws_for_itself(sampler: Any) -> bool:
    """Whether a sampler may take its order from the global generators, as PyTorch's users do."""
    if not _has_order(sampler):
        return not isinstance(sampler, list | tuple | range | np.ndarray)
    return isinstance(sampler, BatchSampler) and draws_for_itself(sampler.sampler)


def isolated(order: Iterable[Any], seed: int) -> Iterator[Any]:
    """`order`, with the same draws however far ahead of the training it is read.

    The first item is never read early, so the global generators themselves can serve it.
    """
    rest = iter(order)
    item = list(itertools.islice(rest, 1))
    while item:
        yield copy.copy(item[0])  # Some samplers fill one list again and again.
        with seeded_globals(seed := seed + 1):
            item = list(itertools.islice(rest, 1))


def order_of(sampler: Any, stream: np.random.Generator) -> Iterable[Any]:
    """One epoch of a sampler, or of any other iterable, which then keeps an order of its own."""
    order: Iterable[Any] = sampler.order(stream) if _has_order(sampler) else sampler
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
