"""The global random generators as one state: nnlite's, and the two that augmentation often uses."""

import contextlib
import ctypes
import random
from collections.abc import Iterator, Mapping
from typing import Any, cast

import numpy as np

from nnlite.core.random import default_generator


class RandomState:
    """Stands for nnlite's, NumPy's and Python's generators."""

    _words: bytes | None = None
    _numpy: Any = None

    def snapshot(self) -> dict[str, Any]:
        """Their state, cheaply enough to take it before every step."""
        # NumPy copies its state out a word at a time, so ask only if that may have moved.
        bits = cast(Any, np.random).get_bit_generator()
        is_twister = type(bits) is np.random.MT19937  # Its state is 624 words and a place in them.
        words = ctypes.string_at(bits.ctypes.state_address, 4 * 625) if is_twister else None
        # Drawing a spare normal value changes no word.
        if words is None or words != self._words or self._numpy["has_gauss"]:
            self._words, self._numpy = words, np.random.get_state(legacy=False)
        own = default_generator.get_state()
        return {"nnlite": own, "numpy": self._numpy, "python": random.getstate()}

    def state_dict(self) -> dict[str, Any]:
        state = _storable(self.snapshot())
        version, words, spare_normal = state["python"]
        return {**state, "python": (version, np.array(words, np.int64), spare_normal)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Return to a snapshot, or to a `state_dict`."""
        version, words, spare_normal = state["python"]
        default_generator.set_state(state["nnlite"])
        np.random.set_state(state["numpy"])
        random.setstate((version, tuple(map(int, words)), spare_normal))


def _storable(state: Any) -> Any:
    """NumPy keeps its state in wide unsigned arrays, which no tensor can hold."""
    if isinstance(state, dict):
        return {key: _storable(value) for key, value in state.items()}
    if isinstance(state, np.ndarray):
        return state.astype(np.int64) if state.itemsize < 8 else state.tolist()
    return state


@contextlib.contextmanager
def draws_undone() -> Iterator[None]:
    """Whatever the block draws, the draws after it are as if it had never run."""
    before = RandomState().snapshot()
    try:
        yield
    finally:
        RandomState().load_state_dict(before)
