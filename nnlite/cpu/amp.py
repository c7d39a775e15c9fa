"""`nnlite.amp` under its older names, where the device goes without saying."""

from typing import Any

from nnlite import amp

__all__ = ["GradScaler", "autocast"]


class autocast(amp.autocast):
    """`nnlite.autocast("cpu")`."""

    def __init__(self, enabled: bool = True, dtype: Any = None, cache_enabled: bool = True) -> None:
        super().__init__("cpu", dtype, enabled, cache_enabled)


class GradScaler(amp.GradScaler):
    """`nnlite.GradScaler("cpu")`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("cpu", *args, **kwargs)
