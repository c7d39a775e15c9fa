"""The command's arguments."""

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import nnlite
from nnlite.cli.messages import flag, printable
from nnlite.data.files import MAX_BYTES
from nnlite.data.named import SAMPLE, SOURCES
from nnlite.runs.models import MODELS
from nnlite.runs.optimization import DECAY_STEPS, GAMMA, MOMENTUM, OPTIMIZERS, SCHEDULES
from nnlite.runs.training import BATCHES_PER_PUSH, WARM_UP


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, printable(f"nnlite: error: {message}. See {self.prog} --help") + "\n")


def _number(kind: type, allowed: Callable[[Any], bool], expected: str) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            if allowed(value := kind(text)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"got {text!r}, expected {expected}")

    return parse


def _truth(text: str) -> bool:
    if text.lower() not in ("true", "yes", "false", "no"):
        raise argparse.ArgumentTypeError(f"got {text!r}, expected true or false")
    return text.lower() in ("true", "yes")


def _delimiter(text: str) -> str:
    return {"tab": "\t", r"\t": "\t", "space": " "}.get(text, text)


_COUNT = {"metavar": "N", "type": _number(int, lambda n: 0 < n < 2**63, "a whole number above 0")}
_INDEX = {"metavar": "N", "type": _number(int, lambda n: 0 <= n < 2**63, "a whole number from 0")}
_POSITIVE = {"metavar": "X", "type": _number(float, lambda x: 0 < x < math.inf, "a number above 0")}
_FRACTION = {"metavar": "X", "type": _number(float, lambda x: 0 <= x < 1, "at least 0 and below 1")}
_SHARE = {"metavar": "X", "type": _number(float, lambda x: 0 < x < 1, "above 0 and below 1")}
_SWITCH = {"action": "store_true"}
_COLUMNS = {"metavar": "COLUMN", "nargs": "+", "action": "extend"}
_TRUTH = {"metavar": "true|false", "type": _truth}
_DATA = f"a table, an .npz file, a folder of IDX files, or one of {', '.join([*SOURCES, SAMPLE])}"


def _add(group: Any, name: str, text: str, kind: Any = None, **options: Any) -> None:
    shown = " (default: %(default)s)" * ("default" in options)
    group.add_argument(flag(name), help=text + shown, **(kind or {}), **options)


def parser() -> argparse.ArgumentParser:
    main = _Parser(prog="nnlite", description="Train a neural network, and predict with it.")
    main.add_argument("--version", action="version", version=f"nnlite {nnlite.__version__}")
    commands = main.add_subparsers(dest="command", required=True)

    def command(name: str, text: str, usage: str = "") -> argparse.ArgumentParser:
        usage = f"nnlite {name} {usage}"
        return commands.add_parser(
            name,
            help=text,
            description=text,
            usage=usage,
            prog=f"nnlite {name}",
            allow_abbrev=False,
        )

    _train(command("train", "Train a model, and test it.", "[DATA] [options]"))
    _predict(
        command("predict", "Write a trained model's predictions as CSV.", "DIR DATA [options]")
    )
    _export(command("export", "Write a trained model as an ONNX file.", "DIR [options]"))
    run = command(
        "run",
        "Run a PyTorch program, with torch and torchvision resolving to nnlite.",
        "(SCRIPT | -m MODULE | -c CODE) [the program's arguments]",
    )
    run.add_argument("program", metavar="SCRIPT", help="as python takes it")
    command("info", "Print versions, vector width, threads and devices.")
    return main


def _train(train: argparse.ArgumentParser) -> None:
    train.add_argument("data", metavar="DATA", nargs="?", help=f"{_DATA} (the default)")
    _add(train, "model", "by default cnn for images, and tabular for rows", choices=MODELS)
    _add(
        train,
        "epochs",
        "passes over the training samples (default: 3; for tabular, by the rows)",
        _COUNT,
    )
    _add(train, "batch_size", "samples in a step (default: 64; for tabular, by the rows)", _COUNT)
    _add(train, "seed", "for the weights, the order and dropout", _INDEX, default=0)
    _device(train)

    data = train.add_argument_group("labels, test and validation data")
    _add(data, "label", "a column's name or position from 0, or an array's name", metavar="COLUMN")
    _add(data, "ignore", "columns to leave out", _COLUMNS)
    _add(data, "keep", "columns to use although they look like ids or free text", _COLUMNS)
    _add(data, "categories", "columns whose numbers are names, such as postcodes", _COLUMNS)
    _add(data, "test_inputs", "an .npz file's array of inputs to test on", metavar="NAME")
    _add(data, "test_label", "the array of their labels", metavar="NAME")
    _add(
        data, "test", "samples to test on; by default a fifth of a file is held out", metavar="FILE"
    )
    _add(data, "task", "by default judged from the labels", choices=["classify", "regress"])
    _add(
        data,
        "validate",
        "hold out this share of the training samples, and keep the weights that do best on it",
        _SHARE,
    )
    _add(data, "validate_every", "validate every N steps or pushes, as after each epoch", _COUNT)

    updates = train.add_argument_group("updates")
    _add(
        updates, "optimizer", "the update rule", type=str.lower, choices=OPTIMIZERS, default="adam"
    )
    _add(updates, "lr", "the highest learning rate; each optimizer has its own default", _POSITIVE)
    _add(updates, "momentum", f"for sgd (default: {MOMENTUM}) and rmsprop", _FRACTION)
    _add(updates, "weight_decay", "the penalty on large weights", _FRACTION, default=0.0)
    _add(updates, "schedule", "how the rate falls", choices=SCHEDULES, default="sawtooth")
    _add(
        updates,
        "decay_steps",
        f"steps until the rate is halved, or is gamma times itself (default: {DECAY_STEPS})",
        _COUNT,
    )
    _add(updates, "gamma", f"for the step and exponential schedules (default: {GAMMA})", _POSITIVE)
    _add(updates, "clip_value", "limit each element of the gradient", _POSITIVE)
    _add(updates, "clip_tensor_norm", "limit the norm of each parameter's gradient", _POSITIVE)
    _add(updates, "clip_norm", "limit the norm of the whole gradient", _POSITIVE)
    _add(updates, "capture", "record the forward and backward passes, and replay them", _SWITCH)

    ranks = train.add_argument_group("several processes, started by mpiexec")
    _add(
        ranks,
        "distributed",
        "sync averages a batch from each; async makes rank 0 a parameter server",
        choices=["sync", "async"],
    )
    _add(ranks, "batches_per_push", f"for async (default: {BATCHES_PER_PUSH})", _COUNT)
    _add(ranks, "max_age", "drop pushes more updates old (default: 4 for each worker)", _INDEX)
    _add(ranks, "warm_up", f"batches that the server trains on alone (default: {WARM_UP})", _INDEX)

    run = train.add_argument_group("the run's folder")
    _add(run, "out", "by default a new numbered folder in runs/", metavar="DIR", type=Path)
    _add(run, "save_every", "save every N steps, and not only after each epoch", _COUNT)
    earlier = run.add_mutually_exclusive_group()
    _add(earlier, "resume", "continue the run in --out, or start it if there is none", _SWITCH)
    _add(earlier, "overwrite", "replace the run in --out", _SWITCH)
    _add(run, "plots", "draw the curves and a confusion matrix; needs matplotlib", _SWITCH)
    _add(run, "tensorboard", "write TensorBoard events; needs tensorboardX", _SWITCH)
    _reading(train)


def _predict(predict: argparse.ArgumentParser) -> None:
    predict.add_argument("folder", metavar="DIR", type=Path, help="a finished run's folder")
    predict.add_argument("data", metavar="DATA", help=f"an IDX file, {_DATA}")
    _add(predict, "out", "by default standard output", metavar="FILE", type=Path)
    _add(predict, "overwrite", "replace that file", _SWITCH)
    _device(predict)
    _reading(predict)


def _export(export: argparse.ArgumentParser) -> None:
    export.add_argument("folder", metavar="DIR", type=Path, help="a finished run's folder")
    _add(export, "out", "by default DIR/model.onnx", metavar="FILE", type=Path)
    _add(export, "overwrite", "replace that file", _SWITCH)


def _device(command: argparse.ArgumentParser) -> None:
    devices = ["cpu", "cuda", "auto"]
    _add(command, "device", "auto takes a GPU if there is one", choices=devices, default="cpu")


def _reading(command: argparse.ArgumentParser) -> None:
    files = command.add_argument_group("reading files; an error says when one of these is needed")
    _add(files, "download", "fetch a named data set that is not here yet", _SWITCH)
    _add(files, "header", "whether a table has a row of names", _TRUTH)
    _add(files, "delimiter", "a character, tab or space", metavar="MARK", type=_delimiter)
    _add(files, "decimal", "a point or a comma", metavar="MARK", choices=[".", ","])
    _add(files, "skip_rows", "lines above the table", _INDEX)
    _add(files, "encoding", "such as cp1251", metavar="NAME")
    _add(files, "day_first", "whether 01/02/2024 is in February", _TRUTH)
    _add(files, "missing", "other spellings of a gap, such as -999", _COLUMNS | {"metavar": "TEXT"})
    _add(files, "inputs", "an .npz file's array of inputs", metavar="NAME")
    _add(files, "max_bytes", "the limit on an unpacked file", _COUNT, default=MAX_BYTES)
