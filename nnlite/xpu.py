"""Intel's GPUs, which nnlite does not drive."""

from nnlite.mps import *  # noqa: F403
