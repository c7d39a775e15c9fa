"""A scheduler's attributes as plain data, in PyTorch's layout.

A function is saved as None, a callable object as its own plain attributes, and a scheduler inside
another as its `state_dict`. All three stay in place on loading, and take their state back.
"""

import copy
import inspect
import itertools
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from nnlite.core.tensor import Tensor
from nnlite.optim.groups import Group


def holds_code(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(holds_code, value))
    return _is_scheduler(value) or (callable(value) and not isinstance(value, type))


def _is_scheduler(value: Any) -> bool:
    return hasattr(value, "optimizer") and hasattr(value, "state_dict") and not callable(value)


def _is_data(value: Any) -> bool:
    if isinstance(value, Mapping):
        return _is_data(list(value.items()))
    if isinstance(value, list | tuple | set):
        return all(map(_is_data, value))
    if isinstance(value, Tensor):
        return not value.requires_grad
    return isinstance(value, int | float | str | np.generic | np.ndarray | None)


def saved(value: Any) -> Any:
    if not holds_code(value):
        return copy.deepcopy(value) if _is_data(value) else value
    if isinstance(value, list | tuple):
        return [saved(item) for item in value]
    if _is_scheduler(value):
        return value.state_dict()
    if inspect.isroutine(value) or hasattr(value, "state_dict"):  # A module is saved elsewhere.
        return None
    attributes = getattr(value, "__dict__", {}).items()
    return {name: saved(x) for name, x in attributes if _is_data(x) or callable(x)}


def restored(own: Any, state: Any) -> Any:
    """What an attribute becomes, from what it is and what was saved."""
    if not holds_code(own):
        return Counter(state) if isinstance(own, Counter) else saved(state)
    if isinstance(own, list | tuple):
        for item, part in zip(own, state, strict=False):
            restored(item, part)
    elif _is_scheduler(own):
        own.load_state_dict(state)
    elif isinstance(state, Mapping):
        for name, part in state.items():
            vars(own)[name] = restored(vars(own).get(name), part)
    return own


def upgraded(state_dict: Mapping[str, Any], groups: list[Group]) -> dict[str, Any]:
    """The state, in PyTorch's names if an earlier nnlite saved it under its own."""
    state = {name: x for name, x in state_dict.items() if name not in ("_previous", "_starting")}
    if "min_lr" in state and "num_bad_epochs" in state and "min_lrs" not in state:
        floor = state.pop("min_lr")
        listed = isinstance(floor, list | tuple)
        state["min_lrs"] = list(floor) if listed else [floor] * len(groups)
        state["default_min_lr"] = None if listed else floor
    if "_corners" in state:
        state["_schedule_phases"] = phases_between(state.pop("_corners"))
        state["_anneal_func_type"] = state.pop("anneal_strategy")
        state["use_beta1"] = "betas" in groups[0]
    return state


def phases_between(corners: list[tuple[float, str, str]]) -> list[dict[str, Any]]:
    """One-cycle's phases. A corner is a count, and a group's entries for the rate and momentum."""
    return [
        {
            "end_step": b[0],
            "start_lr": a[1],
            "end_lr": b[1],
            "start_momentum": a[2],
            "end_momentum": b[2],
        }
        for a, b in itertools.pairwise(corners)
    ]
