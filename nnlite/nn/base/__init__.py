"""The base classes of `Module`, one for each job that a first reading can do without."""

from nnlite.nn.base.conversion import Conversion
from nnlite.nn.base.hooks import Hooks
from nnlite.nn.base.printing import Printing
from nnlite.nn.base.state import State

__all__ = ["Conversion", "Hooks", "Printing", "State"]
