"""The moments of a run at which a callback can act."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nnlite.core.device import Array
    from nnlite.core.tensor import Tensor
    from nnlite.train.progress import Row
    from nnlite.train.trainer import Trainer


class Callback:
    """Override the hooks that you need. They are listed in the order in which they come."""

    #: If True, a run on several processes calls it on the first only.
    writes_files = False

    def on_start(self, trainer: Trainer) -> None:
        """`fit` begins. If it resumes, the checkpoint is loaded already."""

    def on_batch(self, trainer: Trainer, indices: Array | None, losses: Tensor | None) -> None:
        """After a batch's backward pass, with its samples' places and losses if they are known."""

    def on_gradients(self, trainer: Trainer) -> None:
        """The gradients are complete and clipped, and the update comes next."""

    def on_log(self, trainer: Trainer, rows: list[Row]) -> None:
        """Steps' figures were read: each 0.25 s on the CPU, and each 50 steps on a GPU."""

    def on_step(self, trainer: Trainer) -> None:
        """After an update in `fit`."""

    def on_validation(self, trainer: Trainer, row: Row) -> None:
        """After a validation."""

    def on_epoch(self, trainer: Trainer, row: Row) -> None:
        """After an epoch."""

    def on_check(self, trainer: Trainer) -> None:
        """`trainer.monitor` has a new value: from a validation or, if there are none, an epoch."""

    def on_settled(self, trainer: Trainer) -> None:
        """All that a step brings is done. A checkpoint that is saved here resumes exactly."""

    def on_save(self, trainer: Trainer) -> None:
        """A checkpoint is about to be written."""

    def on_stop(self, trainer: Trainer) -> None:
        """The loop has ended without an error, and the last checkpoint comes next."""

    def on_end(self, trainer: Trainer) -> None:
        """The last checkpoint is written, so a change made here is no part of the run."""

    def close(self) -> None:
        """`fit` is over, with or without an error."""

    def state_dict(self) -> dict[str, Any]:
        """What to keep in a checkpoint: tensors and plain values."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from what `state_dict` returned."""


def hooks_of(callbacks: Sequence[Callback]) -> dict[str, list[Callable[..., None]]]:
    """The methods to call for each hook, without those that were left to do nothing."""
    return {
        hook: [
            method
            for method in (getattr(callback, hook) for callback in callbacks)
            if getattr(method, "__func__", None) is not nothing
        ]
        for hook, nothing in vars(Callback).items()
        if hook.startswith("on_")
    }
