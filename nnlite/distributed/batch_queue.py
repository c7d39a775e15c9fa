"""Which batches the parameter server has handed out, and which have gone into an update."""

import heapq
from collections.abc import Iterable


class BatchQueue:
    """Batches are numbered through the whole run: epoch · length + place in the epoch."""

    def __init__(self, start: int, end: int | None, applied: Iterable[int]) -> None:
        self.end = end
        #: Every batch before this one is applied, and so are the later ones in `applied`.
        self.oldest = self._next = start
        self.applied: set[int] = set()
        self._returned: list[int] = []
        self.settle(number for number in applied if number >= start)

    def hand_out(self, count: int) -> list[int]:
        """Up to `count` batches that nobody has, the oldest first."""
        numbers = [heapq.heappop(self._returned) for _ in self._returned[:count]]
        while len(numbers) < count and (self.end is None or self._next < self.end):
            if self._next >= self.oldest and self._next not in self.applied:
                numbers.append(self._next)
            self._next += 1
        return numbers

    def take_back(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            heapq.heappush(self._returned, number)

    def settle(self, numbers: Iterable[int]) -> None:
        self.applied.update(numbers)
        while self.oldest in self.applied:
            self.applied.remove(self.oldest)
            self.oldest += 1
