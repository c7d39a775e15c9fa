"""Where a step's time goes."""

import time
from dataclasses import dataclass
from typing import Any

from nnlite import cuda
from nnlite.core.nested import leaves
from nnlite.core.tensor import Tensor
from nnlite.explain.observer import Call, Observer
from nnlite.explain.text import Report, table


@dataclass
class Timing:
    """All calls of one op that ran one way. An optimizer's step counts as forward."""

    op: str
    #: "kernel" or "definition".
    ran: str
    calls: int = 0
    forward_seconds: float = 0.0
    backward_seconds: float = 0.0


class Profile(Observer, Report):
    """The result of `profile()`. Print it, or read its `rows`."""

    def __init__(self) -> None:
        super().__init__()
        self._timings: dict[tuple[str, bool], Timing] = {}

    @property
    def rows(self) -> list[Timing]:
        """One for each op and way of running, the slowest first."""
        return sorted(
            self._timings.values(), key=lambda row: -row.forward_seconds - row.backward_seconds
        )

    def before(self, call: Call) -> None:
        self._start = _now(call)

    def after(self, call: Call, result: Any) -> None:
        seconds = _now(call) - self._start
        new = Timing(call.op, "kernel" if call.kernel else "definition")
        row = self._timings.setdefault((call.op, call.kernel), new)
        if call.phase == "backward":
            row.backward_seconds += seconds
        else:
            row.calls, row.forward_seconds = row.calls + 1, row.forward_seconds + seconds

    def __str__(self) -> str:
        total = sum(row.forward_seconds + row.backward_seconds for row in self.rows)
        lines = [["op", "ran", "calls", "forward ms", "backward ms", "share"]]
        for row in self.rows:
            times = (row.forward_seconds, row.backward_seconds)
            lines.append(
                [
                    row.op,
                    row.ran,
                    str(row.calls),
                    *(f"{1e3 * t:.3f}" for t in times),
                    f"{sum(times) / total:.0%}",
                ]
            )
        return table(lines, text_columns=2)


def _now(call: Call) -> float:
    if any(x.is_cuda for x in leaves(call.arguments, Tensor)):
        cuda.synchronize()
    return time.perf_counter()


def profile() -> Profile:
    """A `with` block that times each op, forward and backward, and notes whether a kernel ran.

    Watching adds some tens of microseconds to each op. Run one step first, to load the kernels.
    """
    return Profile()
