"""`compile`, as a hint: execution stays eager."""

from collections.abc import Callable
from typing import Any

from nnlite.nn.module import Module

__all__ = [
    "allow_in_graph",
    "compile",
    "cudagraph_mark_step_begin",
    "disable",
    "is_compiling",
    "reset",
]


class OptimizedModule(Module):
    """Stands for a module, which it holds under the name that PyTorch's checkpoints have."""

    _orig_mod: Module

    def __init__(self, module: Module) -> None:
        super().__init__()
        self.training, self._orig_mod = module.training, module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._orig_mod(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_orig_mod"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) or "_orig_mod" not in vars(self):
            super().__setattr__(name, value)
        else:
            setattr(self._orig_mod, name, value)


def compile(
    model: Callable[..., Any] | None = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: Any = "inductor",
    mode: str | None = None,
    options: dict[str, Any] | None = None,
    disable: bool = False,
) -> Any:
    """A hint. A function comes back as it is, and a module inside PyTorch's `_orig_mod` wrapper."""
    if model is None:
        return lambda model: compile(model, disable=disable)
    return OptimizedModule(model) if isinstance(model, Module) and not disable else model


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """A hint, as a decorator."""
    return disable if fn is None else fn


def is_compiling() -> bool:
    """False."""
    return False


def reset() -> None:
    """Does nothing."""


allow_in_graph, cudagraph_mark_step_begin, is_dynamo_compiling = disable, reset, is_compiling
