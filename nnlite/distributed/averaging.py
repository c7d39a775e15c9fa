"""Synchronous data parallelism for a hand-written loop. The Trainer's is built from it too."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from nnlite.core.device import Array
from nnlite.core.grad_mode import no_grad
from nnlite.core.random import default_generator
from nnlite.core.tensor import Tensor
from nnlite.data import DataLoader
from nnlite.distributed.world import world
from nnlite.nn.module import Module
from nnlite.ops.creation import zeros_like
from nnlite.train.batches import Indexed, check_batches, indexed

#: Gradients with fewer elements travel together, since each message has a fixed cost.
_SMALL = 1 << 16


def synchronize(model: Module) -> None:
    """Start a parallel run: all ranks get rank 0's weights, and random draws of their own.

    Ranks whose models differ are refused.
    """
    copy_leader(model)
    seed, draws = world().gather_plain("synchronize", default_generator.get_state())[0]
    default_generator.set_state((seed, draws + (world().rank << 48)))  # Far apart in one stream.


def copy_leader(model: Module) -> None:
    named = [*model.named_parameters(), *model.named_buffers()]
    require_same(
        "model",
        [
            f"{name}: {x.dtype} of shape {x.shape}{' frozen' * (not x.requires_grad)}"
            for name, x in named
        ],
    )
    model.load_state_dict(world().from_leader(model.state_dict()))


def require_same(what: str, facts: list[str]) -> None:
    """Raise on every rank, unless all have the same facts."""
    first, *others = world().gather_plain(f"the start of a {what}", facts)
    for rank, theirs in enumerate(others, 1):
        for a, b in itertools.zip_longest(first, theirs, fillvalue="nothing more"):
            if a != b:
                raise ValueError(
                    f"the ranks' {what}s differ: rank 0 has {a}, and rank {rank} has {b}"
                )


def share(batches: Iterable[Any]) -> Iterator[Any]:
    """One epoch of this rank's batches. It yields None where only other ranks have one left.

    Every rank passes the same batches. Of a `DataLoader`'s, each fetches only its own.
    """
    check_batches("share", batches)
    epoch = 0
    if isinstance(batches, DataLoader):
        same_order(batches)
        epoch, batches.epoch = batches.epoch, batches.epoch + 1
    fetches = lazy_batches(batches, epoch)
    while dealt := list(itertools.islice(fetches, world().size)):
        yield dealt[world().rank]()[1] if world().rank < len(dealt) else None


def lazy_batches(
    data: Iterable[Any], epoch: int = 0, start: int = 0
) -> Iterator[Callable[[], Indexed]]:
    """A function for each batch. A loader fetches only those whose function is called."""
    if isinstance(data, DataLoader):
        return data.lazy_batches(epoch, start)
    return (partial(lambda x: x, batch) for batch in indexed(data, epoch, start))


def same_order(loader: DataLoader[Any]) -> None:
    loader.load_state_dict(world().gather_plain("the start of a loader", loader.state_dict())[0])


def average_gradients(model: Module, weight: float = 1) -> None:
    """After `backward`: give all ranks the gradient of their combined batch, and equal buffers.

    `weight` is the number of things that this rank's loss is a mean over, and 0 if it had no batch.
    """
    if not 0 <= float(weight) < np.inf:
        raise ValueError(f"average_gradients: got weight={weight}, expected a number from 0")
    params = list[Tensor](model.parameters())
    own = np.array([float(weight), *(p.grad is not None for p in params)], float)
    reports = world().gather("average_gradients", own)
    weights = [report[0] for report in reports]
    sum_gradients(params, np.any(reports, 0)[1:], float(weight) / (sum(weights) or 1))
    average_buffers(model, weights)


def mean(value: float | Tensor, weight: float = 1) -> float:
    """The weighted mean of a figure over all ranks. A rank with weight 0 counts for nothing."""
    own = np.array([float(value) * weight if weight else 0, weight], float)
    total, count = np.sum(world().gather("mean", own), 0)
    return float(total / count) if count else np.nan


def sum_gradients(params: Sequence[Tensor], used: Iterable[Any], factor: float) -> None:
    """Scale this rank's gradients, and add up everyone's. What no rank used keeps no gradient."""
    grads = []
    for param in itertools.compress(params, used):
        grad = zeros_like(param) if param.grad is None else param.grad.detach().contiguous()
        if factor != 1:
            grad.array *= factor
        param.grad = grad
        grads.append(grad.array)
    _sum_all(grads)


@no_grad()
def average_buffers(model: Module, weights: Sequence[float]) -> None:
    """Move each buffer by the weighted mean of its ranks' differences from the first with a batch.

    A buffer that is the same everywhere, such as a mask, therefore keeps its exact values.
    """
    buffers = list(model.buffers())
    if not buffers:
        return
    rank, first = world().rank, int(np.argmax(np.array(weights) > 0))
    wide = [x.double() if x.is_floating_point() else x.long() for x in buffers]
    bases = [(x if rank == first else zeros_like(x)).array.copy() for x in wide]
    _sum_all(bases)
    share_of_all = float(weights[rank] / (sum(weights) or 1))
    with np.errstate(invalid="ignore"):
        shifts = [
            np.where(x.array == base, 0, (x.array - base) * share_of_all)
            for x, base in zip(wide, bases, strict=True)
        ]
    _sum_all(shifts)
    for buffer, base, shift in zip(buffers, bases, shifts, strict=True):
        buffer.copy_(base + shift if buffer.is_floating_point() else base)


def _sum_all(arrays: list[Array]) -> None:
    bundles: dict[Any, list[Array]] = {}
    for array in arrays:
        if array.size < _SMALL or not array.flags.c_contiguous:
            bundles.setdefault(array.dtype, []).append(array)
        else:
            world().sum(array)
    for bundle in bundles.values():
        joined = np.concatenate([array.reshape(-1) for array in bundle])
        world().sum(joined)
        for array in bundle:
            array[...], joined = joined[: array.size].reshape(array.shape), joined[array.size :]
