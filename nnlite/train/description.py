"""A run's settings and size, as JSON for the logs."""

import json
import math
from collections.abc import Mapping
from typing import Any

from nnlite.train.settings import group_options
from nnlite.train.state import TrainState


def describe(state: TrainState) -> str:
    """The settings in force, which after a resume are the checkpoint's."""
    params = list(state.model.parameters())
    optimizer, scheduler = state.require_optimizer(), state.scheduler
    groups = group_options(optimizer)
    settings = {
        "model": type(state.model).__name__,
        "parameters": sum(param.numel() for param in params),
        "trained_parameters": sum(param.numel() for param in params if param.requires_grad),
        "optimizer": {"name": type(optimizer).__name__, **groups[0]},
        **({"param_groups": groups} if len(groups) > 1 else {}),
        "scheduler": None if scheduler is None else type(scheduler).__name__,
        "accumulate": state.accumulate,
        **state.clipping,
        "hyperparameters": state.hyperparameters,
    }
    text = json.dumps(_plain(settings), indent=2, ensure_ascii=False)
    return text.encode(errors="backslashreplace").decode()  # A file name may hold stray bytes.


def _plain(value: Any) -> Any:
    """What JSON has no form for, such as a path or an infinity, is written as its text."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    fits = math.isfinite(value) if isinstance(value, float) else isinstance(value, int | str | None)
    return value if fits else str(value)
