"""The switch of a CPU library that nnlite does without."""

from nnlite.backends.cudnn import flags, is_available

__all__ = ["flags", "is_available"]

enabled = True
