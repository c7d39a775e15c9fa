"""The code generator's switches, which programs set. Like `compile`, they are hints."""

import sys
from types import ModuleType

config = sys.modules[f"{__name__}.config"] = ModuleType(f"{__name__}.config")
