"""The loader: a data set as batches, whose order and random draws follow a seed and the epoch."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Generic

import numpy as np

from nnlite.core.device import Array, Device, DeviceLike
from nnlite.core.random import Generator, default_generator, next_key, subseed
from nnlite.core.tensor import Tensor
from nnlite.data import fetching, samplers, workers
from nnlite.data.collate import default_collate, default_convert, map_tensors
from nnlite.data.datasets import IterableDataset, Sample, backing_tensors
from nnlite.data.samplers import (
    BatchSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    require_count,
)
from nnlite.ops.creation import as_tensor

#: Arrays of up to this many bytes in all stay on the loader's device. Larger ones go by the batch.
_RESIDENT_BYTES = 512 * 2**20


class DataLoader(Generic[Sample]):
    """Iterate over it for one epoch of batches. Each pass has a new order, if it shuffles.

    A pass's order, and what the data set draws at random, follow `seed`, or else `generator` or
    `nnlite.manual_seed`. They are the same for any `num_workers`. With `device`, batches arrive
    there. `pin_memory` and `in_order` are hints that change nothing.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        seed: int | None = None,
        device: DeviceLike | None = None,
    ) -> None:
        self._streams = isinstance(dataset, IterableDataset)
        if not self._streams and not hasattr(dataset, "__getitem__"):
            raise TypeError(
                f"DataLoader: got {type(dataset).__name__}, expected a data set with "
                "__getitem__ and __len__, or an IterableDataset"
            )
        _refuse_clashes(
            {
                "an IterableDataset": self._streams,
                "shuffle": bool(shuffle),
                "sampler": sampler is not None,
                "batch_sampler": batch_sampler is not None,
            },
            {"batch_sampler": batch_sampler is not None, "batch_size": batch_size != 1},
            {"batch_sampler": batch_sampler is not None, "drop_last": drop_last},
            {"batch_size=None": batch_size is None, "drop_last": drop_last},
        )
        if batch_size is not None:
            batch_size = require_count("DataLoader", "batch_size", batch_size)
        if timeout < 0:
            raise ValueError(f"DataLoader: got timeout={timeout}, expected at least 0")
        self.dataset, self.drop_last, self.pin_memory = dataset, drop_last, pin_memory
        self.num_workers = require_count("DataLoader", "num_workers", num_workers, least=0)
        self.prefetch_factor = require_count("DataLoader", "prefetch_factor", prefetch_factor or 2)
        self.timeout, self.worker_init_fn = timeout, worker_init_fn
        self.multiprocessing_context = multiprocessing_context
        self.persistent_workers = persistent_workers
        self._idle_workers: dict[int, workers.Worker] = {}
        self.batch_size = batch_size if batch_sampler is None else None
        if sampler is None:
            sampler = RandomSampler(dataset) if shuffle else SequentialSampler(dataset)
        if batch_sampler is None and batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.sampler, self.batch_sampler = sampler, batch_sampler
        self._order: Any = sampler if batch_sampler is None else batch_sampler
        self.collate_fn = collate_fn or (
            default_convert if batch_sampler is None else default_collate
        )
        self.device = None if device is None else Device(device)
        self._resident: tuple[list[Any], list[Array], list[Tensor]] = ([], [], [])

        #: The epoch that the next plain iteration gives.
        self.epoch = 0
        own = self._order.generator if isinstance(self._order, Sampler) else None
        self.generator = own if isinstance(own, Generator) else generator
        self._seed = None if seed is None else require_count("DataLoader", "seed", seed, least=0)
        self._spawn_key = (self.generator or default_generator)._spawn_key()
        #: The epoch in which the seed was drawn. Orders count from there.
        self._first_epoch = 0
        #: Whether the seed was given. If not, each pass draws one, until `state_dict` promises to
        #: keep it. That holds while the generator goes on from the state in `_kept_since`.
        self._seed_is_given = seed is not None
        self._kept_since: tuple[int, int] | None = None

    def __len__(self) -> int:
        """The number of batches in an epoch."""
        return len(self._order)

    def __iter__(self) -> _BaseDataLoaderIter:
        if not self._seed_is_given:
            seed, draws = (self.generator or default_generator).get_state()
            key, kept = next_key(self.generator), self._kept_since
            if kept is not None and seed == kept[0] and draws >= kept[1]:
                self._kept_since = seed, draws + 1
            else:
                self._seed, self._first_epoch, self._kept_since = subseed(0, *key), self.epoch, None
        self.epoch += 1
        return _BaseDataLoaderIter(self, self.batches(self.epoch - 1))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle_workers": {}}

    @property
    def seed(self) -> int:
        """The number that, with the epoch, decides the order and the data set's random draws."""
        if self._seed is None:  # Settled late, so that `manual_seed` may come after the loader.
            source = self.generator or default_generator
            self._seed = subseed(source.initial_seed(), *self._spawn_key)
        return self._seed

    def state_dict(self) -> dict[str, int]:
        """The seed and the epoch: from now on, all that the coming passes depend on."""
        self._kept_since = (self.generator or default_generator).get_state()
        state = {"seed": self.seed, "epoch": self.epoch}
        return state | {"first_epoch": self._first_epoch} if self._first_epoch else state

    def load_state_dict(self, state_dict: Mapping[str, int]) -> None:
        """Continue from what `state_dict` returned."""
        state = {"first_epoch": 0, **state_dict}
        self._seed, self.epoch, self._first_epoch = (
            require_count("DataLoader.load_state_dict", key, state.get(key), least=0)
            for key in ("seed", "epoch", "first_epoch")
        )
        self._seed_is_given = True

    def batches(self, epoch: int, start: int = 0) -> Iterator[tuple[Any, Any]]:
        """`(indices, batch)` for each batch of that epoch, from number `start` on.

        It fetches no skipped batch (except from an `IterableDataset`), and changes neither the
        loader nor any generator. `indices` is an array of the samples' places in the data set.
        """
        require_count("DataLoader.batches", "epoch", epoch, least=0)
        require_count("DataLoader.batches", "start", start, least=0)
        if self._streams:
            return map(self._on_device, itertools.islice(self._streamed(epoch), start, None))
        jobs = self._keys(epoch, start)
        if not self.num_workers:
            return self._fetched(jobs)
        # One gather for each array is quicker than a message from a worker.
        gathered = None if self.worker_init_fn else self._gathered(jobs)
        pool = self._pool(self._fetcher(), epoch)
        return gathered or map(self._on_device, workers.Prefetcher(jobs, pool))

    def lazy_batches(self, epoch: int, start: int = 0) -> Iterator[Callable[[], tuple[Any, Any]]]:
        """Like `batches`, but each is a function that fetches its batch only if it is called."""
        if self._streams:
            return (partial(lambda x: x, batch) for batch in self.batches(epoch, start))
        jobs = self._keys(epoch, start)
        return (partial(lambda job: next(self._fetched(iter([job]))), job) for job in jobs)

    def _entropy(self, epoch: int) -> tuple[int, int]:
        return self.seed, (epoch - self._first_epoch) % 2**64

    def _keys(self, epoch: int, start: int) -> Iterator[fetching.Job]:
        entropy = self._entropy(epoch)
        order = samplers.order_of(self._order, np.random.default_rng(entropy))
        if samplers.draws_for_itself(self._order):
            order = samplers.isolated(order, subseed(*entropy, 1))
        first = subseed(*entropy)
        jobs = map(fetching.Job, itertools.count(first), order)
        return itertools.islice(jobs, start, None)

    def _fetcher(self) -> fetching.Fetcher:
        return fetching.Fetcher(self.dataset, self.collate_fn, self.batch_sampler is not None)

    def _fetched(self, jobs: Iterator[fetching.Job]) -> Iterator[tuple[Any, Any]]:
        return self._gathered(jobs) or map(self._on_device, map(self._fetcher(), jobs))

    def _streamed(self, epoch: int) -> Iterator[tuple[Any, Any]]:
        fetch = fetching.StreamFetcher(
            self.dataset, self.collate_fn, self.batch_size, self.drop_last
        )
        seed = subseed(*self._entropy(epoch))
        if self.num_workers:
            return fetching.numbered(fetching.stream_from(self._pool(fetch, epoch), seed))
        return fetching.numbered(fetching.stream_here(fetch, seed))

    def _pool(self, fetcher: Any, epoch: int) -> workers.Pool:
        options = workers.Options(
            self.num_workers,
            self.prefetch_factor,
            self.timeout,
            self.worker_init_fn,
            self.multiprocessing_context,
        )
        kept = self._idle_workers if self.persistent_workers else None
        return workers.Pool(fetcher, options, subseed(*self._entropy(epoch), 2), kept)

    def _on_device(self, fetched: tuple[Any, Any]) -> tuple[Any, Any]:
        if self.device is None:
            return fetched
        return fetched[0], map_tensors(lambda x: as_tensor(x, device=self.device), fetched[1])

    def _gathered(self, jobs: Iterator[fetching.Job]) -> Iterator[tuple[Array, Any]] | None:
        """Batches taken from each array at once, if that gives the same as collating samples."""
        if self.collate_fn is not default_collate or self.batch_sampler is None:
            return None
        bare = isinstance(self.dataset, Tensor) or (
            isinstance(self.dataset, np.ndarray) and self.dataset.dtype.kind in "biuf"
        )
        found = ([as_tensor(self.dataset)], None) if bare else backing_tensors(self.dataset)
        if found is None or any(x.requires_grad for x in found[0]):
            return None
        arrays = [x.array for x in self._kept_on_device(found[0])]
        batches = fetching.gather(arrays, found[1], (job.keys for job in jobs), self.device)
        return ((indices, batch[0]) for indices, batch in batches) if bare else batches

    def _kept_on_device(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """Small tensors' copies on the device, made again only when the tensors have changed."""
        if self.device is None or sum(x.array.nbytes for x in tensors) > _RESIDENT_BYTES:
            return tensors
        versions = [(id(x.array), x._version) for x in tensors]
        if versions != self._resident[0]:
            sources = [x.array for x in tensors]  # Held, so that no other array takes their ids.
            self._resident = versions, sources, [x.to(self.device) for x in tensors]
        return self._resident[2]


class _BaseDataLoaderIter:
    """One pass over a loader, under PyTorch's name for it. Its workers end when it does."""

    def __init__(self, loader: DataLoader[Any], batches: Iterator[tuple[Any, Any]]) -> None:
        self._loader, self._batches = loader, batches

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> _BaseDataLoaderIter:
        return self

    def __next__(self) -> Any:
        return next(self._batches)[1]


def _refuse_clashes(*groups: Mapping[str, bool]) -> None:
    for group in groups:
        if len(given := [name for name, present in group.items() if present]) > 1:
            raise ValueError(f"DataLoader: got {given[0]} and {given[1]}, expected one of them")
