"""`explain.profile`, in the shape of PyTorch's profiler. It times ops, and writes no trace."""

import contextlib
import enum
from typing import Any, Self

from nnlite.explain.profiling import Profile

__all__ = ["ProfilerActivity", "profile", "record_function"]

ProfilerActivity = enum.Enum("ProfilerActivity", "CPU CUDA XPU")


class profile(Profile):
    """A `with` block that times each op. Its table is the same whatever the options."""

    def __init__(
        self,
        enabled: bool = True,
        *,
        activities: Any = None,
        use_cuda: bool = False,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
    ) -> None:
        super().__init__()
        self._enabled = enabled

    def __enter__(self) -> Self:
        return super().__enter__() if self._enabled else self

    def __exit__(self, *error: object) -> None:
        if self._enabled:
            super().__exit__()

    start, stop = __enter__, __exit__

    def step(self) -> None:
        """Does nothing: every step is timed."""

    def key_averages(self, group_by_input_shape: bool = False, group_by_stack_n: int = 0) -> Self:
        return self

    def table(self, sort_by: str | None = None, row_limit: int = 100) -> str:
        """The ops, the slowest first."""
        return "\n".join(str(self).splitlines()[: None if row_limit < 0 else row_limit + 1])


class record_function(contextlib.ContextDecorator, contextlib.nullcontext[str]):
    """A hint: a name for a `with` block or a function."""
