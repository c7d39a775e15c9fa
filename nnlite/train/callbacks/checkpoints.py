"""The last and the best checkpoint in a run's folder."""

from __future__ import annotations

import io
import os
from pathlib import Path
from typing import TYPE_CHECKING

from nnlite.core.files import PathLike
from nnlite.serialization import save
from nnlite.train.callbacks.base import Callback
from nnlite.train.callbacks.csv_logs import has_steps
from nnlite.train.progress import Alarm, Every

if TYPE_CHECKING:
    from nnlite.train.trainer import Trainer

LAST, BEST = "last.safetensors", "best.safetensors"


def starting_point(out: Path | None, resume: bool | PathLike, source: Path | None) -> Path | None:
    """The checkpoint for `fit` to load, if any. Another run's folder is refused."""
    if resume is True:
        if out is None:
            raise ValueError("fit: got resume=True, but the Trainer has no out folder to look in")
        if (out / LAST).exists():
            return out / LAST
        if (out / BEST).exists():
            raise FileExistsError(
                f"fit: {out} has no {LAST}, and a fresh start would overwrite its {BEST}. "
                "Pass that file as resume, or choose another folder"
            )
        return None
    path = Path(resume) if resume else None
    if path is not None and path.is_dir():
        path /= LAST
    source = path or source
    if out is None or (source is not None and source.parent.resolve() == out.resolve()):
        return path
    if (out / LAST).exists() or (out / BEST).exists() or has_steps(out):
        raise FileExistsError(
            f"fit: {out} holds an earlier run. Pass resume=True to continue it, "
            "or choose another folder"
        )
    return path


class Checkpoints(Callback):
    """Saves on schedule, at each new best, and when `fit` stops.

    A new best is saved as the last first. So the best file is never from a future that a resumed
    run has yet to reach, and if a kill comes between the two, the last can make it up.
    """

    def __init__(self, folder: Path, every: Every) -> None:
        self._folder, self._every = folder.absolute(), every
        self._unsaved = self._new_best = False

    def on_start(self, trainer: Trainer) -> None:
        os.makedirs(self._folder, exist_ok=True)
        self._alarm = Alarm(self._every, trainer.progress)
        save({"user_data": trainer.user_data}, io.BytesIO())  # Better to fail now than in an hour.
        self._new_best = trainer.monitor.best_step == trainer.progress.step
        self._unsaved = trainer._source != self._folder / LAST
        # After a return to an older checkpoint, it must be the last before the logs are cut back.
        if self._new_best or (self._folder / LAST).exists():
            self._save(trainer)

    def on_check(self, trainer: Trainer) -> None:
        self._new_best = trainer.monitor.best_step == trainer.progress.step

    def on_settled(self, trainer: Trainer) -> None:
        self._unsaved = True
        if self._new_best or self._alarm.is_due(trainer.progress):
            self._save(trainer)

    def on_stop(self, trainer: Trainer) -> None:
        self._save(trainer)

    def _save(self, trainer: Trainer) -> None:
        if self._unsaved:
            trainer.save(self._folder / LAST)
            trainer._source = self._folder / LAST
        if self._new_best:
            trainer.save(self._folder / BEST)
        self._new_best = self._unsaved = False
        self._alarm.reset(trainer.progress)
