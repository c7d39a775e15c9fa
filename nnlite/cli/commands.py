"""`train`, `predict` and `export`: each calls `nnlite.runs`, and prints."""

import sys
from pathlib import Path
from typing import Any

from nnlite import runs
from nnlite.cli.info import choose_device
from nnlite.cli.messages import printable, say
from nnlite.core.files import atomic_write
from nnlite.runs.folder import EXPORTED, MODEL


def train(device: str, **options: Any) -> None:
    if "data" not in options and ("label" in options or "ignore" in options):
        raise ValueError("got no DATA. Put it before the options")  # --ignore takes every word.
    if (run := runs.train(device=choose_device(device), **options)) is None:
        return
    guess = "the commonest class" if run.preparation.classes else "the mean"
    for name, value in run.summary.items():
        part, _, figure = name.partition("_")
        if figure in ("accuracy", "r2", "mse") and value is not None:
            how = f", by always guessing {guess}" * (part == "baseline")
            print(f"{part} {figure}: {value:{'.2%' if figure == 'accuracy' else '.4g'}}{how}")
    print(printable(f"saved {run.folder / MODEL}"))


def predict(
    folder: Path, device: str, out: Path | None = None, overwrite: bool = False, **options: Any
) -> None:
    _refuse_existing(out, overwrite)
    run = runs.Run(folder)
    run.model.to(choose_device(device))
    content = run.to_csv(predictions := run.predict(**options)).encode()
    if out is None:
        sys.stdout.buffer.write(content)
        return
    with atomic_write(out) as file:
        file.write(content)
    say(f"Wrote {len(predictions.values):,} predictions to {out}")


def export(folder: Path, out: Path | None = None, overwrite: bool = False) -> None:
    _refuse_existing(out := out or folder / EXPORTED, overwrite)
    say(f"Wrote {out}. {runs.Run(folder).export(out)}")


def _refuse_existing(out: Path | None, overwrite: bool) -> None:
    if out is not None and out.is_file() and not overwrite:
        raise ValueError(f"{out} exists. Pass --overwrite or another --out")
