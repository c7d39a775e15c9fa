"""Record what a function does, and replay it with no tape. docs/capture.md teaches how.

Read `steps`, `recording`, `fusing` and `planning`, in that order, for the compiler. `watching` and
`captured` decide when a recording still stands for the function.
"""

from nnlite.capturing.captured import Captured, capture
from nnlite.capturing.steps import CaptureError, CaptureWarning

__all__ = ["CaptureError", "CaptureWarning", "Captured", "capture"]
