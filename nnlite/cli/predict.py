"""`nnlite predict`."""

import csv
import io
import math
import sys
from argparse import Namespace
from pathlib import Path

import numpy as np

import nnlite
from nnlite import Tensor, nn
from nnlite.cli import runs
from nnlite.cli.info import choose_device
from nnlite.cli.messages import say
from nnlite.cli.preparation import Preparation
from nnlite.cli.samples import read_inputs
from nnlite.cli.train import TEST_BATCH
from nnlite.core.files import atomic_write
from nnlite.data import DataLoader
from nnlite.data.cells import as_text, is_number
from nnlite.train import Trainer
from nnlite.train.run_folder import LAST


def run(args: Namespace) -> None:
    if args.out is not None and args.out.is_file() and not args.overwrite:
        raise ValueError(f"{args.out} exists. Pass --overwrite or another --out")
    preparation, model = load_run(runs.finished(args.folder))
    model.to(choose_device(args.device))
    dtype = np.dtype(preparation.table_dtype)
    stored = read_inputs(args.data, preparation.columns, preparation.classes, args, dtype)
    inputs = preparation.inputs(args.data, stored)
    outputs = Trainer(model).predict(DataLoader(inputs, TEST_BATCH))
    if not (finite := np.isfinite(outputs.numpy()).all(1)).all():
        raise ValueError(
            f"{args.data}: sample {finite.argmin() + 1} is so far from the training data "
            "that the model's output is not finite"
        )
    content = _as_csv(preparation, outputs).encode()
    if args.out is None:
        sys.stdout.buffer.write(content)
    else:
        with atomic_write(args.out) as file:
            file.write(content)
        say(f"Wrote {len(inputs):,} predictions to {args.out}")


def load_run(folder: Path) -> tuple[Preparation, nn.Module]:
    if not (folder / runs.MODEL).exists():
        advice = ". Finish its run with nnlite train --resume" * (folder / LAST).exists()
        raise ValueError(f"{folder} has no {runs.MODEL}, expected a finished run's folder{advice}")
    preparation = Preparation.read(folder / runs.PREPARATION)
    model, weights = preparation.new_model(), nnlite.load(folder / runs.MODEL, map_location="cpu")
    try:
        model.load_state_dict(weights)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"{folder / runs.MODEL} is from another run: {error}") from error
    return preparation, model


def _as_csv(preparation: Preparation, outputs: Tensor) -> str:
    text, classes = io.StringIO(), preparation.classes or []
    # Where a spreadsheet parts cells at semicolons or tabs, a formula could start after one.
    risky = set("".join(classes)) & set(";\t\r")
    writer = csv.writer(
        text, lineterminator="\n", quoting=csv.QUOTE_ALL if risky else csv.QUOTE_MINIMAL
    )
    if classes:
        names = [x if is_number(x) or x.startswith("'") else as_text(x) for x in classes]
        chances, chosen = outputs.softmax(1).max(1)
        writer.writerow(["prediction", "probability"])
        pairs = zip(chosen.tolist(), chances.tolist(), strict=True)
        writer.writerows((names[i], f"{chance:.4f}") for i, chance in pairs)
    else:
        values = outputs.double() * preparation.target_scale + preparation.target_mean
        writer.writerow(["prediction"])
        # Of a target such as a time, the first digits are all offset.
        offset = abs(preparation.target_mean) / preparation.target_scale
        digits = min(9 + int(math.log10(max(offset, 1))), 17)
        writer.writerows([f"{value:.{digits}g}"] for (value,) in values.tolist())
    return text.getvalue()
