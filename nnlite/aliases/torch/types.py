"""Names for type annotations."""

from nnlite.core.device import DeviceLike

Device = DeviceLike | int | None
Number = int | float | bool
