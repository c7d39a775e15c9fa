"""What a tensor and its views know about the memory that they share."""

import itertools
import weakref
from collections import deque
from typing import Any

import numpy as np

from nnlite.core.device import Array

#: Orders the tape's nodes and the edits in place.
clock = itertools.count(1)


class _Latest:
    #: The time of an edit of any tensor. While it stays the same, nothing has been edited.
    time = 0


latest_edit = _Latest()


def edit_now(op: str) -> tuple[int, str]:
    latest_edit.time = time = next(clock)
    return time, op


class Memory:
    #: The time of the last edit in place, and the name of its op.
    last_edit = (0, "")
    #: The last few before that one.
    _earlier: deque[tuple[int, str]] | None = None
    #: False only while one tensor, and nothing else, can see this memory.
    shared = True
    #: True if only a kernel's choice keeps this memory from being in row-major order.
    is_rearranged = False
    #: Reshaped copies that stand for views, each with its source. Edits keep them equal.
    _mirrors: tuple[tuple[weakref.ref[Array], Array], ...] = ()
    #: The last few edits of a part through `.data`, by time: the part, and the edit before.
    _parts: dict[int, tuple[Array, tuple[int, str]]] | None = None

    @property
    def edits(self) -> list[tuple[int, str]]:
        """The last few, oldest first."""
        return [*(self._earlier or ()), self.last_edit]

    def note_edit(self, op: str, written: Array) -> None:
        if self._earlier is not None:
            self._earlier.append(self.last_edit)
        elif self.last_edit[0]:
            self._earlier = deque([self.last_edit], 64)
        latest_edit.time = time = next(clock)
        self.last_edit = time, op
        if self._mirrors:
            self._update_mirrors(written)

    def note_part(self, written: Array) -> None:
        """Remember where the last edit was, so that it spoils only what it overlaps."""
        if isinstance(written, np.ndarray) and not self._mirrors:
            before = self._earlier[-1] if self._earlier else (0, "")
            self._parts = dict(list((self._parts or {}).items())[-63:])
            self._parts[self.last_edit[0]] = written, before

    def last_edit_of(self, array: Array) -> tuple[int, str]:
        """The last edit that may have reached these elements."""
        edit = self.last_edit
        while self._parts and edit[0] in self._parts:
            written, before = self._parts[edit[0]]
            if np.may_share_memory(written, array, max_work=10_000):  # type: ignore[arg-type]
                break
            edit = before
        return edit

    def mirror(self, copy: Array, source: Array) -> None:
        """Keep `copy` equal to `source` for as long as it, or a view of it, is alive."""
        owner = copy.base if isinstance(copy.base, type(copy)) else copy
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
