"""How `nnlite run` makes `torch` and `torchvision` mean nnlite.

This folder goes on PYTHONPATH, so Python finds the two small packages in it before any others of
those names, in the program and in every Python that it starts. Each calls `stand_for`. From then on
`torch.nn` is the very module `nnlite.nn`, and so on down, unless the package has a file of its own.
"""

import importlib
import importlib.abc
import importlib.metadata
import importlib.util
import re
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from nnlite.core import absent


def stand_for(name: str, target: ModuleType, leave_out: tuple[str, ...] = ()) -> None:
    """Give the package `name` all that `target` has, but for what it has defined itself."""
    own = vars(sys.modules[name])
    public = {key: value for key, value in vars(target).items() if key[0] != "_"}
    own |= {k: v for k, v in public.items() if k not in own and k not in leave_out}
    own["__all__"] = [key for key in target.__all__ if key in own and key not in leave_out]
    own["__getattr__"] = _late_member(name, target)
    sys.meta_path.insert(0, _Finder(name, target.__name__, leave_out))


def _late_member(package: str, target: ModuleType) -> Callable[[str], Any]:
    def __getattr__(name: str) -> Any:
        if name in ("bfloat16", "vmap"):  # They load on first use, as the submodules do.
            return getattr(target, name)
        try:
            return importlib.import_module(f"{package}.{name}")
        except ModuleNotFoundError as error:
            if error.name is not None:  # Something else is missing, which that module needs.
                raise
            raise AttributeError(error.msg) from None

    return __getattr__


class _Finder(importlib.metadata.DistributionFinder, importlib.abc.Loader):
    def __init__(self, package: str, target: str, left_out: tuple[str, ...]) -> None:
        self.package, self.target, self.left_out = package, target, left_out

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, rest = name.partition(".")
        if package != self.package or not rest:
            return None
        if "." not in rest and (own := PathFinder.find_spec(name, path)):
            return own
        ours = f"{self.target}.{rest}"
        if rest in self.left_out or rest[:2] == "__" or not _exists(ours):
            # Given a `name`, `from torch import fft` would put Python's message in place of ours.
            raise ModuleNotFoundError(absent.message(name))
        return ModuleSpec(name, self, loader_state=ours)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        ours = importlib.import_module(path := module.__spec__.loader_state)
        # Its parts too. To import one afresh would hide a function of its name, such as gradcheck.
        parts = {k: v for k, v in sys.modules.copy().items() if k.startswith(f"{path}.")}
        sys.modules.update({module.__name__ + k.removeprefix(path): v for k, v in parts.items()})
        sys.modules[module.__name__] = ours

    def find_distributions(self, context: Any = None) -> Iterator[importlib.metadata.Distribution]:
        if getattr(context, "name", None) == self.package:
            yield _Distribution(self.package)


def _exists(module: str) -> bool:
    try:
        return module in sys.modules or importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


class _Distribution(importlib.metadata.Distribution):
    """What `importlib.metadata.version("torch")` reads."""

    def __init__(self, package: str) -> None:
        self._metadata = f"Name: {package}\nVersion: {sys.modules[package].__version__}\n"

    def read_text(self, filename: str) -> str | None:
        return self._metadata if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Any:
        return path


def _comparison(name: str) -> Callable[[Any, Any], Any]:
    def numbers(version: Any) -> list[int]:
        text = ".".join(map(str, version)) if isinstance(version, tuple) else str(version)
        return [*map(int, re.findall(r"\d+", text.partition("+")[0])), 0, 0, 0][:3]

    return lambda a, b: getattr(numbers(a), name)(numbers(b))


class Version(str):
    """A version that compares by its numbers, so that "2.13.0" comes after "2.8"."""

    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("__lt__", "__le__", "__gt__", "__ge__"))
