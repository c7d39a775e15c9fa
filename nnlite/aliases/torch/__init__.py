"""nnlite, under PyTorch's name."""

import gc as _gc
import sys as _sys
from typing import Any as _Any

import nnlite as _nnlite
from nnlite import aliases as _aliases
from nnlite.core import absent as _absent, printing as _printing
from nnlite.random import get_rng_state as get_rng_state

from . import _extras

#: The release that nnlite is tested against. Programs choose their calls by it.
__version__ = _aliases.Version("2.13.0+nnlite")

_OURS_ALONE = ("aliases", "cli", "core", "data", "explain", "settings", "train", "vision")
_aliases.stand_for(__name__, _nnlite, leave_out=(*_OURS_ALONE, "distributed", "ops"))
_printing.options.namespace = "torch."
# Libraries such as tensorboardX know a tensor by its class's name.
_nnlite.Tensor.__module__, _nnlite.nn.Parameter.__module__ = "torch", "torch.nn.parameter"

globals().update(_extras.names() | globals())

# Dtypes are NumPy's, whose class takes neither a subclass nor a new attribute in the ordinary way.
_gc.get_referents(vars(_nnlite.dtype))[0].update(
    is_floating_point=property(lambda dtype: dtype.kind in "fV"),
    is_signed=property(lambda dtype: dtype.kind in "ifV"),
    is_complex=property(lambda dtype: dtype.kind == "c"),
)


def _report(kind: _Any, error: BaseException, trace: _Any, show: _Any = _sys.excepthook) -> None:
    """Python's "'Tensor' object has no attribute" would not say whose tensor it is."""
    if isinstance(error, AttributeError) and type(error.obj).__module__.startswith(
        ("nnlite", "torch")
    ):
        name = f"{type(error.obj).__name__}.{error.name}"
        error.add_note(f"This program runs on nnlite, and {_absent.message(name)}")
    show(kind, error, trace)


_sys.excepthook = _report
