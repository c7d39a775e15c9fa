"""Mixed precision: products in bfloat16 or float16, with weights and losses kept in float32."""

import contextlib
import functools
import sys
import warnings
from collections.abc import Callable
from typing import Any, Self, cast

import numpy as np

from nnlite.core import autocast as rules, dtypes
from nnlite.core.dtypes import DType
from nnlite.core.gpu import gpu_problem
from nnlite.core.grad_mode import no_grad
from nnlite.core.nested import map_nested
from nnlite.core.numerics import Function
from nnlite.core.tensor import Tensor
from nnlite.ops.joining import stack
from nnlite.ops.operands import is_tensor

__all__ = [
    "GradScaler",
    "autocast",
    "custom_bwd",
    "custom_fwd",
    "get_autocast_dtype",
    "is_autocast_available",
    "is_autocast_enabled",
]

_DEFAULTS = {"cpu": "bfloat16", "cuda": "float16"}


def is_autocast_available(device_type: str) -> bool:
    """Whether there are rules for this type of device."""
    return device_type in _DEFAULTS


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether this thread is inside an `autocast` block that is on, for this type of device."""
    return device_type in rules.current()


def get_autocast_dtype(device_type: str) -> DType:
    """The dtype that products have under `autocast`: the block's, or else the device's default."""
    return dtypes.named(rules.current().get(device_type, _DEFAULTS[device_type]))


def _can_run(name: str, device: Any) -> bool:
    """As in PyTorch, a program that was written for a GPU runs without one, in float32."""
    device_type = str(device).partition(":")[0]
    if not is_autocast_available(device_type):
        raise ValueError(f"{name}: got device {device!r}, expected 'cpu' or 'cuda'")
    if device_type == "cuda" and gpu_problem():
        warnings.warn(f"{name} is for 'cuda', which is not available, so it is off", stacklevel=3)
        return False
    return True


class autocast:
    """A `with` block or a decorator, in which products run in `dtype` and losses in float32.

    It defaults to bfloat16 on "cpu" and float16 on "cuda". `enabled=False` switches off the blocks
    around it. Weights are cast at each use, so `cache_enabled` changes nothing.
    """

    def __init__(
        self,
        device_type: str,
        dtype: DType | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        self._device_type = str(device_type).partition(":")[0]
        self._dtype: DType | None = None
        self._blocks: list[contextlib.AbstractContextManager[None]] = []
        if enabled and _can_run("autocast", device_type):
            chosen = get_autocast_dtype(self._device_type) if dtype is None else dtype
            chosen = dtypes.checked("autocast", chosen)
            if dtypes.is_half(chosen):
                self._dtype = chosen
            elif chosen != dtypes.float32:
                raise TypeError(f"autocast: got dtype {chosen}, expected bfloat16 or float16")

    def _block(self) -> contextlib.AbstractContextManager[None]:
        wanted = {**rules.current(), self._device_type: self._dtype}
        return rules.using({device: each for device, each in wanted.items() if each is not None})

    def __enter__(self) -> Self:
        self._blocks.append(self._block())
        self._blocks[-1].__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._blocks.pop().__exit__(None, None, None)

    def __call__(self, function: Function) -> Function:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            with self._block():
                return function(*args, **kwargs)

        return cast(Function, call)


def custom_fwd(
    fwd: Callable[..., Any] | None = None,
    *,
    device_type: str = "cuda",
    cast_inputs: DType | None = None,
) -> Any:
    """For a `Function`'s forward. Under autocast, `cast_inputs` is its dtype instead."""
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    def converted(x: Any) -> Any:
        fits = rules.is_eligible(x) and x.device.type == device_type
        return x.to(cast_inputs) if fits else x

    @functools.wraps(fwd)
    def forward(ctx: Any, *inputs: Any) -> Any:
        casts = cast_inputs is not None and is_autocast_enabled(device_type)
        with autocast(device_type, enabled=False) if casts else contextlib.nullcontext():
            ctx._autocast = rules.current()
            return fwd(ctx, *(map_nested(converted, inputs) if casts else inputs))

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str = "cuda") -> Any:
    """For a `Function`'s backward: run it under the autocast that its `custom_fwd` had."""
    if bwd is None:
        return custom_bwd

    @functools.wraps(bwd)
    def backward(ctx: Any, *grads: Any) -> Any:
        with rules.using(ctx._autocast):
            return bwd(ctx, *grads)

    return backward


class GradScaler:
    """Multiplies the loss by a scale, so that small gradients do not vanish in float16.

    A step whose gradients overflow is skipped, and the scale shrinks by `backoff_factor`. After
    `growth_interval` good steps in a row it grows by `growth_factor`. bfloat16 needs no scaler.
    """

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        self._enabled = enabled and _can_run("GradScaler", device)
        if self._enabled and not 0 < backoff_factor < 1 < growth_factor:
            raise ValueError(
                f"GradScaler: got backoff_factor={backoff_factor} and "
                f"growth_factor={growth_factor}, expected one between 0 and 1 and one above 1"
            )
        self._state: dict[str, Any] = {
            "scale": float(init_scale),
            "growth_factor": growth_factor,
            "backoff_factor": backoff_factor,
            "growth_interval": growth_interval,
            "_growth_tracker": 0,
        }
        #: Since the last update: whether each optimizer's gradients were finite, and who stepped.
        self._finite: dict[Any, bool] = {}
        self._stepped: set[Any] = set()

    def scale(self, outputs: Any) -> Any:
        """A tensor, or a list or tuple of them, times the scale."""
        if not self._enabled:
            return outputs
        if not is_tensor(outputs):
            return (type(outputs) if isinstance(outputs, tuple) else list)(map(self.scale, outputs))
        return outputs * outputs.new_full((), self.get_scale(), dtype=dtypes.float32)

    @no_grad()
    def unscale_(self, optimizer: Any) -> None:
        """Divide the optimizer's gradients by the scale ahead of `step`, as clipping needs."""
        if not self._enabled:
            return
        if optimizer in self._finite:
            raise RuntimeError("unscale_: the gradients are unscaled already. Call update() first")
        params = {param: None for group in optimizer.param_groups for param in group["params"]}
        grads: list[Tensor] = [param.grad for param in params if param.grad is not None]
        if any(grad.dtype == dtypes.float16 for grad in grads):
            raise ValueError("unscale_: got float16 gradients, expected the weights in float32")
        for grad in grads:
            grad.div_(self.get_scale())
        verdicts = [grad.isfinite().all() for grad in grads]
        self._finite[optimizer] = not grads or bool(stack(verdicts).all())

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """`optimizer.step(...)` on the unscaled gradients, unless one of them is not finite."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs:
            raise RuntimeError("step: got a closure, whose gradients a GradScaler cannot unscale")
        if optimizer in self._stepped:
            raise RuntimeError("step: this optimizer has stepped already. Call update() first")
        if optimizer not in self._finite:
            self.unscale_(optimizer)
        self._stepped.add(optimizer)
        return optimizer.step(*args, **kwargs) if self._finite[optimizer] else None

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Adjust the scale, or set it, once all optimizers have stepped."""
        if not self._enabled:
            return
        state = self._state
        if new_scale is not None:
            state["scale"] = float(new_scale)
        elif not self._finite:
            raise RuntimeError("update: got no gradients to judge by. Call step() first")
        elif not all(self._finite.values()):
            state["scale"], state["_growth_tracker"] = state["scale"] * state["backoff_factor"], 0
        elif state["_growth_tracker"] + 1 < state["growth_interval"]:
            state["_growth_tracker"] += 1
        else:
            state["_growth_tracker"] = 0
            if state["scale"] * state["growth_factor"] <= float(np.finfo(np.float32).max):
                state["scale"] *= state["growth_factor"]
        self._finite, self._stepped = {}, set()

    def is_enabled(self) -> bool:
        return self._enabled

    def get_scale(self) -> float:
        return float(self._state["scale"]) if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        return float(self._state["growth_factor"])

    def get_backoff_factor(self) -> float:
        return float(self._state["backoff_factor"])

    def get_growth_interval(self) -> int:
        return int(self._state["growth_interval"])

    def set_growth_factor(self, new_factor: float) -> None:
        self._state["growth_factor"] = new_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        self._state["backoff_factor"] = new_factor

    def set_growth_interval(self, new_interval: int) -> None:
        self._state["growth_interval"] = new_interval

    def state_dict(self) -> dict[str, Any]:
        return dict(self._state) if self._enabled else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self._enabled:
            if not state_dict:
                raise RuntimeError("load_state_dict: got the empty state of a scaler that was off")
            self._state = {key: state_dict[key] for key in self._state}


# PyTorch has a file for each of the two.
autocast_mode = sys.modules[f"{__name__}.autocast_mode"] = sys.modules[__name__]
grad_scaler = sys.modules[f"{__name__}.grad_scaler"] = sys.modules[__name__]
