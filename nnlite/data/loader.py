"""The loader: a data set, as batches, in an order that depends only on a seed and the epoch."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic

import numpy as np

from nnlite.core.device import CPU, Array, Device, DeviceLike, check_range, device_of, move
from nnlite.core.random import Generator, default_generator, next_key
from nnlite.core.tensor import Tensor
from nnlite.data import samplers
from nnlite.data.collate import default_collate, map_tensors
from nnlite.data.datasets import IterableDataset, Sample, as_indices, backing_tensors
from nnlite.data.samplers import BatchSampler, RandomSampler, SequentialSampler, require_count
from nnlite.ops.creation import as_tensor
from nnlite.ops.recording import wrap

#: Arrays of up to this many bytes in all stay on the loader's device. Larger ones go by the batch.
_RESIDENT_BYTES = 512 * 2**20


class DataLoader(Generic[Sample]):
    """Iterate over it for one epoch of batches. Each pass has a new order, if it shuffles.

    The orders follow `seed`, or else `generator` or `nnlite.manual_seed`. With `device`, batches
    arrive there. Samples are fetched in the calling thread: `num_workers`, `pin_memory`,
    `prefetch_factor` and `persistent_workers` are hints that change nothing.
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
        *,
        generator: Generator | None = None,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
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
        self.dataset = dataset
        self.drop_last, self.num_workers = drop_last, num_workers
        self.batch_size = batch_size if batch_sampler is None else None
        if sampler is None:
            sampler = RandomSampler(dataset) if shuffle else SequentialSampler(dataset)
        if batch_sampler is None and batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.sampler, self.batch_sampler = sampler, batch_sampler
        self._order: Any = sampler if batch_sampler is None else batch_sampler
        self.collate_fn = collate_fn or (_as_tensors if batch_sampler is None else default_collate)
        self.device = None if device is None else Device(device)
        self._resident: tuple[list[Any], list[Array], list[Tensor]] = ([], [], [])

        #: The epoch that the next plain iteration gives.
        self.epoch = 0
        own = self._order.generator if isinstance(self._order, samplers.Sampler) else None
        self.generator = own or generator
        self._seed = None if seed is None else require_count("DataLoader", "seed", seed, least=0)
        self._drawn_at: tuple[int, int] | None = None
        in_order = isinstance(sampler, SequentialSampler) and self.batch_size == batch_size
        if seed is None and in_order:
            self._seed = 0
        elif seed is None:
            self._reserve_draw()

    def __len__(self) -> int:
        """The number of batches in an epoch."""
        return len(self._order)

    def __iter__(self) -> Iterator[Any]:
        if self._drawn_at is not None:
            seed, draws = (self.generator or default_generator).get_state()
            if seed != self._drawn_at[0] or draws <= self._drawn_at[1]:  # It was seeded again.
                self._reserve_draw()
        self.epoch += 1
        return (batch for _, batch in self.batches(self.epoch - 1))

    def batches(self, epoch: int, start: int = 0) -> Iterator[tuple[Any, Any]]:
        """`(indices, batch)` for each batch of that epoch, from number `start` on.

        It fetches no skipped batch (except from an `IterableDataset`), and changes neither the
        loader nor any generator. `indices` is an array of the samples' places in the data set.
        """
        require_count("DataLoader.batches", "epoch", epoch, least=0)
        require_count("DataLoader.batches", "start", start, least=0)
        if self._streams:
            return itertools.islice(self._streamed(), start, None)
        return self._fetched(self._keys(epoch, start))

    def _keys(self, epoch: int, start: int) -> Iterator[Any]:
        order = samplers.order_of(self._order, np.random.default_rng([self.seed, epoch]))
        return itertools.islice(order, start, None)

    def _fetched(self, keys: Iterator[Any]) -> Iterator[tuple[Any, Any]]:
        return self._gathered(keys) or map(self._fetch, keys)

    @property
    def seed(self) -> int:
        """The number that, with the epoch, decides the order."""
        if self._seed is None:
            assert self._drawn_at is not None
            # Settled at first use, so that `manual_seed` may also come after the loader is made.
            state = (self.generator or default_generator).initial_seed(), self._drawn_at[1]
            low, high = next_key(Generator().set_state(state))
            self._seed = high << 31 ^ low
        return self._seed

    def _reserve_draw(self) -> None:
        self._drawn_at = (self.generator or default_generator).get_state()
        next_key(self.generator)
        self._seed, self.epoch = None, 0

    def state_dict(self) -> dict[str, int]:
        """The seed and the epoch: all that the coming orders depend on."""
        return {"seed": self.seed, "epoch": self.epoch}

    def load_state_dict(self, state_dict: Mapping[str, int]) -> None:
        """Continue from what `state_dict` returned."""
        self._seed, self.epoch = (
            require_count("DataLoader.load_state_dict", key, state_dict.get(key), least=0)
            for key in ("seed", "epoch")
        )
        self._drawn_at = None

    def _fetch(self, keys: Any) -> tuple[Any, Any]:
        keys = samplers.plain(keys)
        if self.batch_sampler is None:
            return np.atleast_1d(keys), self._finish(self.dataset[keys])
        keys = [samplers.plain(key) for key in keys]
        indices = np.array(keys, None if all(type(key) is int for key in keys) else object)
        return indices, self._finish([self.dataset[key] for key in keys])

    def _streamed(self) -> Iterator[tuple[Any, Any]]:
        for run in samplers.cut(enumerate(self.dataset), self.batch_size or 1, self.drop_last):
            indices, samples = map(list, zip(*run, strict=True))
            yield np.array(indices), self._finish(samples if self.batch_size else samples[0])

    def _finish(self, samples: Any) -> Any:
        batch = self.collate_fn(samples)
        if self.device is None:
            return batch
        return map_tensors(lambda x: as_tensor(x, device=self.device), batch)

    def _gathered(self, order: Iterator[Any]) -> Iterator[tuple[Array, Any]] | None:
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
        batches = _gather(arrays, found[1], order, self.device)
        return ((indices, batch[0]) for indices, batch in batches) if bare else batches

    def _kept_on_device(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """Small tensors' copies on the device, made again only when the tensors have changed."""
        if self.device is None or sum(x.array.nbytes for x in tensors) > _RESIDENT_BYTES:
            return tensors
        versions = [(id(x.array), x._version[0]) for x in tensors]
        if versions != self._resident[0]:
            sources = [x.array for x in tensors]  # Held, so that no other array takes their ids.
            self._resident = versions, sources, [x.to(self.device) for x in tensors]
        return self._resident[2]


def _gather(
    arrays: list[Array], rows: Array | None, order: Iterator[Any], device: Device | None
) -> Iterator[tuple[Array, list[Tensor]]]:
    size, homes = len(arrays[0]), {device_of(array) for array in arrays}
    home = homes.pop() if len(homes) == 1 else CPU
    # An upload waits for the GPU, so many batches' indices go there together.
    for group in samplers.cut(order, 1 if home == CPU else 1024, drop_last=False):
        batches = [as_indices("DataLoader", keys) for keys in group]
        chosen = np.concatenate(batches) if rows is None else rows[np.concatenate(batches)]
        if device or not all(isinstance(array, np.ndarray) for array in arrays):
            check_range("DataLoader", "index", chosen, -size, size)  # A GPU would wrap around.
        chosen = move(chosen, home)
        for indices in batches:
            now, chosen = chosen[: len(indices)], chosen[len(indices) :]
            yield indices, [wrap(move(array[now], device)) for array in arrays]


def _as_tensors(sample: Any) -> Any:
    return map_tensors(as_tensor, sample)


def _refuse_clashes(*groups: Mapping[str, bool]) -> None:
    for group in groups:
        if len(given := [name for name, present in group.items() if present]) > 1:
            raise ValueError(f"DataLoader: got {given[0]} and {given[1]}, expected one of them")
