"""`nnlite.vision`, under torchvision's name."""

from nnlite import aliases as _aliases, vision as _vision

__version__ = _aliases.Version("0.28.0+nnlite")

_aliases.stand_for(__name__, _vision)
