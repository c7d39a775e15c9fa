"""A run's folder for a script with a model and a Trainer of its own."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nnlite.core.files import PathLike
from nnlite.data import DataLoader
from nnlite.runs import folder
from nnlite.train import Trainer, read_checkpoint
from nnlite.train.run_folder import BEST, LAST


class Experiment:
    """A new run in `out`; or the one there, or that of `checkpoint`, to resume or to evaluate.

    It overwrites no other run, and refuses to go on with other settings or samples.
    """

    def __init__(
        self,
        out: PathLike,
        *,
        resume: bool = False,
        evaluate: bool = False,
        checkpoint: PathLike | None = None,
    ) -> None:
        if checkpoint and not (resume or evaluate):
            raise ValueError("got `checkpoint=`, expected `resume=True` or `evaluate=True` with it")
        self.out, self._resume, self._evaluate = Path(out), resume, evaluate
        #: The checkpoint that it starts from, or None for a new run.
        self.start, self._chosen = Path(checkpoint) if checkpoint else None, bool(checkpoint)
        if not checkpoint and (evaluate or (resume and (self.out / LAST).exists())):
            self.start = self.out / LAST
        saved = read_checkpoint(self.start)["user_data"] if self.start else {}
        #: Those of the checkpoint, until `configure`.
        self.settings: dict[str, Any] = saved.get("settings", {})
        self._vocabularies: dict[str, Any] = saved.get("vocabularies", {})

    def configure(self, settings: Mapping[str, Any], may_change: Collection[str] = ()) -> None:
        """Take these settings. Raises if they, or the folder, are another run's."""
        if self.start is None:
            folder.check_free(self.out, self._resume, "`evaluate=True`")
        elif folder.result_in(self.out) and self.start.parent.resolve() != self.out.resolve():
            raise ValueError(f"{self.out} holds another run than {self.start}. Change `out=`")
        fixed = {k: x for k, x in settings.items() if k in self.settings and k not in may_change}
        folder.require_same(self.out, self.settings, fixed)
        self.settings = dict(settings)

    def vocabularies(self, **fresh: Any) -> dict[str, Any]:
        """The checkpoint's lists, or for a new run these. A word's place is its row of weights."""
        self._vocabularies = fresh | self._vocabularies
        return self._vocabularies

    def trainer_options(self) -> dict[str, Any]:
        """The Trainer's arguments that put its logs and checkpoints, with all this, in `out`."""
        user_data = {"settings": self.settings, "vocabularies": self._vocabularies}
        return {"out": self.out, "hyperparameters": self.settings, "user_data": user_data}

    def fit(
        self, trainer: Trainer, data: Any, validation: Any = None, best: bool = False, **limits: Any
    ) -> None:
        """Train, or to evaluate only load. `best` ends on the weights that validated best."""
        samples = _fingerprint(data)  # It may draw, so it comes before the generator is restored.
        if self.start:
            trainer.load(self.start)
        # With other data, the splits could put training samples into the test.
        before = trainer.user_data.setdefault("samples", samples)
        if before and samples and not np.allclose(before, samples, rtol=1e-5):
            raise ValueError(
                f"{self.start} was trained on other samples. Resume with the same data"
            )
        self.out.mkdir(parents=True, exist_ok=True)
        if not self._evaluate:
            trainer.user_data["settings"] = self.settings
            afresh = self._resume and not self.start  # It was killed before its first checkpoint.
            trainer.fit(data, validation, resume=afresh, **limits)
        if best and not (self._evaluate and self._chosen) and (self.out / BEST).exists():
            trainer.load(self.out / BEST)

    def write_summary(self, trainer: Trainer, results: Mapping[str, Any]) -> None:
        """Write `summary.json`: the results, the step, the time and the settings."""
        step, seconds = trainer.progress.step, round(trainer.progress.seconds, 1)
        facts = {"step": step, "training_seconds": seconds, "settings": self.settings}
        folder.write_json(self.out / folder.SUMMARY, {**results, **facts})


def _fingerprint(batches: Any) -> list[float] | None:
    """The number of a loader's samples, and the sums of some of them."""
    if not isinstance(batches, DataLoader):
        return None

    def total(part: Any) -> float:
        if isinstance(part, list | tuple):
            return sum(map(total, part))
        values = np.asarray(part)
        return float(np.abs(values).sum(dtype=float)) if values.dtype.kind in "iuf" else 0.0

    count = len(batches.dataset)
    return [count, *(total(batches.dataset[i * count // 16]) for i in range(16 if count else 0))]
