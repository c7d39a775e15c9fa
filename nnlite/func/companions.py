"""What a transform keeps beside a tensor: its batch, or its tangent."""

import weakref
from typing import Any, Generic, TypeVar

from nnlite.core.tensor import Tensor

Companion = TypeVar("Companion")


class Companions(Generic[Companion]):
    """They go by the tensor's array, which the tape's aliases share, and live as long as it does.

    Each running transform has its own, so none can mistake another's for its own.
    """

    def __init__(self) -> None:
        self._entries: dict[int, tuple[Any, Companion]] = {}

    def get(self, x: object) -> Companion | None:
        entry = self._entries.get(id(x.array if isinstance(x, Tensor) else x))
        return None if entry is None else entry[1]

    def __setitem__(self, x: Tensor, companion: Companion) -> None:
        key, entries = id(x.array), self._entries
        entries[key] = weakref.ref(x.array, lambda _: entries.pop(key, None)), companion

    def clear(self) -> None:
        self._entries.clear()
