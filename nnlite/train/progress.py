"""How far a run has come, and when the next validation, save or stop is due."""

import dataclasses
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, TypeAlias

#: One line of a log: figures by their column's name.
Row: TypeAlias = dict[str, float]
#: The columns that say where in the run a row is from.
PLACE = ("epoch", "step", "samples", "seconds")


@dataclasses.dataclass
class Progress:
    """A run's totals, which carry on from one `fit` to the next and across a resume."""

    #: Finished epochs, and the batches used so far from the current one.
    epoch: int = 0
    batch: int = 0
    #: Updates, and the samples that went into them.
    step: int = 0
    samples: int = 0
    #: Time inside `fit`.
    seconds: float = 0.0
    #: One row for each finished epoch, and one for each validation.
    epochs: list[Row] = dataclasses.field(default_factory=list)
    validations: list[Row] = dataclasses.field(default_factory=list)
    #: What an error kept the latest step from bringing about: "epoch", "validation" or both.
    owed: list[str] = dataclasses.field(default_factory=list)

    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        vars(self).update({name: state[name] for name in vars(self)})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Every:
    """A period, such as `Every(steps=500)`. With several units, whichever comes round first."""

    epochs: int | None = None
    steps: int | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        _check_spans("Every", vars(self), may_be_zero=False)

    def has_passed(self, since: Progress, now: Progress) -> bool:
        """Epochs and steps come round at their multiples, so a resumed run keeps the same beat."""
        epochs, steps, seconds = self.epochs, self.steps, self.seconds
        return (
            (epochs is not None and now.epoch // epochs > since.epoch // epochs)
            or (steps is not None and now.step // steps > since.step // steps)
            or (seconds is not None and now.seconds - since.seconds >= seconds)
        )


@dataclasses.dataclass(frozen=True)
class Limits:
    """The totals at which `fit` stops."""

    epochs: int | None
    steps: int | None
    seconds: float | None

    def __post_init__(self) -> None:
        _check_spans("fit", vars(self), may_be_zero=True)

    def reached(self, now: Progress) -> bool:
        return (
            (self.epochs is not None and now.epoch >= self.epochs)
            or (self.steps is not None and now.step >= self.steps)
            or (self.seconds is not None and now.seconds >= self.seconds)
        )


def _check_spans(op: str, spans: Mapping[str, Any], may_be_zero: bool) -> None:
    given = {name: span for name, span in spans.items() if span is not None}
    if not given:
        raise ValueError(f"{op}: got none of epochs, steps and seconds, expected at least one")
    for name, span in given.items():
        kind, noun = (Real, "number") if name == "seconds" else (Integral, "integer")
        if not (isinstance(span, kind) and (float(span) > 0 or (may_be_zero and span == 0))):
            raise ValueError(f"{op}: got {name}={span!r}, expected a positive {noun}")
