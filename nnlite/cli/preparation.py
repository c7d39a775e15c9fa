"""How a run turns samples into the model's inputs and targets. `predict` must do the same."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from nnlite import nn
from nnlite.cli.columns import Columns
from nnlite.cli.models import MODELS
from nnlite.cli.samples import Samples
from nnlite.core.device import Array
from nnlite.data.labels import number_name

VERSION = 2
_FEW_CLASSES = 20
#: The square of a target's scale must fit in float64.
_LARGEST = 1e150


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
    columns: Columns | None
    #: What tables are read as. A model from version 1 has only ever seen them in float32.
    table_dtype: str = "float32"
    version: int = VERSION

    @classmethod
    def fit(
        cls, train: Samples, classes: list[str] | None, model: str | None, table_dtype: str
    ) -> Preparation:
        """Take the scales from the training samples alone."""
        x, stored = train.inputs, list(train.inputs.shape[1:])
        channels_last = len(stored) == 3 and stored[2] <= 4 < stored[0]
        model = model or ("mlp" if len(stored) == 1 else "cnn")
        if model == "mlp":
            shape = [math.prod(stored)]
        elif len(stored) == 1:  # A row of 784 pixels is a square; any other row is one line.
            side = math.isqrt(stored[0])
            shape = [1, side, side] if side >= 8 and side**2 == stored[0] else [1, 1, *stored]
        else:
            shape = [stored[2], *stored[:2]] if channels_last else [1, *stored][-3:]

        if x.dtype == np.uint8 and x.ndim > 2:
            mean, scale = [0.0], [255.0]
        else:
            whole = x.ndim == 3 or (x.ndim == 2 and len(shape) == 3 and shape[1] > 1)
            mean, scale = _moments(
                x.reshape(len(x), 1, -1) if whole else _grouped(x, channels_last)
            )
        target = ([0.0], [1.0]) if classes else _moments(train.labels.reshape(-1, 1, 1))
        (target_mean,), (target_scale,) = target
        return cls(
            model,
            stored,
            shape,
            channels_last,
            mean,
            scale,
            classes,
            target_mean,
            target_scale,
            train.columns,
            table_dtype,
        )

    def new_model(self) -> nn.Module:
        return MODELS[self.model](self.shape, len(self.classes) if self.classes else 1)

    def inputs(self, source: str, x: Array) -> Array:
        got, expected = list(x.shape[1:]), self.stored_shape
        flattened = got == [math.prod(expected)]
        if not flattened and [n for n in got if n != 1] != [n for n in expected if n != 1]:
            raise ValueError(
                f"{source}: got samples of shape {tuple(got)}, expected {tuple(expected)} "
                "as in the training data"
            )
        if self.scale == [255] and x.dtype.kind == "f" and 0 < x.max() <= 1:
            raise ValueError(f"{source}: got pixels up to 1, expected 0 to 255 as in training")
        grouped = _grouped(x.reshape(len(x), *expected), self.channels_last)
        mean, scale = (np.array(values)[:, None] for values in (self.mean, self.scale))
        result = np.empty(grouped.shape, np.float32)
        with np.errstate(over="ignore"):  # The model's output tells of a sample that far out.
            for block, scaled in zip(_blocks(grouped), _blocks(result), strict=True):
                scaled[:] = (block - mean) / scale
        return result.reshape(len(x), *self.shape)

    def targets(self, samples: Samples) -> Array:
        if self.classes is None:
            if samples.classes:
                raise ValueError(f"{samples.source}: got names as labels, expected numbers")
            scaled = (samples.labels.astype(np.float64) - self.target_mean) / self.target_scale
            return scaled.astype(np.float32)[:, None]
        names, places = _named(samples)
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
                found = cls(
                    **fields | {"columns": fields["columns"] and Columns(*fields["columns"])}
                )
                if found.model in MODELS:
                    return found
                raise KeyError(found.model)
        except (ValueError, LookupError, TypeError) as error:
            raise ValueError(f"{path} is damaged: {error!r}") from error
        raise ValueError(f"{path} is from a newer nnlite: version {version}, expected {VERSION}")


def find_classes(samples: Samples, task: str | None) -> list[str] | None:
    """The classes, or None if the labels are amounts to regress on."""
    if task == "regress":
        return None
    if task is None and samples.classes is None:
        values = np.unique(samples.labels).astype(np.float64)
        numbered = values[0] in (0, 1) and values[-1] < 2 * len(values)
        likely = samples.inputs.ndim > 2 or 5 * len(values) <= len(samples.labels)
        if (values % 1).any() or not (len(values) <= _FEW_CLASSES or (numbered and likely)):
            return None
    names, _ = _named(samples)
    if len(names) < 2 or len(names) > max(100, len(samples.labels) // 2):
        raise ValueError(
            f"{samples.source}: got {len(names):,} distinct labels, such as {names[0][:40]!r}, for "
            f"{len(samples.labels):,} samples, expected several classes with several samples each"
        )
    return names


def _named(samples: Samples) -> tuple[list[str], Array]:
    if samples.classes:
        return samples.classes, samples.labels
    values, places = np.unique(samples.labels, return_inverse=True)
    return list(map(number_name, values)), places


def _grouped(x: Array, channels_last: bool) -> Array:
    """Samples as (N, columns or channels, the rest)."""
    x = np.moveaxis(x, -1, 1) if channels_last else x
    return x.reshape(len(x), x.shape[1], -1)


def _blocks(samples: Array) -> list[Array]:
    """Views small enough to work on in float64."""
    return np.array_split(samples, 1 + samples.size // 2**20)


def _moments(grouped: Array) -> tuple[list[float], list[float]]:
    """Each group's mean and deviation. A group that never varies gets a deviation of 1."""
    low, high = (x.astype(np.float64) for x in (grouped.min((0, 2)), grouped.max((0, 2))))
    if max(-low.min(), high.max()) > _LARGEST:
        raise ValueError(f"got a value beyond ±{_LARGEST:g} among the samples, expected less")
    # Sums of values from 0 to 1 neither overflow nor lose the digits below a large offset.
    span, count = np.where(high > low, high - low, 1), grouped.size / len(low)

    def shares() -> Iterator[Array]:
        return ((block - low[:, None]) / span[:, None] for block in _blocks(grouped))

    mean = np.sum([x.sum((0, 2)) for x in shares()], 0) / count
    variance = np.sum([np.square(x - mean[:, None]).sum((0, 2)) for x in shares()], 0) / count
    return (low + mean * span).tolist(), np.where(high > low, span * np.sqrt(variance), 1).tolist()
