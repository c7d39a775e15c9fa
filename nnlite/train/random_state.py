"""The global random generators as one state: nnlite's, and the two that augmentation often uses."""

import contextlib
import random
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from nnlite.core.random import default_generator


class RandomState:
    """A part of a checkpoint that stands for nnlite's, NumPy's and Python's generators."""

    def state_dict(self) -> dict[str, Any]:
        return {
            "nnlite": default_generator.get_state(),
            "numpy": _with_lists(np.random.get_state(legacy=False)),
            "python": random.getstate(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        default_generator.set_state(state["nnlite"])
        np.random.set_state(state["numpy"])
        random.setstate(state["python"])


def _with_lists(state: Any) -> Any:
    """NumPy keeps its state in unsigned arrays, which no tensor can hold."""
    if isinstance(state, dict):
        return {key: _with_lists(value) for key, value in state.items()}
    return state.tolist() if isinstance(state, np.ndarray) else state


@contextlib.contextmanager
def draws_undone() -> Iterator[None]:
    """Whatever the block draws, the draws after it are as if it had never run."""
    state = RandomState().state_dict()
    try:
        yield
    finally:
        RandomState().load_state_dict(state)
