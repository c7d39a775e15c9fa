"""Checks for ops and modules of your own.

`gradcheck` needs only NumPy. `check_function` and `nnlite.testing.strategies` need Hypothesis.
"""

from nnlite.testing.gradients import gradcheck
from nnlite.testing.properties import check_function

__all__ = ["check_function", "gradcheck"]
