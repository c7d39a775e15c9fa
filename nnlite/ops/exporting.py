"""Marking an op as public, where it is defined."""

import sys

from nnlite.core.numerics import Function


def export(function: Function) -> Function:
    """List the function in its module's `__all__`, which `nnlite` or `nn.functional` imports."""
    vars(sys.modules[function.__module__]).setdefault("__all__", []).append(function.__name__)
    return function
