"""What a tensor and its views know about the memory that they share."""

import itertools
import weakref
from collections import deque
from typing import Any

import numpy as np

from nnlite.core.device import Array

#: Orders the tape's nodes and the edits in place.
clock = itertools.count(1)


class Memory:
    #: The time of the last edit in place, and the name of its op.
    last_edit = (0, "")
    #: The last few.
    edits: deque[tuple[int, str]] | None = None
    #: False only while one tensor, and nothing else, can see this memory.
    shared = True
    #: Reshaped copies that stand for views, each with its source. Edits keep them equal.
    _mirrors: tuple[tuple[weakref.ref[Array], Array], ...] = ()

    def note_edit(self, op: str, written: Array) -> None:
        self.last_edit = next(clock), op
        if self.edits is None:
            self.edits = deque(maxlen=64)
        self.edits.append(self.last_edit)
        if self._mirrors:
            self._update_mirrors(written)

    def mirror(self, copy: Array, source: Array) -> None:
        """Keep `copy` equal to `source` for as long as it, or a view of it, is alive."""
        owner = copy if copy.base is None else copy.base
        alive = [pair for pair in self._mirrors if pair[0]() is not None]
        self._mirrors = (*alive, (weakref.ref(owner), source))

    def _update_mirrors(self, written: Array) -> None:
        pairs = [(copy, source) for ref, source in self._mirrors if (copy := ref()) is not None]
        for copy, source in reversed(pairs):
            if np.may_share_memory(copy, written):
                source[...] = copy.reshape(source.shape)
                written = source
        for copy, source in pairs:
            copy[...] = source.reshape(copy.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return Memory, ()  # A copy starts with no past.
