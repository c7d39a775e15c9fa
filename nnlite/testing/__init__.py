"""Checks for ops and modules of your own.

`gradcheck` needs only NumPy. `check_function` and `nnlite.testing.strategies` need Hypothesis.
"""

from nnlite.testing.comparison import assert_allclose, assert_close
from nnlite.testing.gradients import gradcheck
from nnlite.testing.properties import check_function

__all__ = ["assert_allclose", "assert_close", "check_function", "gradcheck"]
