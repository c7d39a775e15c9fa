"""Mixed precision, as far as a program needs it when it is off, or is for a GPU that is absent."""

import contextlib
import sys
import warnings
from typing import Any

from nnlite.core import dtypes
from nnlite.core.gpu import gpu_problem
from nnlite.core.numerics import Function

__all__ = [
    "GradScaler",
    "autocast",
    "custom_bwd",
    "custom_fwd",
    "get_autocast_dtype",
    "is_autocast_enabled",
]


def _require_off(name: str, device: str, enabled: bool) -> None:
    if enabled and str(device).startswith("cuda") and gpu_problem():
        warnings.warn(f"{name} is for 'cuda', which is not available, so it is off", stacklevel=3)
    elif enabled:
        raise NotImplementedError(f"{name}: nnlite has no mixed precision. Pass enabled=False")


class autocast(contextlib.ContextDecorator, contextlib.nullcontext[None]):
    """A `with` block or a decorator that changes nothing. It raises where it would have to."""

    def __init__(
        self,
        device_type: str,
        dtype: Any = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        super().__init__()
        _require_off("autocast", device_type, enabled)


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """False."""
    return False


def custom_fwd(
    fwd: Function | None = None, *, device_type: str = "cuda", cast_inputs: Any = None
) -> Any:
    """Marks a `Function`'s forward for `autocast`."""
    return fwd or (lambda function: function)


def custom_bwd(bwd: Function | None = None, *, device_type: str = "cuda") -> Any:
    """Marks a `Function`'s backward for `autocast`."""
    return custom_fwd(bwd)


def get_autocast_dtype(device_type: str) -> Any:
    """The dtype that PyTorch's `autocast` takes by default on that kind of device."""
    return dtypes.bfloat16 if device_type == "cpu" else dtypes.float16


class GradScaler:
    """A scaler that is off: the scale is 1, and every step is taken. One that is on raises."""

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        _require_off("GradScaler", device, enabled)

    def is_enabled(self) -> bool:
        return False

    def get_scale(self) -> float:
        return 1.0

    def scale(self, outputs: Any) -> Any:
        return outputs

    def unscale_(self, optimizer: Any) -> None:
        pass

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        return optimizer.step(*args, **kwargs)

    def update(self, new_scale: Any = None) -> None:
        pass

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        pass


# PyTorch has a file for each of the two.
autocast_mode = sys.modules[f"{__name__}.autocast_mode"] = sys.modules[__name__]
grad_scaler = sys.modules[f"{__name__}.grad_scaler"] = sys.modules[__name__]
