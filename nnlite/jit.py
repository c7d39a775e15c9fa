"""TorchScript is left out. These are its marks that change no result: the code runs as Python."""

import sys
import typing
from typing import TYPE_CHECKING, Any, Final as Final

from nnlite.core import absent
from nnlite.nn.module import Module

__all__ = [
    "ScriptModule",
    "annotate",
    "export",
    "ignore",
    "is_scripting",
    "is_tracing",
    "script",
    "script_method",
    "unused",
]


class ScriptModule(Module):
    """A `Module`."""


def script(obj: Any) -> Any:
    """A hint: the function, class or module itself."""
    return obj


def ignore(drop: Any = False, **options: Any) -> Any:
    """A hint, as a decorator."""
    return drop if callable(drop) else script


def annotate(the_type: Any, the_value: Any) -> Any:
    """The value."""
    return the_value


def is_scripting() -> bool:
    """False."""
    return False


export = script_method = script_if_tracing = unused = interface = script
is_tracing, _script_if_tracing = is_scripting, script
annotations = sys.modules[f"{__name__}.annotations"] = typing

if not TYPE_CHECKING:

    def __getattr__(name):
        raise AttributeError(absent.message(f"jit.{name}"))
