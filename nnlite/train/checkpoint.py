"""The checkpoint: one file with the state of every part of a run, restored whole or not at all."""

from __future__ import annotations

import collections
import contextlib
import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from nnlite.core.files import PathLike
from nnlite.nn.module import Module
from nnlite.serialization import load
from nnlite.train.random_state import RandomState

if TYPE_CHECKING:
    from nnlite.train.trainer import Trainer

FORMAT, VERSION = "nnlite checkpoint", 1


class CheckpointError(ValueError):
    """A file is damaged, is from a newer nnlite, is no checkpoint, or is another model's."""


def read_checkpoint(path: PathLike) -> dict[str, Any]:
    """A checkpoint's contents, on the CPU: "model", "user_data", "progress" and the rest."""
    try:
        state = load(path, map_location="cpu")
    except ValueError as error:
        raise CheckpointError(str(error)) from error
    if not isinstance(state, dict) or not isinstance(state.get("format"), str):
        state = {"format": None}
    if state["format"] != FORMAT or not isinstance(state.get("version"), int):
        raise CheckpointError(
            f"{path} is not a Trainer's checkpoint. If it holds weights, "
            "use model.load_state_dict(nnlite.load(path))"
        )
    if state["version"] > VERSION:
        raise CheckpointError(
            f"{path} was saved by a newer nnlite: it is a version {state['version']} checkpoint, "
            f"expected at most {VERSION}. Upgrade nnlite to read it"
        )
    return state


def capture(trainer: Trainer) -> dict[str, Any]:
    """All that a run needs to go on. It shares the model's and the optimizer's memory."""
    return {
        "format": FORMAT,
        "version": VERSION,
        "kinds": _kinds(trainer),
        **{name: part.state_dict() for name, part in _parts(trainer).items()},
        "user_data": trainer.user_data,
    }


def restore(trainer: Trainer, state: Mapping[str, Any], path: PathLike) -> None:
    """Load every part. If one does not fit, those that were loaded before it are put back."""
    try:
        _check_same_kinds(trainer, state)
        with contextlib.ExitStack() as undo:
            user_data = dict(state["user_data"])
            parts = _parts(trainer)
            model = parts.pop("model")
            for name, part in parts.items():
                if name in state or not name.startswith("callback "):  # One may join on resume.
                    undo.callback(part.load_state_dict, copy.deepcopy(part.state_dict()))
                    part.load_state_dict(state[name])
            model.load_state_dict(state["model"])
            undo.pop_all()
    except KeyError as error:
        raise CheckpointError(f"{path} is damaged: it has no entry {error}") from error
    except (ValueError, TypeError, RuntimeError) as error:
        raise CheckpointError(f"{path} is from another model or run: {error}") from error
    trainer.user_data.clear()
    trainer.user_data.update(user_data)


def _parts(trainer: Trainer) -> dict[str, Any]:
    parts: dict[str, Any] = {
        "model": trainer.model,
        "optimizer": trainer.optimizer,
        "other_parameters": _OtherParameters(trainer),
        "scheduler": trainer.scheduler,
        "random": RandomState(),
        "progress": trainer.progress,
        "running": trainer._running,
        "monitor": trainer.monitor,
    }
    seen: collections.Counter[str] = collections.Counter()
    for callback in trainer.callbacks:
        kind = type(callback).__name__
        seen[kind] += 1
        parts[f"callback {kind} {seen[kind]}"] = callback
    parts["data"] = trainer._feed
    return {name: part for name, part in parts.items() if part is not None}


class _OtherParameters(Module):
    """What the optimizer trains outside the model, such as a loss's temperature."""

    def __init__(self, trainer: Trainer) -> None:
        super().__init__()
        own = set(trainer.model.parameters())
        trained = [] if trainer.optimizer is None else trainer.optimizer._all_params()
        for i, param in enumerate(x for x in trained if x not in own):
            self.register_buffer(str(i), param.detach())


def _kinds(trainer: Trainer) -> dict[str, Any]:
    def kind(part: object) -> str | None:
        return None if part is None else type(part).__name__

    return {
        "optimizer": kind(trainer.optimizer),
        "scheduler": kind(trainer.scheduler),
        "metrics": {name: kind(metric) for name, metric in trainer.metrics.items()},
    }


def _check_same_kinds(trainer: Trainer, state: Mapping[str, Any]) -> None:
    """The model comes first: when it differs, so does much else, and it is the one to name."""
    saved, own = (
        {name: x.shape for name, x in weights.items()}
        for weights in (state["model"], trainer.model.state_dict())
    )
    for name in saved | own:
        if saved.get(name) != own.get(name):
            theirs, ours = (f"shape {x[name]}" if name in x else "none" for x in (saved, own))
            raise ValueError(f"for {name} it has {theirs}, and this model has {ours}")
    for what, kind in _kinds(trainer).items():
        if state["kinds"][what] != kind:
            raise ValueError(
                f"as {what} it has {state['kinds'][what]}, and this Trainer has {kind}"
            )
