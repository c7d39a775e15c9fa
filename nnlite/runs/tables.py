"""A table as samples: the one that a run is trained on, and others with the same columns."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from nnlite.core.device import Array
from nnlite.data.cells import NO_NUMBER
from nnlite.data.table_file import TableFile, is_word
from nnlite.data.tables import side_by_side
from nnlite.runs import columns
from nnlite.runs.options import Options, Reading
from nnlite.runs.samples import Column, Samples, Schema

_KINDS = ("number", "category", "date")
_log = logging.getLogger("nnlite.runs")


def read_first(path: str, options: Options, notes: list[str], every_column: bool) -> Samples:
    """The training table. `notes` gets a line for each thing that is left out."""
    named = [*options.ignore, *options.keep, *options.categories]
    file = _open(path, [options.label, *named, *",".join(map(str, named)).split(",")], options)
    label, position = file.find(options.label), {place: i for i, place in enumerate(file.columns)}
    ignore, keep, categories = (
        _find(file, given) for given in (options.ignore, options.keep, options.categories)
    )
    places = [i for i in file.columns if i != label and i not in ignore]
    numeric = [i for i in places if i not in categories]
    numbers, texts = file.read(numeric, {label, *categories}, options.missing)
    names = [file.name(i) if file.layout.names else None for i in file.columns]
    schema, wanted = Schema(names, [], position[label], [], list(options.missing)), {}
    for i in places:
        name = file.name(i)
        if i in categories:
            kind = "category"
        elif file.is_row_index(i):
            kind = columns.ROW_NUMBER
        elif i in texts:
            kind = columns.judge_text(texts[i])
        else:
            alone = every_column or len(places) == 1
            kind = "number" if alone else columns.judge_numbers(numbers[i], name)
        if kind not in _KINDS and i in keep:
            kind = "category" if i in texts else "number"
        if kind in _KINDS:
            wanted[i] = Column(kind)
            schema.features.append(position[i])
        else:
            title, spelled = schema.title(position[i]), file.spell(i)
            notes.append(f"{title}: left out as {kind}. To use it, pass `keep={spelled}`")
    if not wanted:
        raise ValueError(". ".join([f"{path}: no column is left for the features", *notes[:3]]))
    samples = _inputs(file, schema, wanted, numbers, texts, options)
    known = list(set(texts[label]) - {""}) if every_column or label in keep else []
    return _with_labels(samples, file, label, texts[label], known, options.task, notes)


def read_matching(
    path: str,
    trained: Schema,
    options: Reading,
    classes: list[str] | None,
    notes: list[str] | None = None,
    task: str | None = None,
) -> Samples:
    """The same columns of another table, and the label too if there are `notes` to add to."""
    needed = [*trained.features, *[trained.label] * (notes is not None)]
    names = [name for i in needed if (name := trained.names[i]) is not None]
    file = _open(path, names, options)
    if not (names and file.layout.names):
        places = _by_position(file, trained, needed, classes)
    elif lacking := [name for name in names if not file.named(name)]:
        more = f" and {len(lacking) - 5} more" * (len(lacking) > 5)
        raise ValueError(f"{path} lacks the training data's columns {lacking[:5]}{more}")
    elif list(map(file.name, file.columns)) == trained.names:
        places = [file.columns[i] for i in needed]  # Right even where names repeat.
    else:
        places = file.find_all(names)
    wanted = dict(zip(places, trained.columns, strict=False))
    numeric = [i for i, column in wanted.items() if column.kind == "number"]
    missing = [*trained.missing, *options.missing]
    numbers, texts = file.read(numeric, set(places).difference(numeric), missing)
    samples = _inputs(file, trained, wanted, numbers, texts, options)
    if notes is None:  # A row of gaps gets a prediction too, or the later ones would move up.
        empty = file.empty_rows()
        return samples._replace(inputs=np.insert(samples.inputs, empty, np.nan, 0))
    return _with_labels(samples, file, places[-1], texts[places[-1]], classes or [], task, notes)


def _open(path: str, names: Iterable[str | int | None], how: Reading) -> TableFile:
    layout = (how.header, how.delimiter, how.decimal, how.skip_rows)
    return TableFile(path, names, *layout, how.encoding, how.max_bytes)


def _find(file: TableFile, given: Sequence[str | int]) -> set[int]:
    """Commas part several columns, unless they belong to a name."""
    lists = ([x] if not isinstance(x, str) or file.named(x) else x.split(",") for x in given)
    return {file.find(x) for parts in lists for x in parts}


def _inputs(
    file: TableFile,
    schema: Schema,
    wanted: dict[int, Column],
    numbers: dict[int, Array],
    texts: dict[int, pl.Series],
    options: Reading,
) -> Samples:
    found, training = dict(wanted), not schema.columns
    for i, column in wanted.items():
        if column.kind == "category":
            numbers[i], found[i] = columns.read_categories(texts[i], column.categories)
        elif column.kind == "date":
            day_first = column.day_first if options.day_first is None else options.day_first
            numbers[i], found[i] = columns.read_dates(file, i, texts[i], day_first, training)
        elif i in texts:
            columns.refuse(file, i, texts[i], is_word(texts[i]), "number", training)
    inputs = side_by_side([numbers.pop(i) for i in wanted], np.dtype(np.float64))
    return Samples(str(file.path), inputs, schema=replace(schema, columns=list(found.values())))


def _with_labels(
    samples: Samples,
    file: TableFile,
    place: int,
    cells: pl.Series,
    known: list[str],
    task: str | None,
    notes: list[str],
) -> Samples:
    words = is_word(cells).any()
    gaps = columns.is_gap(cells, known) if words else cells.str.contains(NO_NUMBER)
    if gaps.all():
        raise ValueError(f"{file.path}: no row has a label in column {place + 1}")
    if count := gaps.sum():
        note = f"{file.path}: left out {count:,} of {len(gaps):,} rows, which have no label"
        for name in cells.filter(gaps & (cells != ""))[: words and not known]:
            note += f". If {name!r} is a class, pass `keep={file.spell(place)}`"
        notes.append(note)
        samples = samples._replace(inputs=samples.inputs[~gaps.to_numpy()])
    labels, classes = file.labels(cells.set(gaps, None), place, task)
    return samples._replace(labels=labels, classes=classes)


def _by_position(
    file: TableFile, trained: Schema, needed: list[int], classes: list[str] | None
) -> list[int]:
    """With no names to go by: all the training columns, all but the label, or just those needed."""
    places = [i for i in file.columns if not file.is_row_index(i)]
    every = range(len(trained.names))
    unlabelled = [i for i in every if i != trained.label or i in needed]
    forms = {len(form): form for form in (sorted(needed), unlabelled, every)}
    # With no header, empty cells at either end can be margins or gaps.
    spans = [places] if file.layout.names else [places, list(range(file.layout.length))]
    readings = [dict(zip(forms[len(x)], x, strict=True)) for x in spans if len(x) in forms]
    if any(found[i] != readings[0][i] for found in readings for i in needed):
        got = "a column at its edge is empty, and can be a margin or gaps"
        raise ValueError(f"{file.path}: {got}. Delete it, or write NA in it")
    for found in readings[:1]:
        if trained.label in found and trained.label not in needed:
            _check_label(file, found[trained.label], classes)
        return [found[i] for i in needed]
    in_use = f", or its {len(needed)} in use" * (len(needed) < len(every))
    raise ValueError(
        f"{file.path} has {len(places)} columns and no names to match them by, expected "
        f"{len(every)} as in the training data{in_use}"
    )


def _check_label(file: TableFile, place: int, classes: list[str] | None) -> None:
    """If this table has its label elsewhere, every input would be taken for its neighbour."""
    if classes and (distinct := file.read([], [place])[1][place].n_unique()) > 2 * len(classes):
        raise ValueError(
            f"{file.path}, column {place + 1}: got {distinct:,} distinct values where the training "
            f"data has its {len(classes)} classes. Order the columns as there, or delete the labels"
        )
    _log.info("%s: took column %d for the label, as in the training data", file.path, place + 1)
