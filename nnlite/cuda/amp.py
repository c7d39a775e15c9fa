"""`nnlite.amp` under its older names, where the device goes without saying."""

import sys
from typing import Any

from nnlite import amp
from nnlite.amp import custom_bwd, custom_fwd

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd"]


class autocast(amp.autocast):
    """`nnlite.autocast("cuda")`."""

    def __init__(self, enabled: bool = True, dtype: Any = None, cache_enabled: bool = True) -> None:
        super().__init__("cuda", dtype, enabled, cache_enabled)


class GradScaler(amp.GradScaler):
    """`nnlite.GradScaler("cuda")`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("cuda", *args, **kwargs)


# PyTorch has a file for each of the two.
autocast_mode = sys.modules[f"{__name__}.autocast_mode"] = sys.modules[__name__]
grad_scaler = sys.modules[f"{__name__}.grad_scaler"] = sys.modules[__name__]
