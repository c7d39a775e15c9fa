"""A finished run: its model, its predictions, and all of that as an ONNX file."""

import csv
import io
import json
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import nnlite
from nnlite import Tensor, nn
from nnlite.core.device import Array
from nnlite.core.dtypes import DType
from nnlite.core.files import PathLike, atomic_write
from nnlite.data import DataLoader
from nnlite.data.cells import as_text, is_number
from nnlite.runs.folder import MODEL, PREPARATION, SUMMARY, finished
from nnlite.runs.options import Reading
from nnlite.runs.preparation import Preparation
from nnlite.runs.sources import read_inputs
from nnlite.train import Trainer
from nnlite.train.run_folder import LAST

TEST_BATCH = 256


class Predictions(NamedTuple):
    #: Each sample's likeliest class, or its amount in the label's units.
    values: Array
    #: For classes, one column each, in the order of `Run.preparation.classes`.
    probabilities: Array | None


class Run:
    """The run in a folder that `train` has finished."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)
        self._files = files = finished(self.folder)
        if not (files / MODEL).exists():
            advice = ". Finish its run with `resume=True`" * (files / LAST).exists()
            raise ValueError(f"{files} has no {MODEL}, expected a finished run's folder{advice}")
        self.preparation = Preparation.read(files / PREPARATION)
        self.model = self.preparation.new_model().eval()
        weights = nnlite.load(files / MODEL, map_location="cpu")
        try:
            self.model.load_state_dict(weights)
        except (RuntimeError, TypeError) as error:
            raise ValueError(f"{files / MODEL} is from another run: {error}") from error

    @property
    def summary(self) -> dict[str, Any]:
        """The test figures, the baseline and the settings."""
        return dict(json.loads((self._files / SUMMARY).read_bytes()))

    def predict(self, data: Any, **options: Any) -> Predictions:
        """`data` is a file, a folder, a data set's name or an array. `options` are `Reading`'s."""
        how, reading = self.preparation, Reading(**options)
        samples = read_inputs(data, reading, how.columns, how.classes)
        inputs = how.inputs(samples, reading.max_bytes, tell=True)
        outputs = Trainer(self.model).predict(DataLoader(inputs, TEST_BATCH)).cpu()
        if not (finite := np.isfinite(outputs.numpy()).all(1)).all():
            raise ValueError(
                f"{samples.source}: sample {finite.argmin() + 1} is so far from the training data "
                "that the model's output is not finite"
            )
        if not how.classes:
            amounts = outputs[:, 0].double() * how.target_scale + how.target_mean
            return Predictions(amounts.numpy(), None)
        whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,14}", name) for name in how.classes)
        classes, chances = np.array(how.classes, int if whole else object), outputs.softmax(1)
        return Predictions(classes[chances.argmax(1).numpy()], chances.numpy())

    def to_csv(self, predictions: Predictions) -> str:
        """The text that `nnlite predict` writes. No spreadsheet runs a label in it."""
        text, how = io.StringIO(), self.preparation
        # Where a spreadsheet parts cells at semicolons or tabs, a formula could start after one.
        risky = set("".join(classes := how.classes or [])) & set(";\t\r")
        writer = csv.writer(
            text, lineterminator="\n", quoting=csv.QUOTE_ALL if risky else csv.QUOTE_MINIMAL
        )
        if (chances := predictions.probabilities) is not None:
            names = [x if is_number(x) or x.startswith("'") else as_text(x) for x in classes]
            writer.writerow(["prediction", "probability"])
            pairs = zip(chances.argmax(1).tolist(), chances.max(1).tolist(), strict=True)
            writer.writerows((names[i], f"{chance:.4f}") for i, chance in pairs)
        else:
            writer.writerow(["prediction"])
            # Of a target such as a time, the first digits are all offset.
            offset = abs(how.target_mean) / how.target_scale
            digits = min(9 + int(math.log10(max(offset, 1))), 17)
            writer.writerows([f"{value:.{digits}g}"] for value in predictions.values.tolist())
        return text.getvalue()

    def export(self, out: PathLike) -> str:
        """Write an ONNX file that takes samples as they are stored. Returns a line on its use."""
        how, facts = self.preparation, dict[str, Any]()
        dtype = _enough_for(how.mean, how.scale)
        if how.classes:
            facts["classes"] = how.classes
        if schema := how.columns:
            facts["columns"] = [schema.names[i] or i for i in schema.features]
            facts["kinds"] = [column.kind for column in schema.columns]
            facts["categories"] = [column.categories for column in schema.columns]
            if how.table_dtype == "float32":
                dtype = nnlite.float32  # The model has never seen more digits.
            elif "date" in facts["kinds"]:
                dtype = nnlite.float64
        outputs = ["probabilities", "prediction"] if how.classes else ["prediction"]
        proto = nnlite.onnx.export(
            _Predictor(how, self.model),
            nnlite.zeros(2, *how.stored_shape, dtype=dtype),
            input_names=["input"],
            output_names=outputs,
            dynamic_axes={"input": {0: "batch"}},
        )
        for key, value in facts.items():
            proto.metadata_props.add(key=key, value=json.dumps(value))
        with atomic_write(out) as file:
            file.write(proto.SerializeToString())
        takes = f"{dtype} of shape (batch, {', '.join(map(str, how.stored_shape))})"
        return f"It takes {takes}, unscaled, and gives {' and '.join(outputs)}"


class _Predictor(nn.Module):
    def __init__(self, preparation: Preparation, model: nn.Module) -> None:
        super().__init__()
        self.preparation, self.model = preparation, model

    def forward(self, x: Tensor) -> list[Tensor]:
        how = self.preparation
        y = self.model(how.encode(x))
        if how.classes:
            return [y.softmax(1), y.argmax(1)]
        y = y[:, 0].to(_enough_for([how.target_mean], [how.target_scale]))
        return [y * how.target_scale + how.target_mean]


def _enough_for(mean: Sequence[float], scale: Sequence[float]) -> DType:
    """float32, unless it would round away the differences between such numbers, as of times."""
    offset, spread = np.abs(mean), np.array(scale)
    fits = (offset < 1000 * spread) & (spread > 1e-30) & (spread < 1e30)
    return nnlite.float32 if fits.all() else nnlite.float64
