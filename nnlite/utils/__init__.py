"""PyTorch's `torch.utils`: `data`, which is `nnlite.data`, `model_zoo` and `tensorboard`."""

import importlib
import sys
import types
from typing import Any

from nnlite import data
from nnlite.data import collate, datasets, loader, samplers, workers

__all__ = ["data"]

_utils = types.ModuleType(f"{__name__}.data._utils")
vars(_utils).update(collate=collate, worker=workers)

#: Where PyTorch keeps the parts of `torch.utils.data`.
_PARTS = {
    "dataloader": loader,
    "dataset": datasets,
    "distributed": samplers,
    "sampler": samplers,
    "_utils": _utils,
}
vars(data).update(_PARTS)
for _path, _module in {**_PARTS, "_utils.collate": collate, "_utils.worker": workers}.items():
    sys.modules[f"{__name__}.data.{_path}"] = _module
sys.modules[f"{__name__}.data"] = data


def __getattr__(name: str) -> Any:
    """Load the other modules on first use: they may need packages that are not installed."""
    try:
        return importlib.import_module(f"{__name__}.{name}")
    except ModuleNotFoundError as error:
        if error.name != f"{__name__}.{name}":
            raise
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}") from None
