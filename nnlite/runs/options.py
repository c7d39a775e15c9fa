"""What a run can be told. The command's flags have the same names; None means "choose for me"."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nnlite.data.files import MAX_BYTES


@dataclass(kw_only=True)
class Reading:
    """How to read a file. An error says when one of these is needed."""

    download: bool = False
    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    skip_rows: int | None = None
    encoding: str | None = None
    day_first: bool | None = None
    #: Other spellings of a gap.
    missing: Sequence[str] = ()
    #: An .npz file's array of inputs.
    inputs: str | None = None
    max_bytes: int = MAX_BYTES

    def __post_init__(self) -> None:
        self.missing = list(map(str, _listed(self.missing)))


@dataclass(kw_only=True)
class Options(Reading):
    """How to train. `nnlite train --help` describes each."""

    label: str | int | None = None
    ignore: Sequence[str | int] = ()
    keep: Sequence[str | int] = ()
    categories: Sequence[str | int] = ()
    task: str | None = None
    test: Any = None
    test_inputs: str | None = None
    test_label: str | None = None
    validate: float | None = None
    validate_every: int | None = None

    model: str | None = None
    epochs: int | None = None
    batch_size: int | None = None
    seed: int = 0
    device: str = "cpu"
    optimizer: str = "adam"
    lr: float | None = None
    momentum: float | None = None
    weight_decay: float = 0.0
    schedule: str = "sawtooth"
    decay_steps: int | None = None
    gamma: float | None = None
    clip_value: float | None = None
    clip_tensor_norm: float | None = None
    clip_norm: float | None = None
    capture: bool = False

    distributed: str | None = None
    batches_per_push: int | None = None
    max_age: int | None = None
    warm_up: int | None = None

    out: Path | None = None
    save_every: int | None = None
    resume: bool = False
    overwrite: bool = False
    plots: bool = False
    tensorboard: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.ignore, self.keep, self.categories = map(
            _listed, (self.ignore, self.keep, self.categories)
        )
        self.out = None if self.out is None else Path(self.out)
        self.require("task", ["classify", "regress"])
        self.require("distributed", ["sync", "async"])
        for name in ("epochs", "batch_size", "lr", "decay_steps", "validate"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise ValueError(f"got `{name}={value}`, expected a number above 0")
        if (self.validate or 0) >= 1:
            raise ValueError(f"got `validate={self.validate}`, expected a share below 1")
        if self.validate_every and not self.validate:
            raise ValueError("`validate_every=` goes with `validate=`, such as `validate=0.1`")
        for name in ("batches_per_push", "max_age", "warm_up"):
            if getattr(self, name) is not None and self.distributed != "async":
                raise ValueError(f"`{name}=` goes with `distributed=async`")

    def require(self, name: str, choices: Sequence[str]) -> None:
        if (value := getattr(self, name)) is not None and value not in choices:
            raise ValueError(f"got `{name}={value!r}`, expected one of {', '.join(choices)}")


def _listed(given: Any) -> list[Any]:
    return [given] if np.isscalar(given) else list(given)
