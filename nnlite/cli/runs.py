"""A run's folder: a new one, one to resume, or one to replace on request."""

import contextlib
import itertools
import json
import os
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from nnlite.cli.messages import flag
from nnlite.core.files import atomic_write
from nnlite.train import read_checkpoint
from nnlite.train.callbacks.checkpoints import BEST, LAST
from nnlite.train.callbacks.csv_logs import FILES

MODEL, PREPARATION, SUMMARY = "model.safetensors", "preparation.json", "summary.json"
CURVES, CONFUSION = "curves.png", "confusion.png"
_RESULTS = (SUMMARY, MODEL, PREPARATION, BEST)
_ALL = (*_RESULTS, CURVES, CONFUSION, *FILES, "run.json", LAST)


def check_folder(args: Namespace) -> None:
    """Raise if training in --out would overwrite something unasked."""
    if args.out is None:
        if args.resume or args.overwrite:
            raise ValueError(f"{'--resume' if args.resume else '--overwrite'} needs --out DIR")
        return
    if args.out.exists() and not args.out.is_dir():
        raise ValueError(f"--out {args.out} is a file, expected a folder")
    if args.overwrite or (args.resume and (args.out / LAST).exists()):
        return
    if found := [
        name for name in (_RESULTS if args.resume else _ALL) if (args.out / name).exists()
    ]:
        way = f"It has no {LAST} to resume from, so pass" if args.resume else "Pass --resume,"
        raise ValueError(
            f"{args.out} holds an earlier run's {found[0]}. {way} --overwrite or another --out"
        )


@contextlib.contextmanager
def claimed(args: Namespace) -> Iterator[Path]:
    """The run's folder, which no other run can take until the block ends."""
    folder: Path = args.out or _new_folder()
    folder.mkdir(parents=True, exist_ok=True)
    with _locked(folder):
        check_folder(args)
        for name in _ALL if args.overwrite else ():
            (folder / name).unlink(missing_ok=True)
        yield folder


def _new_folder() -> Path:
    os.makedirs("runs", exist_ok=True)
    last = max((int(name) for name in os.listdir("runs") if name.isdecimal()), default=0)
    for number in itertools.count(last + 1):
        with contextlib.suppress(FileExistsError):  # Another run may have just taken it.
            (folder := Path("runs", str(number))).mkdir()
            break
    return folder


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    with contextlib.ExitStack() as held:
        if sys.platform != "win32":
            import fcntl

            descriptor = os.open(folder, os.O_RDONLY)
            held.callback(os.close, descriptor)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise ValueError(f"{folder} is in use by another nnlite train") from None
            except OSError:  # Some network file systems have no locks.
                pass
        yield


def resumed_step(folder: Path, identity: Mapping[str, Any], epochs: int) -> int:
    """The step that the folder's run has reached, if it is the run that `identity` describes."""
    if not (folder / LAST).exists():
        return 0
    checkpoint = read_checkpoint(folder / LAST)
    saved, refusal = checkpoint["user_data"], f"cannot resume {folder}: it was trained"
    if not identity.keys() <= saved.keys():
        raise ValueError(f"{refusal} by another program than nnlite train")
    if saved["data"] != identity["data"]:
        raise ValueError(f"{refusal} on other data, columns or test samples")
    for name, value in identity["settings"].items():
        if (before := saved["settings"].get(name)) != value:
            then = f"without {flag(name)}" if before is None else f"with {flag(name)} {before}"
            raise ValueError(
                f"{refusal} {then}, and now it is {'unset' if value is None else value}"
            )
    progress = checkpoint["progress"]
    if (begun := progress["epoch"] + (progress["batch"] > 0)) > epochs:
        raise ValueError(f"{refusal} into epoch {begun:,}, and --epochs now gives only {epochs:,}")
    return int(progress["step"])


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(content, indent=2, allow_nan=False).encode() + b"\n")
