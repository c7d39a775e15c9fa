"""PyTorch's switches for the whole process. Most are hints here, which are only remembered."""

from collections.abc import Callable
from typing import Any

from nnlite.core import dtypes
from nnlite.core.device import CPU, Device, DeviceLike
from nnlite.ops.exporting import export

_chosen: dict[str, Any] = {"precision": "highest", "deterministic": False, "warn_only": False}


@export
def set_float32_matmul_precision(precision: str) -> None:
    """A hint: products always keep all of float32's digits."""
    if precision not in ("highest", "high", "medium"):
        raise ValueError(
            f"set_float32_matmul_precision: got {precision!r}, expected highest, high or medium"
        )
    _chosen["precision"] = precision


@export
def get_float32_matmul_precision() -> str:
    """What `set_float32_matmul_precision` was given."""
    return str(_chosen["precision"])


@export
def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """A hint: equal runs always give equal bits."""
    _chosen.update(deterministic=mode, warn_only=warn_only)


@export
def are_deterministic_algorithms_enabled() -> bool:
    """What `use_deterministic_algorithms` was given."""
    return bool(_chosen["deterministic"])


@export
def is_deterministic_algorithms_warn_only_enabled() -> bool:
    """What `use_deterministic_algorithms` was given as `warn_only`."""
    return bool(_chosen["warn_only"])


@export
def set_num_interop_threads(count: int, /) -> None:
    """A hint: ops run one after another."""


@export
def get_num_interop_threads() -> int:
    """1, since ops run one after another."""
    return 1


@export
def set_flush_denormal(mode: bool, /) -> bool:
    """False, which says that the switch is not supported."""
    return False


@export
def get_default_device() -> Device:
    """The CPU: a tensor is made there unless its `device=` says otherwise."""
    return CPU


@export
def set_default_device(device: DeviceLike | None) -> None:
    """Accepts only the CPU."""
    if device is not None and Device(device) != CPU:
        raise NotImplementedError(
            f"set_default_device: got '{device}', expected 'cpu'. Pass device=, or call to()"
        )


@export
def set_default_tensor_type(t: str | Callable[[], Any]) -> None:
    """`set_default_dtype`, from `DoubleTensor` and its kin or from such a name."""
    names = {"Half": dtypes.float16, "Float": dtypes.float32, "Double": dtypes.float64}
    name = t if isinstance(t, str) else t.__name__
    dtype = names.get(name.removeprefix("torch.").removesuffix("Tensor"))
    if dtype is None or not (isinstance(t, str) or t().device == CPU):
        raise TypeError(f"set_default_tensor_type: got {name}, expected a float type of the CPU")
    dtypes.set_default_dtype(dtype)
