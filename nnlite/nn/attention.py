"""PyTorch's choice among its attention kernels. Here it is a hint, since nnlite has one."""

import contextlib
import enum

SDPBackend = enum.Enum(
    "SDPBackend", ["MATH", "FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"], start=0
)


def sdpa_kernel(
    backends: SDPBackend | list[SDPBackend], set_priority: bool = False
) -> contextlib.AbstractContextManager[None]:
    """A block that changes nothing."""
    return contextlib.nullcontext()
