"""DATA as arrays: what kind of thing it names, and the samples in it."""

from __future__ import annotations

import os
from argparse import Namespace
from typing import Any, NamedTuple

import numpy as np

from nnlite import data
from nnlite.cli import columns
from nnlite.cli.columns import Columns
from nnlite.cli.messages import flag
from nnlite.core.device import Array
from nnlite.core.dtypes import DType
from nnlite.core.files import recognise
from nnlite.data import idx, named
from nnlite.data.files import open_bytes
from nnlite.data.labels import Task

#: The usual names of an .npz file's inputs and labels, in lower case.
_PAIRS = [("x", "y"), ("images", "labels"), ("features", "labels"), ("data", "target")]
_PATTERNS = {"train": ("{}_train", "train_{}", "{}"), "test": ("{}_test", "test_{}")}
_NO_TABLES = {
    "folder": "a folder. Give one of its files",
    "named": "a set of images",
    "idx": "an IDX file",
    "npz": "a zip archive. If it is a spreadsheet, save it as CSV",
}


class Samples(NamedTuple):
    #: Where they are from, for messages.
    source: str
    inputs: Array
    #: Numbers, or places in `classes`.
    labels: Array
    classes: list[str] | None = None
    columns: Columns | None = None

    def take(self, rows: Array) -> Samples:
        return self._replace(inputs=self.inputs[rows], labels=self.labels[rows])


def read_train_and_test(args: Namespace, dtype: DType) -> tuple[Samples, Samples | None]:
    """The samples in DATA, and those to test on if DATA or --test has any. Tables get `dtype`."""
    source = args.data or named.SAMPLE
    kind = _kind(source) if args.data else "named"
    if kind == "table":
        table, layout = columns.read_first(source, args, dtype)
        assert table.labels is not None
        train, test = Samples(source, table.features, table.labels, table.classes, layout), None
    else:
        _refuse_table_options(source, kind, args, "label", "ignore")
        train, test = _read_arrays(source, kind, args)
    return train, test if args.test is None else _read_test(args.test, train, args, dtype)


def read_inputs(
    source: str,
    trained_on: Columns | None,
    classes: list[str] | None,
    args: Namespace,
    dtype: DType,
) -> Array:
    """The inputs to predict for: of a set that has two parts, the test part."""
    kind = _kind(source)
    if kind == "table":
        return columns.read_matching(
            source, trained_on, args, dtype, labelled=False, classes=classes
        ).features
    _refuse_table_options(source, kind, args)
    if kind == "named":
        return data.load_dataset(source, download=args.download).test_images
    if kind == "npz":
        arrays = _read_npz(source, args)
        names = [x for split in ("test", "train") for x, _ in _names(split) if x in arrays]
        if not names and len(arrays) > 1:
            raise ValueError(f"{source} has the arrays {list(arrays)}, expected one named x")
        return _checked(source, arrays[next(iter(names or arrays))])
    path = idx.find_idx(source, "test", "images") if kind == "folder" else source
    return _checked(source, data.read_idx(path, max_bytes=args.max_bytes))


def _kind(source: str) -> str:
    """Judged by content. A path comes before a data set of the same name."""
    if os.path.isdir(source):
        return "folder"
    if not os.path.exists(source):
        names = [*named.SOURCES, named.SAMPLE]
        if source in names:
            return "named"
        raise ValueError(f"{source} is no file or folder, nor one of {', '.join(names)}")
    if os.path.isfile(source):
        with open(source, "rb") as file:
            if recognise(file.read(512)) == "a zip archive":
                return "npz"
    with open_bytes(source, "a table, IDX or an .npz archive") as content:
        return "idx" if idx.starts_as_idx(content.read(4)) else "table"


def _refuse_table_options(source: str, kind: str, args: Namespace, *more: str) -> None:
    got = f"{source} is {_NO_TABLES[kind]}"
    if args.data is None:  # --ignore takes every word after it.
        got = "got no DATA. Put it before the options"
    for option in (*more, *columns.FORMAT_OPTIONS):
        if getattr(args, option) is not None:
            raise ValueError(f"{flag(option)} is for tables, and {got}")


def _read_arrays(source: str, kind: str, args: Namespace) -> tuple[Samples, Samples | None]:
    if kind == "idx":
        raise ValueError(f"{source} is one IDX file, expected the folder with images and labels")
    if kind == "npz":
        arrays = _read_npz(source, args)
        train, test = (_pair(source, arrays, split) for split in ("train", "test"))
        if (first := train or test) is None:
            raise ValueError(
                f"{source} has the arrays {list(arrays)}, expected x and y, "
                "or x_train, y_train, x_test and y_test"
            )
        return first, test if train else None
    if kind == "folder":
        sets = data.read_idx_folder(source, max_bytes=args.max_bytes)
    else:
        sets = data.load_dataset(source, download=args.download)
    return _labelled(source, *sets[:2]), _labelled(f"{source} (test)", *sets[2:])


def _read_test(source: str, train: Samples, args: Namespace, dtype: DType) -> Samples:
    if (kind := _kind(source)) != "table":
        first, second = _read_arrays(source, kind, args)
        return second or first
    task: Task | None = "classify" if train.classes else args.task
    table = columns.read_matching(source, train.columns, args, dtype, labelled=True, task=task)
    assert table.labels is not None
    return Samples(source, table.features, table.labels, table.classes)


def _read_npz(source: str, args: Namespace) -> dict[str, Array]:
    return {name.lower(): x for name, x in data.read_npz(source, max_bytes=args.max_bytes).items()}


def _names(split: str) -> list[tuple[str, str]]:
    return [(form.format(x), form.format(y)) for form in _PATTERNS[split] for x, y in _PAIRS]


def _pair(source: str, arrays: dict[str, Array], split: str) -> Samples | None:
    for x, y in _names(split):
        if x in arrays and y in arrays:
            return _labelled(f"{source} ({x})", arrays[x], arrays[y])
    return None


def _labelled(source: str, inputs: Array, labels: Any) -> Samples:
    inputs = _checked(source, inputs)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    if labels.shape != inputs.shape[:1] or labels.dtype.kind not in "biufSU":
        raise ValueError(
            f"{source}: got {labels.dtype} labels of shape {labels.shape}, expected "
            f"{len(inputs)} numbers, names or one-hot rows"
        )
    if labels.dtype.kind in "SU":
        names, places = np.unique(labels, return_inverse=True)
        classes = [
            x.decode(errors="replace") if isinstance(x, bytes) else x for x in names.tolist()
        ]
        return Samples(source, inputs, places, classes)
    return Samples(source, inputs, _checked(f"{source}, labels", labels)[:, 0])


def _checked(source: str, inputs: Array) -> Array:
    """Rows or images of finite numbers. A vector becomes rows of one."""
    if inputs.dtype.kind not in "biuf" or not 1 <= inputs.ndim <= 4 or inputs.size == 0:
        raise ValueError(
            f"{source}: got {inputs.dtype} of shape {inputs.shape}, "
            "expected rows or images of numbers"
        )
    if inputs.dtype.kind == "f" and not (finite := np.isfinite(inputs)).all():
        place = np.unravel_index(finite.argmin(), inputs.shape)
        raise ValueError(f"{source}: got {inputs[place]} in sample {place[0]}, expected a number")
    return inputs[:, None] if inputs.ndim == 1 else inputs
