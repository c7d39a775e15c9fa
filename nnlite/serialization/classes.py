"""Which classes and functions a saved file may name.

A file never causes an import or a call. It can only name what the process has already defined, and
an object is made empty and given its attributes. Even that could misuse a class that acts when it
is collected, or on a path or a command that it holds, so libraries' classes are left out.
"""

from __future__ import annotations

import contextlib
import os
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

from nnlite.nn.module import Module

_listed: list[Any] = []
_HEAP_TYPE = 1 << 9
_RECORDS = ("argparse:Namespace", "types:SimpleNamespace")
#: nnlite's packages whose classes and functions compute, and touch no file.
_HARMLESS = (
    *("nnlite.nn.", "nnlite.ops.", "nnlite.optim.", "nnlite.vision.transforms."),
    *(f"nnlite.vision.models.{family}." for family in ("alexnet", "resnet", "vgg")),
)


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Let files name these classes and functions too, also under `weights_only=True`."""
    _listed.extend(safe_globals)


@contextlib.contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """`add_safe_globals`, for the length of a `with` block."""
    add_safe_globals(added := list(safe_globals))
    try:
        yield
    finally:
        for value in added:
            _listed.remove(value)


def name_of(value: Any) -> str:
    return f"{value.__module__}:{value.__qualname__}"


def find(name: str) -> Any:
    """The class or function of that name, or None. No `__getattr__` is asked: it might import."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = vars(found).get(part) if isinstance(found, type | types.ModuleType) else None
    if isinstance(found, type | types.FunctionType):
        return found
    kinds: list[type] = [Module]  # One that a function defined has no path, but its base knows it.
    for kind in kinds:
        kinds += type.__subclasses__(kind)
    return next((kind for kind in reversed(kinds) if name_of(kind) == name), None)


def is_allowed(value: Any, weights_only: bool = False) -> bool:
    """Whether a file may name this class or function."""
    if not isinstance(value, type | types.FunctionType):
        return False
    if any(value is listed for listed in _listed) or name_of(value) in _RECORDS:
        return True
    if f"{value.__module__}.".startswith(_HARMLESS):
        return not weights_only or bool(_listed)  # No program can list nnlite's inner parts.
    if weights_only or not isinstance(value, type) or hasattr(value, "__del__"):
        return False
    return issubclass(value, Module) or _is_the_programs(value)


def _is_the_programs(kind: type) -> bool:
    """Whether a class is from the running program, and not from Python or an installed package."""
    if kind.__module__ == "__main__":
        return True
    path = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return (
        path is not None
        and not kind.__module__.startswith("nnlite")
        and not path.startswith(os.path.dirname(contextlib.__file__) + os.sep)
        and not {"site-packages", "dist-packages"} & set(path.split(os.sep))
    )


def keeps_all_in_vars(kind: Any) -> bool:
    """Whether `vars` is the whole state of this class's objects."""
    return kind is types.SimpleNamespace or (
        kind.__new__ is object.__new__
        and kind is not object
        and all(
            base.__flags__ & _HEAP_TYPE and not vars(base).get("__slots__")
            for base in kind.__mro__[:-1]
        )
        and kind.__dictoffset__ != 0
    )
