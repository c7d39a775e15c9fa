"""The older home of `nnlite.profiler`."""

from nnlite.profiler import profile, record_function

__all__ = ["profile", "record_function"]
