"""The compiler's inner switches, which programs set. Like `compile`, they are hints."""

import sys
from types import ModuleType

from nnlite.compiler import *  # noqa: F403

config = sys.modules[f"{__name__}.config"] = ModuleType(f"{__name__}.config")
