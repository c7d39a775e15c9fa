"""The training, validation and test sets of a run."""

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from nnlite.data import TensorDataset
from nnlite.runs.models import MODELS
from nnlite.runs.options import Options
from nnlite.runs.preparation import Preparation
from nnlite.runs.samples import Samples
from nnlite.runs.sources import read_train_and_test


class Prepared(NamedTuple):
    preparation: Preparation
    #: "train", "test" and perhaps "validation", each with inputs and targets.
    sets: dict[str, TensorDataset]
    #: A hash of what they were made of.
    fingerprint: str
    #: A line for each column or number of rows that was left out.
    notes: list[str]


def prepare(data: Any = None, **options: Any) -> Prepared:
    """The sets that `train` would use, for a model and a loop of your own."""
    return prepare_for(data, Options(**options), {})


def prepare_for(data: Any, options: Options, saved: Mapping[str, Any]) -> Prepared:
    """`saved` describes the run that is resumed, which keeps the choices that it began with."""
    options.require("model", list(MODELS))
    settings, notes = saved.get("settings", {}), list[str]()
    # Version 1 read every column of a table, in float32.
    table_dtype = saved.get("table_dtype", "float64") or "float32"
    learn, test = read_train_and_test(data, options, notes, table_dtype == "float32")
    classes = learn.find_classes(options.task or settings.get("task"))
    if test is None:
        learn, test = learn.hold_out(1 / 5)
    learn, test = _rounded(learn, table_dtype), _rounded(test, table_dtype)
    digest = hashlib.sha256(repr((learn.classes, learn.inputs.shape[1:])).encode())
    for part in (learn, test):
        for array in (part.inputs, part.labels):
            digest.update(np.ascontiguousarray(array).data)
        for column in part.schema.columns if part.schema else ():
            digest.update("\0".join(column.categories).encode())
    parts = {"train": learn, "test": test}
    if options.validate:
        parts["train"], parts["validation"] = learn.hold_out(options.validate)
    model = options.model or settings.get("model")
    how = Preparation.fit(parts["train"], classes, model, table_dtype)
    sets = {
        name: TensorDataset(how.inputs(part, options.max_bytes), how.targets(part))
        for name, part in parts.items()
    }
    return Prepared(how, sets, digest.hexdigest(), notes)


def _rounded(samples: Samples, table_dtype: str) -> Samples:
    if samples.schema is None:
        return samples
    labels = samples.labels
    labels = labels.astype(table_dtype, copy=False) if labels.dtype.kind == "f" else labels
    return samples._replace(inputs=samples.inputs.astype(table_dtype, copy=False), labels=labels)
