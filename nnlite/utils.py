"""`torch.utils.data` is `nnlite.data`. This makes PyTorch's own spelling of it work too."""

import sys

from nnlite import data

__all__ = ["data"]

sys.modules[f"{__name__}.data"] = data
