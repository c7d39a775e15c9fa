"""What the Trainer's two ways of working together have in common."""

import contextlib
import random
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from nnlite.core.random import default_generator, next_key
from nnlite.distributed.averaging import copy_leader, require_same
from nnlite.distributed.world import world
from nnlite.train import checkpoint
from nnlite.train.feed import length_of
from nnlite.train.random_state import draws_undone
from nnlite.train.team import Team
from nnlite.train.trainer import Trainer


class Ranks(Team):
    """All ranks start each `fit` from the state of rank 0, which alone touches files."""

    def __init__(self) -> None:
        self._world = world()
        self.leads = self._world.rank == 0

    def _join(self, trainer: Trainer) -> None:
        copy_leader(trainer.model)

    @contextlib.contextmanager
    def _fitting(self, trainer: Trainer, data: Iterable[Any]) -> Iterator[None]:
        shapes = [f"a parameter of shape {p.shape}" for p in trainer._optimizer()._all_params()]
        kinds = [
            f"the callback {type(x).__name__}" for x in trainer.callbacks if not x.writes_files
        ]
        require_same(
            "run",
            [f"{length_of(data)} batches", f"accumulate={trainer.accumulate}", *shapes, *kinds],
        )
        with self._world.all_or_none():
            if self.leads:
                trainer._feed.attach(data)
            state = self._world.from_leader(checkpoint.capture(trainer))
            if not self.leads:
                checkpoint.restore(trainer, state, "rank 0's state")
                trainer._feed.attach(data)
            yield


@contextlib.contextmanager
def own_draws(number: int) -> Iterator[None]:
    """Draws that depend on the run's generator and on `number`, and advance it by exactly one.

    So each rank has its own dropout masks and augmentations, yet one saved state resumes them all.
    """
    low, high = next_key()
    seed = (high << 32 | low) + number
    with draws_undone():
        default_generator.manual_seed(seed)
        np.random.seed([low, high, number])
        random.seed(seed)
        yield
