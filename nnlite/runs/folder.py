"""A run's folder: a new one, one to resume, or one to replace on request.

A run that replaces another trains in a subfolder. Once it has a model, one rename marks it as the
finished one, and its files are copied up. The next run completes a copy that was cut short.
"""

import contextlib
import itertools
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from nnlite.core.files import atomic_write, copy_file, locked, rename
from nnlite.runs.options import Options
from nnlite.train import read_checkpoint
from nnlite.train.run_folder import BEST, FILES, LAST, lock_folder

MODEL, PREPARATION, SUMMARY = "model.safetensors", "preparation.json", "summary.json"
CURVES, CONFUSION, EXPORTED = "curves.png", "confusion.png", "model.onnx"
_RESULTS = (SUMMARY, MODEL, PREPARATION, BEST)
_ALL = (*_RESULTS, CURVES, CONFUSION, *FILES)
_REPLACEMENT, _FINISHED = "replacement-", ".finished"


def check_options(options: Options) -> None:
    """Raise if training in `options.out` would overwrite something unasked."""
    out, resume = options.out, options.resume
    if out is None:
        if resume or options.overwrite:
            raise ValueError(f"`{'resume' if resume else 'overwrite'}=True` needs `out=DIR`")
        return
    if resume and options.overwrite:
        raise ValueError("got both `resume=True` and `overwrite=True`, expected one")
    if out.is_file() or not (options.overwrite or (resume and _resumable(out))):
        check_free(out, resume, "`overwrite=True`")


def check_free(out: Path, resume: bool, other_way: str) -> None:
    """Raise unless a new run can start there. One that was to resume may leave its logs behind."""
    if out.exists() and not out.is_dir():
        raise ValueError(f"{out} is a file, expected a folder")
    if found := result_in(out, _RESULTS if resume else _ALL):
        way = f"It has no {LAST} to resume from, so pass" if resume else "Pass `resume=True`,"
        raise ValueError(
            f"{out} holds an earlier run's {found}. {way} {other_way} or another `out=`"
        )


def result_in(out: Path, names: Iterable[str] = (*_RESULTS, LAST)) -> str | None:
    return next((name for name in names if (out / name).exists()), None)


def finished(folder: Path) -> Path:
    """Where the files of the folder's finished run are."""
    return folder / _FINISHED if (folder / _FINISHED).exists() else folder


def find_resumed(options: Options, asked: Mapping[str, Any]) -> tuple[Path | None, Any]:
    """The folder that a resumed run goes on in, and what that run chose.

    Of a run and its unfinished replacements, that is the newest with these settings.
    """
    found: list[tuple[Path | None, Any]] = []
    settings = {name: x for name, x in asked.items() if x is not None or name != "batch_size"}
    for folder in _resumable(options.out) if options.out and options.resume else ():
        saved = read_checkpoint(finished(folder) / LAST)["user_data"]
        if not {"data", "settings"} <= saved.keys():
            raise ValueError(
                f"cannot resume {folder}: it was trained by another program than nnlite train"
            )
        found.append((folder, {name: saved.get(name) for name in ("settings", "table_dtype")}))
        if all(saved["settings"].get(name) == x for name, x in settings.items()):
            return found[-1]
    return found[0] if found else (None, {})


def _replacements(out: Path) -> dict[int, Path]:
    found = {path.name.removeprefix(_REPLACEMENT): path for path in out.glob(f"{_REPLACEMENT}*/")}
    return {int(number): path for number, path in found.items() if number.isdecimal()}


def _resumable(out: Path) -> list[Path]:
    if (out / _FINISHED).exists():
        return [out]
    newest_first = [path for _, path in sorted(_replacements(out).items(), reverse=True)]
    return [folder for folder in (*newest_first, out) if (folder / LAST).exists()]


@contextlib.contextmanager
def claimed(options: Options, resumed: Path | None) -> Iterator[tuple[Path, Path]]:
    """The run's folder, and the one to train in. No other run can take them meanwhile."""
    out = options.out or _new_folder()
    out.mkdir(parents=True, exist_ok=True)
    with locked(out / ".command.lock", busy=f"{out} is in use by another run"):
        with lock_folder(out):
            _copy_up(out)
        check_options(options)
        folder = resumed or out
        if options.overwrite and result_in(out, _ALL):
            folder = out / f"{_REPLACEMENT}{max(_replacements(out), default=0) + 1}"
        if folder == out:
            yield out, out
            return
        with lock_folder(out):
            try:
                yield out, folder
            except BaseException:
                if not (folder / LAST).exists():
                    shutil.rmtree(folder, ignore_errors=True)
                raise
            rename(folder, out / _FINISHED)
            _copy_up(out)


def _copy_up(out: Path) -> None:
    """Put a finished replacement in the place of the run before it. It is safe to do again."""
    if not (new := out / _FINISHED).exists():
        return
    for name in (*_ALL, EXPORTED):
        if not (new / name).exists():
            (out / name).unlink(missing_ok=True)
    for path in new.glob("[!.]*"):
        if path.is_file():
            copy_file(path, out / path.name)
    for folder in _replacements(out).values():
        shutil.rmtree(folder)
    shutil.rmtree(spent := out / f"{_FINISHED}.spent", ignore_errors=True)
    rename(new, spent)
    shutil.rmtree(spent)


def _new_folder() -> Path:
    os.makedirs("runs", exist_ok=True)
    last = max((int(name) for name in os.listdir("runs") if name.isdecimal()), default=0)
    for number in itertools.count(last + 1):
        with contextlib.suppress(FileExistsError):  # Another run may have just taken it.
            (folder := Path("runs", str(number))).mkdir()
            break
    return folder


def resumed_step(folder: Path, identity: Mapping[str, Any], epochs: int) -> int:
    """The step that the folder's run has reached, if it is the run that `identity` describes."""
    if not (folder / LAST).exists():
        return 0
    checkpoint = read_checkpoint(folder / LAST)
    saved, refusal = checkpoint["user_data"], f"cannot resume {folder}: it was trained"
    if saved["data"] != identity["data"]:
        raise ValueError(f"{refusal} on other data, columns or test samples")
    require_same(folder, saved["settings"], identity["settings"])
    progress = checkpoint["progress"]
    if (begun := progress["epoch"] + (progress["batch"] > 0)) > epochs:
        raise ValueError(f"{refusal} into epoch {begun:,}, and `epochs=` now gives only {epochs:,}")
    return int(progress["step"])


def require_same(folder: Path, saved: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
    for name, value in settings.items():
        if (before := saved.get(name)) != value:
            then = f"without `{name}=`" if before is None else f"with `{name}={before}`"
            now = f"now it is {'unset' if value is None else value}"
            raise ValueError(f"cannot resume {folder}: it was trained {then}, and {now}")


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """A figure that is not finite becomes null, since JSON has no word for it."""
    plain = json.loads(json.dumps(content, default=float), parse_constant=lambda _: None)
    with atomic_write(path) as file:
        file.write(json.dumps(plain, indent=2).encode() + b"\n")
