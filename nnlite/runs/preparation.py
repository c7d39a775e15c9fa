"""How a run turns samples into the model's inputs and targets, in training and ever after."""

from __future__ import annotations

import dataclasses
import functools
import json
import math
from pathlib import Path

import numpy as np

import nnlite
from nnlite import Tensor, nn
from nnlite.core.device import Array
from nnlite.data.files import check_size
from nnlite.runs import features, scales
from nnlite.runs.models import MODELS
from nnlite.runs.samples import Column, Samples, Schema

VERSION = 2


@dataclasses.dataclass
class Preparation:
    model: str
    #: A sample's shape as it is stored, and as the model takes it.
    stored_shape: list[int]
    shape: list[int]
    channels_last: bool
    #: An input is (x − mean)/scale: for each column, for each channel, or one for all.
    mean: list[float]
    scale: list[float]
    #: The classes' names. Without them the target is a number, standardised in the same way.
    classes: list[str] | None
    target_mean: float
    target_scale: float
    columns: Schema | None
    #: What tables are read as. A model from version 1 has only ever seen them in float32.
    table_dtype: str = "float32"
    version: int = VERSION

    def __post_init__(self) -> None:
        # Version 1 rounded a table's means too, which shifts times and ids.
        if self.columns and self.table_dtype == "float32":
            self.mean = np.array(self.mean, np.float32).tolist()

    @classmethod
    def fit(
        cls, train: Samples, classes: list[str] | None, model: str | None, table_dtype: str
    ) -> Preparation:
        """Take the scales, fills and categories from the training samples alone."""
        x, stored, schema = train.inputs, list(train.inputs.shape[1:]), train.schema
        channels_last = len(stored) == 3 and stored[2] <= 4 < stored[0]
        model, width = model or ("tabular" if x.ndim == 2 else "cnn"), math.prod(stored)
        columns = [Column()] * stored[0]
        if schema:
            columns = list(map(features.fit, schema.columns, x.T))
            schema = dataclasses.replace(schema, columns=columns)
            width = features.Expansion(columns).width
        plain = all(column == Column() for column in columns)
        if model != "cnn":
            shape = [width]
        elif x.ndim == 2:  # A row of 784 pixels is a square; any other row is one line.
            side = math.isqrt(width)
            shape = [1, side, side] if plain and side >= 8 and side**2 == width else [1, 1, width]
        else:
            shape = [stored[2], *stored[:2]] if channels_last else [1, *stored][-3:]

        if x.dtype == np.uint8 and x.ndim > 2:
            mean, scale = [0.0], [255.0]
        elif x.ndim == 2 and (model == "tabular" or not plain):
            pairs = [
                (0.0, 1.0) if c.kind == "category" else scales.of_column(v, model == "tabular")
                for c, v in zip(columns, x.T, strict=True)
            ]
            mean, scale = map(list, zip(*pairs, strict=True))
        else:
            whole = x.ndim == 3 or (x.ndim == 2 and len(shape) == 3 and shape[1] > 1)
            x = np.moveaxis(x, -1, 1) if channels_last else x
            mean, scale = scales.moments(x.reshape(len(x), 1 if whole else x.shape[1], -1))
        target = (0.0, 1.0) if classes else scales.of_column(train.labels, robust=False)
        return cls(
            model, stored, shape, channels_last, mean, scale, classes, *target, schema, table_dtype
        )

    def new_model(self) -> nn.Module:
        return MODELS[self.model](self.shape, len(self.classes) if self.classes else 1)

    @functools.cached_property
    def _expansion(self) -> features.Expansion | None:
        return features.Expansion(self.columns.columns) if self.columns else None

    def encode(self, x: Tensor) -> Tensor:
        """The model's inputs for stored samples. It is made of ops, so that export can trace it."""
        x = x.movedim(-1, 1) if self.channels_last else x
        mean, scale = (nnlite.tensor(v, dtype=x.dtype)[:, None] for v in (self.mean, self.scale))
        scaled = ((x.reshape(len(x), len(self.mean), -1) - mean) / scale).float()
        if self.model == "tabular":  # Nearly the same within two deviations, and a log beyond.
            scaled = 2 * (scaled / 2).clamp(-100, 100).asinh()
        if self._expansion:
            scaled = self._expansion(x, scaled.reshape(len(x), -1))
        return scaled.reshape(len(x), *self.shape)

    def inputs(self, samples: Samples, max_bytes: int, tell: bool = False) -> Array:
        source, x, expected = samples.source, samples.inputs, self.stored_shape
        got = list(x.shape[1:])
        flattened = got == [math.prod(expected)]
        if not flattened and [n for n in got if n != 1] != [n for n in expected if n != 1]:
            raise ValueError(
                f"{source}: got samples of shape {tuple(got)}, expected {tuple(expected)} "
                "as in the training data"
            )
        if self.scale == [255] and x.dtype.kind == "f" and 0 < x.max() <= 1:
            raise ValueError(f"{source}: got pixels up to 1, expected 0 to 255 as in training")
        if self.columns and samples.schema:
            check_size(f"{source}: its inputs need", 4 * len(x) * math.prod(self.shape), max_bytes)
            x = features.recode(x, samples.schema, self.columns, tell)
            x = x.astype(self.table_dtype, copy=False)
        elif self.columns and any(column.kind != "number" for column in self.columns.columns):
            raise ValueError(f"{source}: got numbers, expected a table with categories or dates")
        result = np.empty((len(x), *self.shape), np.float32)
        rows = 1 + 2**18 // math.prod(self.shape)
        for start in range(0, len(x), rows):
            block = x[start : start + rows].astype(np.float64).reshape(-1, *expected)
            result[start : start + rows] = self.encode(nnlite.from_numpy(block)).numpy()
        return result

    def targets(self, samples: Samples) -> Array:
        if self.classes is None:
            if samples.classes:
                raise ValueError(f"{samples.source}: got names as labels, expected numbers")
            scaled = (samples.labels.astype(np.float64) - self.target_mean) / self.target_scale
            return scaled.astype(np.float32)[:, None]
        names, places = samples.named_labels()
        known = {name: place for place, name in enumerate(self.classes)}
        if new := [name for name in names if name not in known]:
            raise ValueError(
                f"{samples.source}: got the label {new[0]!r}, which no training sample has"
            )
        targets: Array = np.array([known[name] for name in names])[places]
        return targets

    @classmethod
    def read(cls, path: Path) -> Preparation:
        try:
            fields = json.loads(path.read_bytes())
            if (version := fields["version"]) <= VERSION:
                if (table := fields["columns"]) and version == 1:  # It knew only numbers.
                    names, used, label = table
                    table = Schema(names, used, label, [Column()] * len(used))
                elif table:
                    table = Schema(**table | {"columns": [Column(**x) for x in table["columns"]]})
                if (found := cls(**fields | {"columns": table})).model in MODELS:
                    return found
                raise KeyError(found.model)
        except (ValueError, LookupError, TypeError) as error:
            raise ValueError(f"{path} is damaged: {error!r}") from error
        raise ValueError(f"{path} is from a newer nnlite: version {version}, expected {VERSION}")
