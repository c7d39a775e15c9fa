"""What the Trainer's two strategies for several processes have in common."""

import contextlib
import random
from collections.abc import Iterable, Iterator
from typing import Any, cast

import numpy as np

from nnlite.core.random import default_generator, next_key
from nnlite.distributed.averaging import copy_leader, require_same
from nnlite.distributed.world import world
from nnlite.train.batches import length_of
from nnlite.train.random_state import draws_undone
from nnlite.train.state import TrainState
from nnlite.train.strategy import Strategy, T


class MPIStrategy(Strategy):
    """All ranks start each `fit` from the state of rank 0, which alone touches files."""

    def __init__(self) -> None:
        self._world = world()
        self.is_leader = self._world.rank == 0

    def setup(self, state: TrainState) -> None:
        copy_leader(state.model)

    @contextlib.contextmanager
    def fitting(self, state: TrainState, data: Iterable[Any]) -> Iterator[None]:
        facts = [f"{length_of(data)} batches", f"accumulate={state.accumulate}"]
        facts += [f"a parameter of shape {param.shape}" for param in state.trained_parameters()]
        facts += [f"the callback {type(x).__name__}" for x in state.callbacks if not x.writes_files]
        require_same("run", facts)
        with self._world.all_or_none():
            if self.is_leader:
                state.cursor.attach(data)
            leaders = self.broadcast(state.state_dict())
            if not self.is_leader:
                state.load_state_dict(leaders, "rank 0's state")
                state.cursor.attach(data)
            state.running.move("cpu")  # Where other ranks' figures arrive.
            yield

    def broadcast(self, value: T) -> T:
        return cast(T, self._world.from_leader(value))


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
