"""A run's folder: its logs, and its last and best checkpoints.

Nothing good in it is replaced until something at least as good is safely written. What a run
leaves behind on purpose, by going back or by taking another figure for best, is set aside.
"""

import contextlib
import copy
import filecmp
import io
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from nnlite import serialization
from nnlite.core.files import PathLike, atomic_write, copy_file, locked, newest
from nnlite.train import logs
from nnlite.train.callback import Callback
from nnlite.train.checkpoint import CheckpointError, read_checkpoint, write_checkpoint
from nnlite.train.description import describe
from nnlite.train.monitor import Record
from nnlite.train.progress import PLACE, Every, Progress, Row
from nnlite.train.state import TrainState

LAST, BEST, SETTINGS, EARLIER = "last.safetensors", "best.safetensors", "run.json", "earlier"
FILES = (*logs.FILES, SETTINGS, BEST, LAST)
#: How many rows of each history go into a checkpoint that is saved along the way.
_RECENT_ROWS = 50


def lock_folder(folder: Path) -> contextlib.AbstractContextManager[None]:
    folder.mkdir(parents=True, exist_ok=True)
    return locked(folder / ".lock", busy=f"{folder} is in use by another run")


class RunFolder(Callback):
    """Logs each step. Saves on schedule, at each new best, and when `fit` ends in any way.

    A new best is saved as the last first. So the best file is never from a future that a resumed
    run has yet to reach, and if a kill comes between the two, the last can make it up.
    """

    def __init__(self, every: Every) -> None:
        self._every, self._path = every, Path()
        self._in_use = self._validating = False
        #: The checkpoint that the run was loaded from or last saved as, and its stamp then.
        self._source: Path | None = None
        self._stamp: object = None
        #: Where the run was then, and how many rows its histories had when all were last saved.
        self._place, self._rows_saved = _place(Progress()), 0
        self._best: tuple[object, Record | None] = (None, None)
        self._logs: dict[str, logs.Log] = {}
        self._unlogged: list[Row] = []

    # Before the run.

    @contextlib.contextmanager
    def claimed(self, out: Path | None, validating: bool) -> Iterator[None]:
        """No other run can take the folder until the block ends."""
        self._in_use, self._validating = out is not None, validating
        with contextlib.nullcontext() if out is None else lock_folder(out):
            self._path = (out or Path()).resolve()
            if out is not None:  # A run that was killed while going back has only cut the logs.
                self._bring_back(logs.FILES, self._path / LAST)
            yield

    def _bring_back(self, names: Iterable[str], checkpoint: Path) -> None:
        """If that checkpoint was ever set aside, take the files that first went with it."""
        for folder in itertools.takewhile(Path.exists, self._earlier()):
            twin = folder / checkpoint.name
            both = all(x.exists() for x in (checkpoint, twin, folder / logs.STEPS))
            if both and filecmp.cmp(checkpoint, twin, shallow=False):
                _copy(names, folder, self._path)
                return

    def starting_point(self, resume: bool | PathLike) -> Path | None:
        """The checkpoint for `fit` to load, if any. Another run's folder is refused."""
        out, last = self._path, self._path / LAST
        if resume is True:
            if not self._in_use:
                raise ValueError("fit: got resume=True, but the Trainer has no out folder")
            if (out / BEST).exists() and not last.exists():
                raise FileExistsError(
                    f"fit: {out} has no {LAST}, and a fresh start would overwrite its {BEST}. "
                    "Pass that file as resume, or choose another folder"
                )
            return last if last.exists() else None
        path = Path(resume) if resume else None
        if path is not None and path.is_dir():
            path /= LAST
        source = self._source if path is None else _located(path)
        if not (self._in_use and (last.exists() or (out / BEST).exists() or logs.has_steps(out))):
            return path
        if source is None or not (source.parent == out or out / EARLIER in source.parents):
            raise FileExistsError(
                f"fit: {out} holds an earlier run. Pass resume=True to continue it, "
                "or choose another folder"
            )
        if path is None and source == last and _stamp(last) not in (self._stamp, None):
            raise FileExistsError(
                f"fit: another run has saved in {out} since this one did. Pass resume=True to "
                "continue from there, or choose another folder"
            )
        return path

    @contextlib.contextmanager
    def loading(self, path: Path, progress: Progress) -> Iterator[None]:
        stamp = _stamp(path)  # Taken first, since another run may be saving there.
        yield
        self._source, self._stamp = _located(path), stamp
        self._place, self._rows_saved = _place(progress), 0

    def note_saved(self, path: Path, progress: Progress) -> None:
        """The run has been saved whole. If that replaced its source, it is no other run's doing."""
        if _located(path) == self._source:
            self._stamp, self._place = _stamp(path), _place(progress)

    def find_best(self, record: Record | None) -> Path | None:
        """The checkpoint of that record, in this folder or in the one that the run came from."""
        folders = [self._path] * self._in_use + ([self._source.parent] if self._source else [])
        files = (folder / BEST for folder in folders)
        return next((x for x in files if record is not None and self._record_in(x) == record), None)

    def on_start(self, state: TrainState) -> None:
        progress, last = state.progress, self._path / LAST
        serialization.save({"user_data": state.user_data}, io.BytesIO())  # Not in an hour.
        self._began = self._last_save = copy.copy(progress)
        self._unlogged = []
        if self._source != last and last.exists() and not _holds(last, progress):
            return  # The run has gone back. The folder stays as it is until there is news to save.
        self._open_logs(state)
        best = None if (self._path / BEST).exists() else self.find_best(state.monitor.record)
        if last.exists() or self._source is None:
            self._source, self._stamp = last, _stamp(last)
        if best or self._has_new_best(state):
            self._save(state, None)
        if best:  # A run that comes from another folder brings its best along.
            copy_file(best, self._path / BEST)

    def _open_logs(self, state: TrainState) -> None:
        """Epochs and validations are as the run has them, and steps are cut back to its start."""
        progress, figures = state.progress, ["loss", *state.metrics]
        with atomic_write(self._path / SETTINGS) as file:
            file.write(describe(state).encode() + b"\n")
        logs.cut_after(self._path / logs.STEPS, self._began.step)
        self._logs[logs.STEPS] = logs.Log(self._path / logs.STEPS, logs.STEP_COLUMNS)
        self._logs[logs.STEPS].write(self._unlogged)
        histories = {logs.EPOCHS: progress.epochs}
        if self._validating or progress.validations:
            histories[logs.VALIDATIONS] = progress.validations
            figures += [f"val_{name}" for name in figures]
        else:
            (self._path / logs.VALIDATIONS).unlink(missing_ok=True)  # Its rows are of later steps.
        for name, rows in histories.items():
            logs.make_hold(self._path / name, columns := [*PLACE, "lr", *figures], rows)
            self._logs[name] = logs.Log(self._path / name, columns)

    # During the run.

    def on_log(self, state: TrainState, rows: list[Row]) -> None:
        if self._logs:
            self._logs[logs.STEPS].write(rows)
        else:
            self._unlogged += rows

    def on_validation(self, state: TrainState, row: Row) -> None:
        if self._logs:
            self._logs[logs.VALIDATIONS].write([row])

    def on_epoch(self, state: TrainState, row: Row) -> None:
        if self._logs:
            self._logs[logs.EPOCHS].write([row])

    def on_settled(self, state: TrainState) -> None:
        if self._every.has_passed(self._last_save, state.progress) or self._has_new_best(state):
            self._save(state, _RECENT_ROWS)

    def on_stop(self, state: TrainState) -> None:
        # Saving all rows only once they have grown by a share keeps many short fits cheap.
        progress, rows = state.progress, _rows(state.progress)
        if rows > max(1.25 * self._rows_saved, _RECENT_ROWS) and progress.step > self._began.step:
            self._save(state, None)
        elif self._place != _place(progress) or not (self._path / LAST).exists():
            self._save(state, _RECENT_ROWS)

    def save_after(self, error: BaseException, state: TrainState, good: bool) -> None:
        """Save the step that an error left the run at, if it is a good one, and say so."""
        if not good:  # Nor is it news to a later `fit`.
            self._place = _place(state.progress)
        elif self._in_use and self._place != _place(state.progress):
            try:
                self._save(state, None)
                error.add_note(f"Step {state.progress.step} is saved in {state.out}")
            except Exception as failure:
                error.add_note(f"Step {state.progress.step} could not be saved: {failure}")

    def close(self) -> None:
        while self._logs:
            self._logs.popitem()[1].close()

    def _has_new_best(self, state: TrainState) -> bool:
        """The file has the last word: it may be from steps or figures that the run has left."""
        record = state.monitor.record
        if record is None or record.step != state.progress.step:
            return False
        if (kept := self._record_in(self._path / BEST)) is None:
            return True
        if (kept.name, kept.mode) == (record.name, record.mode):
            return record.beats(kept)
        return not state.monitor.stands_in_for(kept)

    def _record_in(self, path: Path) -> Record | None:
        if (stamp := _stamp(path)) != self._best[0]:
            self._best = stamp, None
            with contextlib.suppress(FileNotFoundError, CheckpointError, KeyError):
                self._best = stamp, Record.of(read_checkpoint(path)["monitor"])
        return self._best[1]

    def _save(self, state: TrainState, rows: int | None) -> None:
        """Write the last checkpoint, and the best if this is it."""
        progress, last, best = state.progress, self._path / LAST, self._path / BEST
        contents = state.checkpoint_state()  # It raises before anything is touched.
        if not self._logs:
            self._set_aside(FILES)
            if self._source is not None:
                self._bring_back([logs.STEPS], self._source)
            self._open_logs(state)
        for log in self._logs.values():  # A checkpoint must not outlive the rows that led to it.
            log.write([], sync=True)
        write_checkpoint(contents, last, rows)
        self._source, self._stamp, self._place = last, _stamp(last), _place(progress)
        self._rows_saved = self._rows_saved if rows else _rows(progress)
        if self._has_new_best(state):
            record, kept = state.monitor.record, self._record_in(best)
            if record and kept and (kept.name, kept.mode) != (record.name, record.mode):
                self._set_aside([BEST])
            write_checkpoint(contents, best, rows)
            self._best = _stamp(best), record
        self._last_save = copy.copy(progress)

    def _set_aside(self, names: Iterable[str]) -> None:
        (folder := next(x for x in self._earlier() if not x.exists())).mkdir(parents=True)
        _copy(names, self._path, folder)

    def _earlier(self) -> Iterator[Path]:
        return (self._path / EARLIER / str(number) for number in itertools.count(1))


def _copy(names: Iterable[str], source: Path, target: Path) -> None:
    for name in names:
        if (source / name).exists():
            copy_file(source / name, target / name)


def _rows(progress: Progress) -> int:
    return max(len(progress.epochs), len(progress.validations))


def _located(path: Path) -> Path:
    return path.parent.resolve() / path.name


def _stamp(path: Path) -> object:
    """What changes when a file is replaced, or None if there is no such file."""
    with contextlib.suppress(FileNotFoundError):
        status = os.stat(newest(path))
        return status.st_ino, status.st_mtime_ns, status.st_size
    return None


def _place(progress: Progress) -> tuple[Any, ...]:
    return progress.step, len(progress.epochs), len(progress.validations), tuple(progress.owed)


def _holds(path: Path, progress: Progress) -> bool:
    """Whether the checkpoint is from this very moment of this very run."""
    try:
        saved = Progress(**read_checkpoint(path)["progress"])
    except CheckpointError:
        return False
    return (_place(saved), saved.seconds) == (_place(progress), progress.seconds)
