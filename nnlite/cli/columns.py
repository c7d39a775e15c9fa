"""Which columns of a table a run was trained on, and where those are in another table."""

import logging
from argparse import Namespace
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from nnlite.core.dtypes import DType, float64
from nnlite.data.labels import Task
from nnlite.data.tables import Table, TableFile

FORMAT_OPTIONS = ("header", "delimiter", "decimal", "skip_rows", "encoding")
_log = logging.getLogger("nnlite.cli")


class Columns(NamedTuple):
    #: The name of every column of the training table, or None for each if it had no header.
    names: list[str | None]
    #: Positions in that list.
    features: list[int]
    label: int


def read_first(path: str, args: Namespace, dtype: DType) -> tuple[Table, Columns]:
    """The training table, with its columns chosen by --label and --ignore."""
    given = args.ignore or []
    file = _open(path, [args.label or "", *given, *",".join(given).split(",")], args)
    cells = file.layout.columns
    if args.label is None:
        raise ValueError(f"{path} is a table, so --label must be {file.choices()}")
    ignore = [part for text in given for part in ([text] if file.has(text) else text.split(","))]
    features, label = file.choose(args.label, ignore, None)
    assert label is not None
    place = {cell: position for position, cell in enumerate(cells)}
    names = [file.name(cell) if file.layout.names else None for cell in cells]
    chosen = Columns(names, [place[cell] for cell in features], place[label])
    return file.read(features, label, args.task, dtype, can_ignore=True), chosen


def read_matching(
    path: str,
    trained: Columns | None,
    args: Namespace,
    dtype: DType,
    labelled: bool,
    task: Task | None = None,
    classes: list[str] | None = None,
) -> Table:
    """The same columns of another table, with or without the label."""
    if trained is None:  # The run was trained on arrays, so every column is an input.
        if labelled:
            raise ValueError(f"--test {path} is a table, expected arrays, as in the training data")
        file = _open(path, [], args)
        return file.read(*file.choose(None, [], None), dtype=dtype)
    wanted = [*trained.features, *([trained.label] if labelled else [])]
    names = [name for i in wanted if (name := trained.names[i]) is not None]
    file = _open(path, names, args)
    if names and file.layout.names:
        if missing := [name for name in names if not file.has(name)]:
            more = f" and {len(missing) - 5} more" * (len(missing) > 5)
            raise ValueError(f"{path} lacks the training data's columns {missing[:5]}{more}")
        if [file.name(cell) for cell in file.layout.columns] == trained.names:
            found = [file.layout.columns[i] for i in wanted]  # Right even where names repeat.
        else:
            found, _ = file.choose(None, [], names)
    else:
        place = _by_position(file, trained, wanted)
        if not labelled and trained.label in place:
            _check_left_out(file, place[trained.label], classes)
        found = [place[i] for i in wanted]
    features, label = (found[:-1], found[-1]) if labelled else (found, None)
    return file.read(features, label, task, dtype)


def _by_position(file: TableFile, trained: Columns, wanted: list[int]) -> dict[int, int]:
    """With no names to go by: all the training columns, all but the label, or just those wanted."""
    cells, _ = file.choose(None, [], None)
    every = range(len(trained.names))
    unlabelled = [i for i in every if i != trained.label or i in wanted]
    for present in (every, unlabelled, sorted(wanted)):
        if len(present) == len(cells):
            return dict(zip(present, cells, strict=True))
    raise ValueError(
        f"{file.path} has {len(cells)} columns and no names to match them by, expected "
        f"{len(every)} as in the training data"
        + f", or its {len(wanted)} in use"
        * (len(wanted) < len(every))
    )


def _check_left_out(file: TableFile, cell: int, classes: list[str] | None) -> None:
    """If this table has its label elsewhere, every input would be taken for its neighbour."""
    try:
        distinct = len(np.unique(file.read([cell], None, dtype=float64).features)) if classes else 0
    except ValueError:  # Names, or blanks for labels that are not known.
        distinct = 0
    if classes and distinct > 2 * len(classes):
        raise ValueError(
            f"{file.path}, column {cell + 1}: got {distinct:,} distinct numbers where the training "
            f"data has its {len(classes)} classes. Order the columns as there, or delete the labels"
        )
    _log.info("%s: took column %d for the label, as in the training data", file.path, cell + 1)


def _open(path: str, names: Iterable[str], args: Namespace) -> TableFile:
    options = {name: x for name in FORMAT_OPTIONS if (x := getattr(args, name)) is not None}
    return TableFile(path, names, max_bytes=args.max_bytes, **options)
