"""What the data is, judged by its content, and the samples in it."""

import os
import zipfile
from typing import Any

import numpy as np

from nnlite import data
from nnlite.core.device import Array
from nnlite.core.files import recognise
from nnlite.data import idx, named
from nnlite.data.files import open_bytes
from nnlite.runs.options import Options, Reading
from nnlite.runs.samples import Samples, Schema, checked, labelled

#: The usual names of an .npz file's inputs and labels, in lower case.
_PAIRS = [("x", "y"), ("images", "labels"), ("features", "labels"), ("data", "target")]
_PATTERNS = {"train": ("{}_train", "train_{}", "{}"), "test": ("{}_test", "test_{}")}
_TABLE, _NPZ, _FOLDER, _NAMED = "a table", "an .npz file", "a folder", "a set of images"
_IDX, _ARRAYS = "an IDX file", "arrays"
_FORMAT = ("header", "delimiter", "decimal", "skip_rows", "encoding")
#: The kinds of data that each option is for.
_ONLY_FOR = {
    **dict.fromkeys((*_FORMAT, "day_first", "missing", "ignore", "keep", "categories"), (_TABLE,)),
    **dict.fromkeys(("inputs", "test_inputs", "test_label"), (_NPZ,)),
    "label": (_TABLE, _NPZ),
}


def read_train_and_test(
    source: Any, options: Options, notes: list[str], every_column: bool
) -> tuple[Samples, Samples | None]:
    """The samples to learn from, and those to test on if the data or `options.test` has any."""
    kind = _NAMED if source is None else _kind(source)
    _refuse_idle_options(options, kind)
    if kind == _TABLE:
        from nnlite.runs import tables  # polars takes a while to load.

        train, test = tables.read_first(os.fspath(source), options, notes, every_column), None
    else:
        train, test = _read_arrays(named.SAMPLE if source is None else source, kind, options)
    if options.test is None:
        return train, test
    if (kind := _kind(options.test)) != _TABLE:
        first, second = _read_arrays(options.test, kind, options)
        return train, second or first
    if train.schema is None:
        raise ValueError(f"`test={options.test}` is a table, expected arrays, as for training")
    task, path = "classify" if train.classes else options.task, os.fspath(options.test)
    return train, tables.read_matching(path, train.schema, options, train.classes, notes, task)


def read_inputs(
    source: Any, options: Reading, trained: Schema | None, classes: list[str] | None
) -> Samples:
    """The samples to predict for: of a set that has two parts, the test part."""
    _refuse_idle_options(options, kind := _kind(source))
    name, limit = _ARRAYS if kind == _ARRAYS else os.fspath(source), options.max_bytes
    if kind == _TABLE and trained:
        from nnlite.runs import tables

        return tables.read_matching(name, trained, options, classes)
    if kind == _TABLE:  # The run was trained on arrays, so every column is an input.
        how = {x: getattr(options, x) for x in _FORMAT if getattr(options, x) is not None}
        source = data.read_table(name, dtype=np.dtype(np.float64), max_bytes=limit, **how).features
    elif kind == _NAMED:
        source = data.load_dataset(name, download=options.download).test_images
    elif kind == _NPZ:
        arrays = _read_npz(name, options)
        usual = [x for split in ("test", "train") for x, _ in _names(split) if x in arrays]
        if not (options.inputs or usual or len(arrays) == 1):
            raise ValueError(f"{name} has the arrays {list(arrays)}. Pass one as `inputs=`")
        source = _array(name, arrays, options.inputs or (usual or list(arrays))[0])
    elif kind != _ARRAYS:
        path = idx.find_idx(name, "test", "images") if kind == _FOLDER else name
        source = data.read_idx(path, max_bytes=limit)
    elif trained and hasattr(source, "columns"):  # A data frame's order need not be the table's.
        names = [trained.names[i] for i in trained.features]
        source = source[names] if all(names) else source
    return Samples(name, checked(name, source))


def _kind(source: Any) -> str:
    """A path comes before a data set of the same name."""
    if not isinstance(source, str | os.PathLike):
        return _ARRAYS
    if os.path.isdir(source):
        return _FOLDER
    if not os.path.exists(source):
        if source in (names := [*named.SOURCES, named.SAMPLE]):
            return _NAMED
        raise ValueError(f"{source} is no file or folder, nor one of {', '.join(names)}")
    if os.path.isfile(source):
        with open(source, "rb") as file:
            if recognise(file.read(512)) == "a zip archive":
                return _NPZ
    with open_bytes(source, "a table, IDX or an .npz archive") as content:
        return _IDX if idx.starts_as_idx(content.read(4)) else _TABLE


def _refuse_idle_options(options: Reading, kind: str) -> None:
    for option, kinds in _ONLY_FOR.items():
        if getattr(options, option, None) not in (None, []) and kind not in kinds:
            raise ValueError(f"`{option}=` is for {' or '.join(kinds)}, and the data is {kind}")


def _read_arrays(source: Any, kind: str, options: Options) -> tuple[Samples, Samples | None]:
    if kind == _ARRAYS:
        if not (isinstance(source, tuple | list) and len(source) == 2):
            got = f"got a {type(source).__name__}"
            raise TypeError(f"{got}, expected a file's path or the pair (inputs, labels)")
        return labelled(_ARRAYS, *source), None
    if kind == _IDX:
        raise ValueError(f"{source} is one IDX file, expected the folder with images and labels")
    if kind == _NPZ:
        arrays = _read_npz(source, options)
        train = _pair(source, arrays, "train", options.inputs, options.label)
        test = _pair(source, arrays, "test", options.test_inputs, options.test_label)
        if (first := train or test) is None:
            raise ValueError(
                f"{source} has the arrays {list(arrays)}, expected x and y, or x_train, y_train, "
                "x_test and y_test. Name others with `inputs=` and `label=`"
            )
        # The usual test arrays need not go with training arrays that were chosen by name.
        chosen = (options.inputs or options.label) and not options.test_inputs
        return first, test if train and not chosen else None
    if kind == _FOLDER:
        sets = data.read_idx_folder(source, max_bytes=options.max_bytes)
    else:
        sets = data.load_dataset(source, download=options.download)
    return labelled(f"{source}", *sets[:2]), labelled(f"{source} (test)", *sets[2:])


def _read_npz(source: str, options: Reading) -> dict[str, Array]:
    if zipfile.is_zipfile(source):
        with zipfile.ZipFile(source) as archive:
            if not any(name.endswith(".npy") for name in archive.namelist()):
                advice = "Unpack it, or save a spreadsheet as CSV"
                raise ValueError(f"{source} is a zip archive with no arrays. {advice}")
    return {k.lower(): x for k, x in data.read_npz(source, max_bytes=options.max_bytes).items()}


def _array(source: str, arrays: dict[str, Array], name: object) -> Array:
    if (found := arrays.get(str(name).lower())) is None:
        raise ValueError(f"{source} has the arrays {list(arrays)}, and none named {name!r}")
    return found


def _names(split: str) -> list[tuple[str, str]]:
    return [(form.format(x), form.format(y)) for form in _PATTERNS[split] for x, y in _PAIRS]


def _pair(
    source: str, arrays: dict[str, Array], split: str, inputs: object, labels: object
) -> Samples | None:
    given = [x if x is None else _array(source, arrays, x) for x in (inputs, labels)]
    for names in _names(split):
        x, y = (arrays.get(n) if a is None else a for n, a in zip(names, given, strict=True))
        if x is not None and y is not None:
            return labelled(f"{source} ({inputs or names[0]})", x, y)
    if inputs or labels:
        prefix = "test_" * (split == "test")
        raise ValueError(f"{source}: pass both `{prefix}inputs=` and `{prefix}label=`")
    return None
