"""cuDNN's switches. nnlite has its own kernels, which are always deterministic."""

import contextlib
from types import SimpleNamespace

__all__ = ["flags", "is_available", "version"]

enabled = allow_tf32 = True
benchmark = deterministic = False
conv, rnn = SimpleNamespace(fp32_precision="tf32"), SimpleNamespace(fp32_precision="tf32")


def is_available() -> bool:
    """False."""
    return False


def version() -> None:
    """None."""


def flags(*args: object, **switches: object) -> contextlib.AbstractContextManager[None]:
    """A hint, as a `with` block."""
    return contextlib.nullcontext()
