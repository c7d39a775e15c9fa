"""The moments of a run at which a callback can act."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from nnlite.core.device import Array
from nnlite.core.tensor import Tensor
from nnlite.train.progress import Row

_AFTER_THE_UPDATE = {"on_log", "on_step", "on_validation", "on_epoch", "on_check", "on_settled"}


class Callback:
    """Override the hooks that you need. They are listed in the order in which they come."""

    #: If True, a run on several processes calls it on the first only.
    writes_files = False

    def on_start(self, trainer: Any) -> None:
        """`fit` begins. If it resumes, the checkpoint is loaded already."""

    def on_batch(self, trainer: Any, indices: Array | None, losses: Tensor | None) -> None:
        """After a batch's backward pass, with its samples' places and losses if they are known."""

    def on_gradients(self, trainer: Any) -> None:
        """The gradients are complete and clipped, and the update comes next."""

    def on_log(self, trainer: Any, rows: list[Row]) -> None:
        """Steps' figures were read: each 0.25 s on the CPU, and each 50 steps on a GPU."""

    def on_step(self, trainer: Any) -> None:
        """After an update in `fit`."""

    def on_validation(self, trainer: Any, row: Row) -> None:
        """After a validation."""

    def on_epoch(self, trainer: Any, row: Row) -> None:
        """After an epoch."""

    def on_check(self, trainer: Any) -> None:
        """`trainer.monitor` has a new value: from a validation or, if there are none, an epoch."""

    def on_settled(self, trainer: Any) -> None:
        """All that a step brings is done. A checkpoint that is saved here resumes exactly."""

    def on_save(self, trainer: Any) -> None:
        """A checkpoint is about to be written."""

    def on_stop(self, trainer: Any) -> None:
        """The loop has ended without an error, and the last checkpoint comes next."""

    def on_end(self, trainer: Any) -> None:
        """The last checkpoint is written, so a change made here is no part of the run."""

    def close(self) -> None:
        """`fit` is over, with or without an error."""

    def state_dict(self) -> dict[str, Any]:
        """What to keep in a checkpoint: tensors and plain values."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from what `state_dict` returned."""


class CallbackList:
    """Calls a hook of several callbacks.

    Once its update is made, a step cannot be taken back. So with `holds_errors`, what is raised
    then waits in `held` until every callback has seen the step.
    """

    def __init__(self, callbacks: Sequence[Callback], holds_errors: bool = False) -> None:
        self._holds_errors = holds_errors
        self.held: list[BaseException] = []
        #: For each hook, the methods that were not left to do nothing.
        self.methods: dict[str, list[Callable[..., None]]] = {}
        for hook in (name for name in vars(Callback) if name.startswith("on_")):
            methods, nothing = (getattr(x, hook) for x in callbacks), getattr(Callback, hook)
            self.methods[hook] = [x for x in methods if getattr(x, "__func__", x) is not nothing]

    def call(self, hook: str, *args: Any) -> None:
        for method in self.methods[hook]:
            if hook in _AFTER_THE_UPDATE:
                self.holding(method, *args)
            else:
                method(*args)

    def holding(self, function: Callable[..., None], *args: Any) -> None:
        try:
            function(*args)
        except BaseException as error:
            if not self._holds_errors:
                raise
            self.held.append(error)

    def raise_held(self) -> None:
        if self.held:
            raise self.held[0]
