"""A run's figures as TensorBoard events."""

import os
import textwrap
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nnlite.core.files import PathLike
from nnlite.train.callback import Callback
from nnlite.train.description import describe
from nnlite.train.progress import PLACE, Row
from nnlite.train.trainer import Trainer


class TensorBoard(Callback):
    """Writes events into `folder`, which is the Trainer's `out` by default.

    Each `fit` starts a file of its own, which tells TensorBoard to drop any later steps that a
    killed run left. tensorboardX's own writer would rename tags and write from another thread, so
    this uses only its messages and its file format.
    """

    writes_files = True

    def __init__(self, folder: PathLike | None = None) -> None:
        try:
            from tensorboardX import record_writer
            from tensorboardX.proto import event_pb2
        except ImportError as error:
            raise ImportError("TensorBoard needs tensorboardX: pip install tensorboardX") from error
        self._folder, self._events, self._open = folder, event_pb2, record_writer.RecordWriter
        self._writer: Any = None
        self._flushed_at = 0.0

    def on_start(self, trainer: Trainer) -> None:
        self.close()
        self._folder_of(trainer)

    def _folder_of(self, trainer: Trainer) -> PathLike:
        if (folder := self._folder or trainer.out) is None:
            raise ValueError("TensorBoard: got no folder, and the Trainer has no out folder")
        return folder

    def _begin(self, trainer: Trainer, step: int) -> None:
        """Not before there is a row, since a new file hides the steps after `step`."""
        if self._writer is not None:
            return
        os.makedirs(folder := self._folder_of(trainer), exist_ok=True)
        # TensorBoard reads files in the order of their names.
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        path = Path(folder, f"events.out.tfevents.{seconds}.{nanoseconds:09}").absolute()
        self._writer = self._open(str(path))
        self._write(0, file_version="brain.Event:2")
        self._write(step + 1, session_log={"status": self._events.SessionLog.START})
        # Text is shown as Markdown, where indented lines stay as they are.
        text = textwrap.indent(describe(trainer), "    ")
        value = {
            "tag": "settings",
            "metadata": {"plugin_data": {"plugin_name": "text"}},
            "tensor": {"dtype": "DT_STRING", "string_val": [text.encode()], "tensor_shape": {}},
        }
        self._write(step + 1, summary={"value": [value]})

    def on_log(self, trainer: Trainer, rows: list[Row]) -> None:
        self._begin(trainer, int(rows[0]["step"]) - 1)
        for row in rows:
            self._scalars("step", row, row)
        if time.monotonic() - self._flushed_at > 2:
            self.on_save(trainer)

    def on_validation(self, trainer: Trainer, row: Row) -> None:
        self._begin(trainer, trainer.progress.step)
        self._scalars("validation", row, [name for name in row if name.startswith("val_")])

    def on_epoch(self, trainer: Trainer, row: Row) -> None:
        self._begin(trainer, trainer.progress.step)
        self._scalars("epoch", row, [name for name in row if not name.startswith("val_")])

    def on_save(self, trainer: Trainer) -> None:
        if self._writer is not None:
            self._writer.flush()
            self._flushed_at = time.monotonic()

    def _scalars(self, group: str, row: Row, names: Iterable[str]) -> None:
        values = [{"tag": f"{group}/{x}", "simple_value": row[x]} for x in names if x not in PLACE]
        self._write(int(row["step"]), summary={"value": values})

    def _write(self, step: int, **content: Any) -> None:
        event = self._events.Event(wall_time=time.time(), step=step, **content)
        self._writer.write(event.SerializeToString())

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self._writer = None
