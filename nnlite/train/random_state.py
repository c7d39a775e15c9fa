"""The global random generators as one state: nnlite's, and the two that augmentation often uses."""

import contextlib
import ctypes
import random
from collections.abc import Callable, Iterator, Mapping
from typing import Any, cast

import numpy as np

from nnlite.core.random import default_generator


class RandomState:
    """A part of a checkpoint that stands for nnlite's, NumPy's and Python's generators."""

    def state_dict(self) -> dict[str, Any]:
        version, words, spare_normal = random.getstate()
        return {
            "nnlite": default_generator.get_state(),
            "numpy": _storable(np.random.get_state(legacy=False)),
            "python": (version, np.array(words, np.int64), spare_normal),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        version, words, spare_normal = state["python"]
        default_generator.set_state(state["nnlite"])
        np.random.set_state(state["numpy"])
        random.setstate((version, tuple(words.tolist()), spare_normal))


def _storable(state: Any) -> Any:
    """NumPy keeps its state in wide unsigned arrays, which no tensor can hold."""
    if isinstance(state, dict):
        return {key: _storable(value) for key, value in state.items()}
    if isinstance(state, np.ndarray):
        return state.astype(np.int64) if state.itemsize < 8 else state.tolist()
    return state


class Draws:
    """Marks the generators' places, cheaply enough to do so before every step."""

    _words: bytes | None = None
    _numpy: Any = None

    def mark(self) -> Callable[[], None]:
        """A function that puts the generators back as they are now."""
        own, numpy, python = default_generator.get_state(), self._numpy_state(), random.getstate()

        def rewind() -> None:
            default_generator.set_state(own)
            np.random.set_state(numpy)
            random.setstate(python)

        return rewind

    def _numpy_state(self) -> Any:
        """NumPy copies its state out a word at a time, so ask only if that may have moved."""
        bits = cast(Any, np.random).get_bit_generator()
        is_twister = type(bits) is np.random.MT19937  # Its state is 624 words and a place in them.
        words = ctypes.string_at(bits.ctypes.state_address, 4 * 625) if is_twister else None
        # Drawing a spare normal value changes no word.
        if words is None or words != self._words or self._numpy["has_gauss"]:
            self._words, self._numpy = words, np.random.get_state(legacy=False)
        return self._numpy


@contextlib.contextmanager
def draws_undone() -> Iterator[None]:
    """Whatever the block draws, the draws after it are as if it had never run."""
    rewind = Draws().mark()
    try:
        yield
    finally:
        rewind()
