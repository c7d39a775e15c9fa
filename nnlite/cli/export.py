"""`nnlite export`."""

import json
from argparse import Namespace
from collections.abc import Sequence

import numpy as np

import nnlite
from nnlite import Tensor, nn
from nnlite.cli import runs
from nnlite.cli.messages import say
from nnlite.cli.predict import load_run
from nnlite.cli.preparation import Preparation
from nnlite.core.dtypes import DType
from nnlite.core.files import atomic_write


class Predictor(nn.Module):
    """A run's model, from samples as they are stored to what `nnlite predict` prints."""

    def __init__(self, preparation: Preparation, model: nn.Module) -> None:
        super().__init__()
        self.preparation, self.model = preparation, model
        self.dtype = _enough_for(preparation.mean, preparation.scale)
        if preparation.columns and preparation.table_dtype == "float32":
            self.dtype = nnlite.float32  # The model has never seen more digits.

    def forward(self, x: Tensor) -> list[Tensor]:
        how = self.preparation
        x = x.movedim(-1, 1) if how.channels_last else x
        mean, scale = (nnlite.tensor(v, dtype=self.dtype)[:, None] for v in (how.mean, how.scale))
        x = (x.reshape(len(x), x.shape[1], -1) - mean) / scale
        y = self.model(x.float().reshape(len(x), *how.shape))
        if how.classes:
            return [y.softmax(1), y.argmax(1)]
        y = y[:, 0].to(_enough_for([how.target_mean], [how.target_scale]))
        return [y * how.target_scale + how.target_mean]


def _enough_for(mean: Sequence[float], scale: Sequence[float]) -> DType:
    """float32, unless it would round away the differences between such numbers, as of times."""
    offset, spread = np.abs(mean), np.array(scale)
    fits = (offset < 1000 * spread) & (spread > 1e-30) & (spread < 1e30)
    return nnlite.float32 if fits.all() else nnlite.float64


def run(args: Namespace) -> None:
    out = args.out or args.folder / "model.onnx"
    if out.is_file() and not args.overwrite:
        raise ValueError(f"{out} exists. Pass --overwrite or another --out")
    preparation, model = load_run(runs.finished(args.folder))
    predictor, shape = Predictor(preparation, model), preparation.stored_shape
    outputs = ["probabilities", "prediction"] if preparation.classes else ["prediction"]
    proto = nnlite.onnx.export(
        predictor,
        nnlite.zeros(2, *shape, dtype=predictor.dtype),
        input_names=["input"],
        output_names=outputs,
        dynamic_axes={"input": {0: "batch"}},
    )
    if preparation.classes:
        proto.metadata_props.add(key="classes", value=json.dumps(preparation.classes))
    if columns := preparation.columns:
        names = [columns.names[i] or i for i in columns.features]
        proto.metadata_props.add(key="columns", value=json.dumps(names))
    with atomic_write(out) as file:
        file.write(proto.SerializeToString())
    takes = f"{predictor.dtype} of shape (batch, {', '.join(map(str, shape))})"
    say(f"Wrote {out}. It takes {takes}, unscaled, and gives {' and '.join(outputs)}")
