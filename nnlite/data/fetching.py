"""Making batches of samples. A batch's random draws follow its own seed, wherever it is made."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnlite.core.device import CPU, Array, Device, device_of, move
from nnlite.core.random import seeded_globals, subseed
from nnlite.core.tensor import Tensor
from nnlite.core.value_checks import check_range
from nnlite.data import samplers
from nnlite.data.collate import default_collate, default_convert
from nnlite.data.datasets import Subset, TensorDataset, as_indices, fetch_samples
from nnlite.data.workers import Pool, this_process
from nnlite.ops.creation import as_tensor


class Job(NamedTuple):
    """One batch to make: its seed, and its samples' indices."""

    seed: int
    keys: Any


@dataclasses.dataclass
class Fetcher:
    """From a job to `(indices, batch)`."""

    dataset: Any
    collate_fn: Callable[[Any], Any]
    batched: bool

    def __call__(self, job: Job) -> tuple[Array, Any]:
        try:
            return self._fetch(job)
        except StopIteration as error:  # The caller would take it for the end of the epoch.
            raise RuntimeError("DataLoader: got StopIteration, expected a sample") from error

    def _fetch(self, job: Job) -> tuple[Array, Any]:
        keys = samplers.plain(job.keys)
        with seeded_globals(job.seed) if self._may_draw() else contextlib.nullcontext():
            if not self.batched:
                listed = keys if isinstance(keys, list) else [keys]
                return _as_array(listed), self.collate_fn(self.dataset[keys])
            if not isinstance(job.keys, np.ndarray):
                keys = [samplers.plain(key) for key in keys]
            return _as_array(keys), self.collate_fn(fetch_samples(self.dataset, keys))

    def _may_draw(self) -> bool:
        """Whether any of the user's code runs. If none does, seeding would only cost time."""
        source = self.dataset
        while type(source) is Subset:
            source = source.dataset
        stored = type(source) in (list, tuple, range, np.ndarray, Tensor, TensorDataset)
        return not stored or self.collate_fn not in (default_collate, default_convert)


def _as_array(keys: Sequence[Any]) -> Array:
    return np.fromiter(keys, np.int64 if set(map(type, keys)) <= {int} else object, len(keys))


class Piece(NamedTuple):
    """A stream's next batch, of no samples at its end, and whether workers each have a part."""

    size: int
    batch: Any
    split: bool


@dataclasses.dataclass
class StreamFetcher:
    """From a pass's seed and a count to that batch of an `IterableDataset`. 0 starts it again."""

    dataset: Any
    collate_fn: Callable[[Any], Any]
    batch_size: int | None
    drop_last: bool

    def __call__(self, job: tuple[int, int]) -> Piece:
        with seeded_globals(subseed(*job)):
            if job[1] == 0:
                self._runs = samplers.cut(iter(self.dataset), self.batch_size or 1, self.drop_last)
            samples: list[Any] = next(self._runs, [])
            if this_process.info and not this_process.asked:  # If it asks later, all is its part.
                this_process.info = dataclasses.replace(this_process.info, num_workers=1)
            split = this_process.info is not None and this_process.info.num_workers > 1
            batch = samples and self.collate_fn(samples if self.batch_size else samples[0])
            return Piece(len(samples), batch, split)


def stream_here(fetch: StreamFetcher, seed: int) -> Iterator[Piece]:
    """A stream's batches, made in this process."""
    pieces = (fetch((seed, number)) for number in itertools.count())
    return itertools.takewhile(lambda piece: piece.size, pieces)


def stream_from(pool: Pool, seed: int) -> Iterator[Piece]:
    """A stream's batches, from each worker in turn. One that does not split itself gets one."""
    sent: collections.Counter[int] = collections.Counter()
    unanswered: collections.Counter[int] = collections.Counter()

    def ask(id: int) -> None:
        while unanswered[id] < pool.options.prefetch_factor:
            pool[id].send((seed + id, sent[id]))
            sent[id] += 1
            unanswered[id] += 1

    try:
        turns = collections.deque([0])
        ask(0)
        while turns:
            id = turns.popleft()
            piece = pool[id].receive()
            unanswered[id] -= 1
            if piece.split and len(sent) == 1:
                for other in range(1, pool.options.num_workers):
                    ask(other)
                    turns.append(other)
            if piece.size:
                ask(id)
                turns.append(id)
                yield piece
        for id in unanswered.elements():
            pool[id].receive()
        pool.release()
    finally:
        pool.close()


def numbered(pieces: Iterator[Piece]) -> Iterator[tuple[Array, Any]]:
    """`(indices, batch)`, where a sample's index is its place in the stream."""
    seen = 0
    for size, batch, _ in pieces:
        yield np.arange(seen, seen := seen + size), batch


def gather(
    arrays: list[Array], rows: Array | None, order: Iterator[Any], device: Device | None
) -> Iterator[tuple[Array, list[Tensor]]]:
    """Batches that are taken from each array at once."""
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
            yield indices, [as_tensor(move(array[now], device)) for array in arrays]
