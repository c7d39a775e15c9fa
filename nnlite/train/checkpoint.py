"""The checkpoint: its file, its versions, and whether it fits a model and an optimizer."""

import contextlib
import copy
import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nnlite import serialization
from nnlite.core.files import FileInUseError, PathLike, newest
from nnlite.core.tensor import Tensor
from nnlite.nn.module import Module
from nnlite.optim.optimizer import Optimizer
from nnlite.train import logs
from nnlite.train.monitor import Record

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
    is_ours = isinstance(state, dict) and str(state.get("format")) == FORMAT
    if not (is_ours and isinstance(state.get("version"), int)):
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


def check_same_kinds(saved: Mapping[str, Any], model: Module, kinds: Mapping[str, Any]) -> None:
    """The model comes first: when it differs, so does much else, and it is the one to name."""
    theirs, ours = (
        {name: f"shape {getattr(x, 'shape', ())}" for name, x in weights.items()}
        for weights in (saved["model"], model.state_dict())
    )
    for name in theirs | ours:
        if (a := theirs.get(name, "none")) != (b := ours.get(name, "none")):
            raise ValueError(f"for {name} it has {a}, and this model has {b}")
    for what, kind in kinds.items():
        if (other := saved["kinds"][what]) != kind:
            raise ValueError(f"as {what} it has {other}, and this Trainer has {kind}")


def parameter_names(model: Module, optimizer: Optimizer | None) -> list[list[str]]:
    """The optimizer's parameters, by group. Those outside the model are numbered."""
    names: dict[Tensor, str] = {}
    for name, param in sorted(model.named_parameters(remove_duplicate=False)):
        names.setdefault(param, name)  # A tied weight has one name, whichever is declared first.
    groups = [] if optimizer is None else optimizer.param_groups
    others = (param for group in groups for param in group["params"] if param not in names)
    names |= {param: f"#{i}" for i, param in enumerate(others)}
    return [[names[param] for param in group["params"]] for group in groups]


def in_order_of(model: Module, optimizer: Optimizer | None, state: Mapping[str, Any]) -> Any:
    """The optimizer's state goes by position, and layers may since have changed places."""
    if not (own := parameter_names(model, optimizer)):
        return state
    saved = state["parameter_names"] or [
        _order_before(names, list(model.state_dict()), list(state["model"])) for names in own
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
    return {**state, "optimizer": {**state["optimizer"], "param_groups": groups}}


def _order_before(names: list[str], now: list[str], before: list[str]) -> list[str]:
    """Version 1 has no names, but parameters that follow the model's order followed it then."""
    chosen = set(names)
    now, before = ([name for name in keys if name in chosen] for keys in (now, before))
    if now == before:
        return names
    if names[: len(now)] != now:
        raise ValueError("its layers are declared in another order. Declare them as they were")
    return before + names[len(now) :]
