"""The optimizer's and the scheduler's settings, which a checkpoint brings back over a script's."""

import contextlib
import inspect
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from nnlite.core.files import PathLike
from nnlite.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from nnlite.optim.optimizer import Optimizer


def group_options(optimizer: Optimizer) -> list[dict[str, Any]]:
    """Each group's options, with the rate that its schedule starts from."""
    return [
        {name: group[name] for name in optimizer.defaults if name in group}
        | ({"lr": group["initial_lr"]} if "initial_lr" in group else {})
        for group in optimizer.param_groups
    ]


class Settings:
    """Those that the run began with, by which to tell a changed script from a rate that moved."""

    def __init__(self, optimizer: Optimizer | None, scheduler: LRScheduler | None) -> None:
        self._optimizer, self._scheduler = optimizer, scheduler
        self._first = self._now()

    def _now(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        if self._optimizer is not None:
            for i, options in enumerate(group_options(self._optimizer)):
                cycled = "max_momentum" in self._optimizer.param_groups[i]
                for name in options.keys() - ({"momentum", "betas"} if cycled else set()):
                    found[f"group {i}'s {name}" if i else name] = options[name]
        if self._scheduler is not None:
            arguments = inspect.signature(type(self._scheduler)).parameters.keys() - {"last_epoch"}
            state = self._scheduler.state_dict()
            found |= {f"the scheduler's {name}": state[name] for name in arguments & state.keys()}
        return {name: x for name, x in sorted(found.items()) if _is_plain(x)}

    @contextlib.contextmanager
    def reporting(self, path: PathLike, trained: bool, notes: dict[str, Any]) -> Iterator[None]:
        """Around a load: warn of each setting that it replaces, and correct it among `notes`."""
        asked = self._now()
        yield
        loaded, changes = self._now(), []
        plateau = isinstance(self._scheduler, ReduceLROnPlateau)
        for name, value in asked.items():
            if plateau and name.endswith("lr") and (trained or name not in self._first):
                continue  # It lowers the rate, and keeps no record of the first.
            if name in loaded and value not in (loaded[name], self._first.get(name, loaded[name])):
                changes.append(f"{name}={loaded[name]} in place of {value}")
                if _is_plain(notes.get(name)) and notes.get(name, ...) == value:
                    notes[name] = loaded[name]
        if changes:
            warnings.warn(
                f"{path} brings back {', '.join(changes)}. To change a run's settings, call "
                "trainer.load, set them on the optimizer or the scheduler, and then call fit",
                stacklevel=5,
            )

    def state_dict(self) -> dict[str, Any]:
        return self._first

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._first = dict(state)


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, int | float | str | None)
