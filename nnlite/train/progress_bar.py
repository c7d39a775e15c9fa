"""Progress on standard error: a bar on a terminal, and plain lines anywhere else."""

import sys
import time
from typing import Any

from nnlite.train.callback import Callback
from nnlite.train.progress import PLACE, Limits, Row
from nnlite.train.state import TrainState

_SECONDS_BETWEEN_BARS, _SECONDS_BETWEEN_LINES = 0.1, 10.0
_NOT_SHOWN = (*PLACE, "lr")
#: After so many lines, short epochs get one a second.
_FIRST_LINES = 10


class ProgressBar(Callback):
    """Each epoch and validation gets a line. Between them it shows the recent steps' mean loss."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._bar: Any = None
        self._waiting: Row | None = None
        self._lines, self._said_at = 0, 0.0
        self._loss, self._steps, self._shown_at = 0.0, 0, time.monotonic()

    def on_start(self, state: TrainState) -> None:
        if sys.stderr is not None and sys.stderr.isatty():
            from tqdm import tqdm

            step, total = state.progress.step, self._last_step(state)
            self._bar = tqdm(
                initial=step, total=total, unit="step", leave=False, dynamic_ncols=True
            )

    def _last_step(self, state: TrainState) -> int | None:
        now, length, ends = state.progress, state.cursor.length, [self._limits.steps]
        if self._limits.epochs is not None and length is not None:
            left, each = (-(-n // state.accumulate) for n in (length - now.batch, length))
            ends.append(now.step + left + each * (self._limits.epochs - now.epoch - 1))
        return min((max(end, now.step) for end in ends if end is not None), default=None)

    def on_log(self, state: TrainState, rows: list[Row]) -> None:
        for row in rows:
            self._loss, self._steps = self._loss + row["loss"], self._steps + 1
        pause = _SECONDS_BETWEEN_LINES if self._bar is None else _SECONDS_BETWEEN_BARS
        if time.monotonic() - self._shown_at < pause:
            return
        row, loss = rows[-1], self._loss / self._steps
        if self._bar is None:
            self._say(f"epoch {row['epoch']}  step {row['step']}  loss {loss:.4g}")
        else:
            self._bar.set_description_str(f"epoch {row['epoch']}", refresh=False)
            self._bar.set_postfix_str(f"loss {loss:.4g}", refresh=False)
            self._bar.update(row["step"] - self._bar.n)
        self._loss, self._steps, self._shown_at = 0.0, 0, time.monotonic()

    def on_validation(self, state: TrainState, row: Row) -> None:
        self._waiting = row

    def on_epoch(self, state: TrainState, row: Row) -> None:
        self._waiting = row  # It includes the figures of a validation at the same step.

    def on_settled(self, state: TrainState) -> None:
        if self._lines < _FIRST_LINES or time.monotonic() - self._said_at > 1:
            self.on_stop(state)

    def on_stop(self, state: TrainState) -> None:
        if (row := self._waiting) is not None:
            figures = "  ".join(
                f"{name} {x:.4g}" for name, x in row.items() if name not in _NOT_SHOWN
            )
            self._say(
                f"epoch {row['epoch']}  step {row['step']}  {figures}  {row['seconds']:.1f} s"
            )
            self._lines, self._said_at = self._lines + 1, time.monotonic()
            self._waiting, self._loss, self._steps, self._shown_at = None, 0.0, 0, self._said_at

    def on_end(self, state: TrainState) -> None:
        if state.stop_reason:
            saved = "" if state.out is None else f". Saved in {state.out}"
            self._say(f"Stopped after step {state.progress.step}: {state.stop_reason}{saved}")

    def _say(self, line: str) -> None:
        try:
            if self._bar is None:
                print(line, file=sys.stderr, flush=True)
            else:
                self._bar.write(line, file=sys.stderr)
        except OSError:  # Ctrl-C also ends `tee`, and the run has yet to save.
            pass

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
