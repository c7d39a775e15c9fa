"""The checkpoint: one file with the state of every part of a run, restored whole or not at all."""

from __future__ import annotations

import collections
import contextlib
import copy
import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nnlite import serialization
from nnlite.core.files import FileInUseError, PathLike, newest
from nnlite.core.tensor import Tensor
from nnlite.nn.module import Module
from nnlite.train import logs
from nnlite.train.monitor import Record
from nnlite.train.random_state import RandomState

if TYPE_CHECKING:
    from nnlite.train.trainer import Trainer

FORMAT, VERSION = "nnlite checkpoint", 2
_HISTORIES = {"epochs": logs.EPOCHS, "validations": logs.VALIDATIONS}


class CheckpointError(ValueError):
    """A file is damaged, is from a newer nnlite, is no checkpoint, or is another model's."""


def read_checkpoint(path: PathLike) -> dict[str, Any]:
    """A checkpoint's contents, on the CPU: "model", "user_data", "progress" and the rest."""
    try:
        state = serialization.load(newest(path), map_location="cpu")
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
    try:
        _unpack_histories(state["progress"], Path(path).parent)
        return _from_version_1(state) if state["version"] == 1 else state
    except KeyError as error:
        raise CheckpointError(f"{path} is damaged: it has no entry {error}") from error


def write_checkpoint(state: Mapping[str, Any], path: PathLike, rows: int | None) -> None:
    """With `rows`, the histories hold only that many, and the logs beside `path` have the rest.

    A run that saves each epoch would otherwise take a time that grows as the square of their
    number. They are packed as text, which is several times as quick as a value at a time.
    """
    progress = dict(state["progress"])
    for name in _HISTORIES:
        start = 0 if rows is None else max(len(progress[name]) - rows, 0)
        text = json.dumps(progress[name][start:], default=lambda x: x.tolist())
        progress[name] = {"start": start, "rows": text}
    try:
        serialization.save({**state, "progress": progress}, path)
    except FileInUseError as error:  # Nothing is lost: `read_checkpoint` takes the newest.
        warnings.warn(f"{path}: {error.strerror}", stacklevel=1)


def _unpack_histories(progress: dict[str, Any], folder: Path) -> None:
    for name, log in _HISTORIES.items():
        if isinstance(packed := progress[name], dict):
            progress[name] = json.loads(packed["rows"])
            if packed["start"]:
                with contextlib.suppress(OSError, ValueError):  # A run can do without them.
                    progress[name][:0] = logs.read_log(folder / log)[: packed["start"]]


def _from_version_1(state: dict[str, Any]) -> dict[str, Any]:
    state["progress"]["owed"], state["monitor"]["others"] = [], []
    for name, part in state.items():
        if name.startswith("callback ") and part.keys() == {"weights"} and "RestoreBest" in name:
            part |= {"record": part["weights"] and Record.of(state["monitor"]), "last": None}
    return state | {"version": VERSION, "parameter_names": None, "settings": {}}


def copy_weights(model: Module) -> dict[str, Any]:
    """The model's `state_dict`, with tensors of its own on the CPU."""
    return {
        name: x.to("cpu", copy=True) if isinstance(x, Tensor) else copy.deepcopy(x)
        for name, x in model.state_dict().items()
    }


def capture(trainer: Trainer) -> dict[str, Any]:
    """All that a run needs to go on. It shares the model's and the optimizer's memory."""
    return {
        "format": FORMAT,
        "version": VERSION,
        "kinds": _kinds(trainer),
        "parameter_names": _parameter_names(trainer),
        **{name: part.state_dict() for name, part in _parts(trainer).items()},
        "user_data": trainer.user_data,
    }


def restore(trainer: Trainer, state: Mapping[str, Any], path: PathLike) -> None:
    """Load every part. If one does not fit, those that were loaded before it are put back."""
    try:
        _check_same_kinds(trainer, state)
        if trainer.optimizer is not None:
            state = {**state, "optimizer": _in_own_order(trainer, state)}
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
        "settings": trainer.settings,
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


def _parameter_names(trainer: Trainer) -> list[list[str]]:
    """The optimizer's parameters, by group. Those outside the model are numbered."""
    names: dict[Tensor, str] = {}
    for name, param in sorted(trainer.model.named_parameters(remove_duplicate=False)):
        names.setdefault(param, name)  # A tied weight has one name, whichever is declared first.
    groups = [] if trainer.optimizer is None else trainer.optimizer.param_groups
    others = (param for group in groups for param in group["params"] if param not in names)
    names |= {param: f"#{i}" for i, param in enumerate(others)}
    return [[names[param] for param in group["params"]] for group in groups]


def _in_own_order(trainer: Trainer, state: Mapping[str, Any]) -> dict[str, Any]:
    """The optimizer's state goes by position, and layers may since have changed places."""
    own = _parameter_names(trainer)
    saved = state["parameter_names"] or [
        _order_before(names, list(trainer.model.state_dict()), list(state["model"]))
        for names in own
    ]
    groups: list[dict[str, Any]] = []
    if len(saved) != len(own) or len(saved) != len(state["optimizer"]["param_groups"]):
        raise ValueError(f"its optimizer does not have {len(own)} groups, as this one does")
    for group, theirs, ours in zip(state["optimizer"]["param_groups"], saved, own, strict=True):
        if odd := sorted(set(theirs) ^ set(ours)):
            raise ValueError(f"only one of the two optimizers has {odd[0]} in group {len(groups)}")
        if len(theirs) == len(group["params"]):  # If not, the optimizer says so.
            places = {name: place for place, name in enumerate(theirs)}
            listed = group.keys() & {"params", "param_names"}
            group = group | {key: [group[key][places[name]] for name in ours] for key in listed}
        groups.append(group)
    return {**state["optimizer"], "param_groups": groups}


def _order_before(names: list[str], now: list[str], before: list[str]) -> list[str]:
    """Version 1 has no names, but parameters that follow the model's order followed it then."""
    chosen = set(names)
    now, before = ([name for name in keys if name in chosen] for keys in (now, before))
    if now == before:
        return names
    if names[: len(now)] != now:
        raise ValueError("its layers are declared in another order. Declare them as they were")
    return before + names[len(now) :]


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
        {name: getattr(x, "shape", ()) for name, x in weights.items()}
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
