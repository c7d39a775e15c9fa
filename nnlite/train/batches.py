"""Batches, and the training data as one stream of them that can be taken up again in mid-epoch."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from nnlite.core.device import is_array
from nnlite.core.nested import leaves
from nnlite.core.tensor import Tensor
from nnlite.data import DataLoader, Dataset, IterableDataset
from nnlite.train.progress import Progress
from nnlite.train.random_state import RandomState, draws_undone

#: The samples' places in their data set, or None if these are not known, and the batch.
Indexed: TypeAlias = tuple[Any, Any]


def batch_size(batch: Any) -> int:
    """The length of the batch's first tensor."""
    first = batch[0] if isinstance(batch, (list, tuple)) and batch else None
    if isinstance(first, Tensor) and first.array.ndim:  # The usual batch needs no search.
        return len(first.array)
    for part in leaves(batch):
        if (isinstance(part, Tensor) or is_array(part)) and part.ndim:
            return len(part)
    raise TypeError(
        f"Trainer: got a batch of type {type(batch).__name__} with no tensor that has an axis. "
        "Pass count_samples to say how many samples it holds"
    )


def check_batches(op: str, data: object) -> None:
    """Tensors and data sets can be iterated too, but that would make each sample a batch."""
    is_set = isinstance(data, Dataset) and not isinstance(data, IterableDataset)
    if is_set or isinstance(data, Tensor | str) or is_array(data) or not isinstance(data, Iterable):
        raise TypeError(
            f"{op}: got {type(data).__name__}, expected a DataLoader or an iterable of batches"
        )


def indexed(data: Iterable[Any], epoch: int = 0, start: int = 0) -> Iterator[Indexed]:
    """An epoch's batches from number `start` on. Only a loader can skip without fetching."""
    if isinstance(data, DataLoader):
        return data.batches(epoch, start)
    return ((None, batch) for batch in itertools.islice(data, start, None))


def length_of(data: Any) -> int | None:
    try:
        return len(data)
    except TypeError:
        return None


class BatchCursor:
    """Hands out the current epoch's batches, and counts them in `progress.batch`.

    It never fetches ahead: a fetch may draw random numbers, and a resumed run would draw again.
    """

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        #: A process that needs only some of the batches reads them in a way of its own.
        self.read: Callable[..., Iterator[Any]] = indexed
        self._data: Iterable[Any] = ()
        self._batches: Iterator[Indexed] | None = None
        self._from_checkpoint = False
        #: The number of batches in an epoch, if the data can tell.
        self.length: int | None = None
        #: The loader's state, and that of the generators when the epoch began.
        self._loader: Any = None
        self._random: Any = None

    def attach(self, data: Iterable[Any]) -> None:
        """Take the data for one call of `fit`."""
        if self._from_checkpoint:
            check_same_length(data, self.length, self._progress.batch)
            if self._loader is not None and isinstance(data, DataLoader):
                data.load_state_dict(self._loader)
        elif length_of(data) != self.length:
            self._progress.batch = 0
        # An iterator that was used before is still where it was left.
        if not (data is self._data and isinstance(data, Iterator)):
            self._batches = None
        self._data, self.length, self._from_checkpoint = data, length_of(data), False
        self._loader = data.state_dict() if isinstance(data, DataLoader) else None

    def detach(self) -> None:
        """End one call of `fit`, and with it a loader's workers."""
        if isinstance(self._data, DataLoader):
            self._batches = None

    def take(self, count: int) -> tuple[list[Any], bool]:
        """Up to `count` batches, and whether the epoch ends with them."""
        if self._batches is None:
            self._batches = self._open()
        group = list(itertools.islice(self._batches, count))
        self._progress.batch += len(group)
        if not self._progress.batch:
            raise ValueError(
                f"fit: got no batches in epoch {self._progress.epoch + 1}. A generator is used up "
                "after one epoch, and drop_last may drop the only batch"
            )
        ended = len(group) < count or (self._progress.batch == self.length and self._is_empty())
        if ended:
            self._batches, self._progress.batch = None, 0
        return group, ended

    def _is_empty(self) -> bool:
        """A length is only a claim, and no batch may be lost to a wrong one."""
        assert self._batches is not None
        extra = list(itertools.islice(self._batches, 1))
        self._batches = itertools.chain(extra, self._batches)
        return not extra

    def _open(self) -> Iterator[Indexed]:
        epoch, start = self._progress.epoch, self._progress.batch
        if start == 0:
            self._random = RandomState().state_dict()
            return self.read(self._data, epoch)
        # Data that shuffles itself must see the generators as they were when the epoch began.
        with draws_undone():
            if self._random is not None:  # A parameter server's checkpoint has none.
                RandomState().load_state_dict(self._random)
            batches = self.read(self._data, epoch, start - 1)
            next(batches, None)
        return batches

    def state_dict(self) -> dict[str, Any]:
        return {"length": self.length, "loader": self._loader, "random": self._random}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.length, self._loader, self._random = state["length"], state["loader"], state["random"]
        self._batches, self._from_checkpoint = None, True


def check_same_length(data: Iterable[Any], length: int | None, batch: int) -> None:
    """A place in mid-epoch means nothing in other data, or with another batch size."""
    if batch and length_of(data) != length:
        raise ValueError(
            f"fit: got data of {length_of(data)} batches, but the checkpoint stopped after batch "
            f"{batch} of {length}. Resume with the same data and batch size"
        )
