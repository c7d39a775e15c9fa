"""Seeds, and random numbers that come from counting.

A generator's whole state is a seed and the number of draws so far. Each draw derives its own key
from those two, so the state is trivial to save, and the same on every device.
"""

from __future__ import annotations

import contextlib
import copy
import operator
import os
import random
import struct
import threading
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from nnlite.core.device import CPU, DeviceLike
from nnlite.core.events import event

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

_64_BITS = 2**64 - 1
_drawing = threading.Lock()


class _ThisThread(threading.local):
    default: Generator | None = None


_this_thread = _ThisThread()


def _scramble(x: int) -> int:
    """SplitMix64's step: nearby integers give unrelated ones."""
    x = (x + 0x9E3779B97F4A7C15) & _64_BITS
    x = ((x ^ x >> 30) * 0xBF58476D1CE4E5B9) & _64_BITS
    x = ((x ^ x >> 27) * 0x94D049BB133111EB) & _64_BITS
    return x ^ x >> 31


class Generator:
    """A stream of random draws. One generator serves every device."""

    device = CPU
    _seed: int
    _draws: int
    _children: int

    def __init__(self, device: DeviceLike = "cpu") -> None:
        self.manual_seed(0)

    def manual_seed(self, seed: int) -> Self:
        """Start the stream that belongs to `seed`."""
        return self.set_state((seed, 0))

    def seed(self) -> int:
        """Start a stream that cannot be foreseen, and return its seed."""
        return self.manual_seed(int.from_bytes(os.urandom(8)) >> 1).initial_seed()

    def initial_seed(self) -> int:
        """The seed that the stream started from."""
        return self._here._seed

    def get_state(self) -> tuple[int, int]:
        """The seed and the number of draws so far."""
        return self._here._seed, self._here._draws

    @event("seed")
    def set_state(self, state: Sequence[int]) -> Self:
        """Continue from what `get_state` returned."""
        if len(state) == 16:  # As bytes, from `nnlite.random.get_rng_state`.
            state = struct.unpack("<2Q", bytes(map(int, state)))
        seed, draws = map(operator.index, state)
        here = self._here
        here._seed, here._draws, here._children = seed & _64_BITS, draws, 0
        return self

    def _spawn_key(self) -> tuple[int, int]:
        """Two numbers that tell apart the things made from this stream, at the cost of no draw."""
        self._here._children += 1
        return self._here._draws, self._here._children

    @property
    def _here(self) -> Generator:
        """Where this thread keeps the state."""
        return _this_thread.default if _this_thread.default and self is default_generator else self


default_generator: Generator = Generator()
default_generator.seed()


def manual_seed(seed: int) -> Generator:
    """Make initial weights, shuffles, dropout masks and all other draws repeatable."""
    return default_generator.manual_seed(int(seed))


@event("key")
def next_key(generator: Generator | None = None) -> tuple[int, int]:
    """Count one draw, and return its key as two 32-bit words."""
    generator = (generator or default_generator)._here
    with _drawing:
        seed, draws = generator._seed, generator._draws
        generator._draws += 1
    key = _scramble(_scramble(seed) + draws)
    return key & 0xFFFFFFFF, key >> 32


@event("stream")
def next_stream(generator: Generator | None = None) -> np.random.Generator:
    """Count one draw, and return a NumPy generator for it, on the host."""
    return np.random.default_rng(next_key(generator))


def subseed(seed: int, *path: int) -> int:
    """A 63-bit seed that is unrelated to `seed`, and to that of any other path."""
    for step in path:
        seed = _scramble(_scramble(seed) + step)
    return seed >> 1


@contextlib.contextmanager
def local_draws() -> Iterator[None]:
    """Within a block, this thread draws from a copy of the default generator, and seeds that."""
    before, _this_thread.default = _this_thread.default, copy.copy(default_generator._here)
    try:
        yield
    finally:
        _this_thread.default = before


@contextlib.contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed nnlite's, Python's and NumPy's global generators for a block, and then put them back."""
    ours, pythons = vars(default_generator._here).copy(), random.getstate()
    numpys: Any = np.random.get_state(legacy=False)
    if numpys["bit_generator"] == "MT19937":  # NumPy reads a list several times faster.
        numpys["state"]["key"] = numpys["state"]["key"].tolist()
    try:
        default_generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed & 0xFFFFFFFF)
        yield
    finally:
        vars(default_generator._here).update(ours)
        random.setstate(pythons)
        np.random.set_state(numpys)


def _unlock_in_child() -> None:
    global _drawing
    _drawing = threading.Lock()  # Another thread may have held it at the moment of the fork.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_in_child)
