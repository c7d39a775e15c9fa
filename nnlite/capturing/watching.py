"""Everything in Python that a function can reach, noted so that a change is quick to see.

The walk starts at the function, and goes through closures, defaults, containers, and the globals
and attributes that the code on its way names. It takes every attribute of nnlite's own objects.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import inspect
import io
import pickle
import random
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, repeat
from operator import attrgetter, is_
from types import CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from nnlite.capturing.steps import CaptureError, same
from nnlite.core import dtypes
from nnlite.core.device import Device, is_array
from nnlite.core.random import Generator
from nnlite.core.tensor import Tensor
from nnlite.nn.module import Module
from nnlite.ops import creation
from nnlite.optim import hooks
from nnlite.optim.optimizer import Optimizer
from nnlite_kernels import settings

#: What cannot change, and is compared by value.
PLAIN = (type(None), int, float, str, bytes, range, np.generic, np.dtype, Device, enum.Enum)
#: Beyond these, looking for a change would cost more than a replay saves.
MOST_ITEMS, MOST_BYTES = 50_000, 1 << 20

_LIBRARIES = {*sys.stdlib_module_names, "nnlite", "nnlite_kernels", "numpy", "scipy", "cupy"}
_ANY_NAME = {"getattr", "vars", "__dict__", "asdict", "astuple", "attrgetter"}
#: A module's lists of its parts' names. The parts themselves are attributes.
_REGISTRY = {"_parameter_names", "_buffer_names", "_module_names", "_part_kinds"}
_TENSORS_OWN = {*dir(Tensor), "array", "_memory"}
_SETTINGS = (
    (vars(settings), "enabled", "whether kernels run"),
    (vars(creation), "_default_device", "the default device"),
    (vars(dtypes), "_default", "the default dtype"),
)
#: It follows a container's items, so that one that moves to the next container is seen to.
_END = (object(),)
_GENERATORS: dict[type, Callable[[Any], Any]] = {
    random.Random: random.Random.getstate,
    np.random.RandomState: np.random.RandomState.get_state,
    np.random.Generator: attrgetter("bit_generator.state"),
}


def is_library(module: str | None) -> bool:
    return module != "__main__" and (module or "").partition(".")[0] in _LIBRARIES


class Watch:
    def __init__(self, roots: Mapping[str, Any]) -> None:
        self._names, count = {"forward"}, 0
        while count != len(self._names):  # Code that was found late may name more attributes.
            count = len(self._names)
            self._walk(roots)
        self._columns: Any = [
            [[row[i] for row in rows] for i in (0, 1)] for rows in (self._items, self._attributes)
        ]
        self._then, self._draws = self._now(), self._states()
        self._bytes = [array.tobytes() for array in self._arrays]
        self._gradless = [x._grad is None for x in self.tensors]

    def holds(self) -> bool:
        """Whether all is as it was. It runs before every replay."""
        return [x._grad is None for x in self.tensors] == self._gradless and self._is_unchanged()

    def _is_unchanged(self) -> bool:
        now, then = self._now(), self._then
        if len(now) != len(then) or any(self._empty):
            return False
        if not all(map(is_, now, then)):
            if not all(map(_is_equal, now, then)):
                return False
            self._then = now
        return not self._arrays or [array.tobytes() for array in self._arrays] == self._bytes

    def _now(self) -> list[Any]:
        (mappings, keys), (owners, names) = self._columns
        return [
            *map(dict.get, mappings, keys),
            *map(getattr, owners, names, repeat(None)),
            *chain.from_iterable(self._views),
        ]

    def _states(self) -> bytes:
        states = [random.getstate(), np.random.get_state(False), *(f() for f in self._generators)]
        return pickle.dumps(states)

    def change(self) -> str | None:
        """The name of something that has changed, other than a `.grad`."""
        if self._states() != self._draws:
            return "the state of a random generator of Python's or NumPy's"
        if self._is_unchanged():
            return None
        for container, label in zip(self._empty, self._empty_labels, strict=True):
            if container:
                return label
        labels = [label for *_, label in self._items + self._attributes] + self._labels
        found = zip(labels, self._now(), self._then, strict=False)
        return next((label for label, a, b in found if not _is_equal(a, b)), "an array")

    # The walk.

    def _walk(self, roots: Mapping[str, Any]) -> None:
        self.tensors: list[Tensor] = []
        self._items: list[tuple[Any, Any, str]] = list(_SETTINGS)
        self._attributes: list[tuple[Any, str, str]] = []
        self._views: list[Any] = []
        self._labels: list[str] = []
        self._empty: list[
            Any
        ] = []  # Most are a module's hooks, and these are the quickest to check.
        self._empty_labels: list[str] = []
        self._arrays: list[Any] = []
        self._generators: list[Callable[[], Any]] = []
        self._queue, seen = deque(roots.items()), {}
        while self._queue:
            label, x = self._queue.popleft()
            if id(x) not in seen and not isinstance(x, PLAIN):
                seen[id(x)] = x
                self._visit(x, label)
            if len(self._labels) + len(self._items) + len(self._attributes) > MOST_ITEMS:
                raise CaptureError(f"can reach more than {MOST_ITEMS:,} objects, such as {label}")

    def _item(self, mapping: Any, key: Any, label: str) -> None:
        self._items.append((mapping, key, label))
        self._queue.append((label, mapping.get(key)))

    def _attribute(self, owner: Any, name: str, label: str, follow: bool = True) -> None:
        with contextlib.suppress(ValueError):  # A closure's variable that is not bound yet.
            found = getattr(owner, name, None)
            self._attributes.append((owner, name, label))
            self._queue.extend([(label, found)] * follow)

    def _view(self, view: Any, label: str) -> None:
        if len(view) > MOST_ITEMS:
            raise CaptureError(f"can reach more than {MOST_ITEMS:,} objects, in {label}")
        (self._views if view else self._empty).append(view)
        self._labels += [label] * len(view)
        self._empty_labels += [label] * (not view)

    def _visit(self, x: Any, label: str) -> None:
        if isinstance(x, Tensor):
            self.tensors.append(x)
            for name in ("array", "_requires_grad", "_hooks"):
                self._attribute(x, name, label, follow=name == "_hooks")
            for name in self._names.intersection(vars(x)) - _TENSORS_OWN:
                self._item(vars(x), name, f"{label}.{name}")
        elif is_array(x):
            if x.nbytes > MOST_BYTES:
                raise CaptureError(f"can reach {label}, an array too large to watch. Use a tensor")
            self._arrays.append(x)
        elif isinstance(x, FunctionType):
            self._function(x, label)
        elif isinstance(x, type):
            self._class(x)
        elif isinstance(x, ModuleType):
            for name in [] if is_library(x.__name__) else self._named(x, vars(x)):
                self._item(vars(x), name, f"{x.__name__}.{name}")
        elif kinds := [kind for kind in _GENERATORS if isinstance(x, kind)]:
            self._generators.append(functools.partial(_GENERATORS[kinds[0]], x))
        elif isinstance(x, Iterator) and not isinstance(x, io.IOBase):
            raise CaptureError(f"can reach {label}, an iterator. Pass its items as arguments")
        elif hasattr(type(x), "_replay"):  # Another captured function.
            self._queue.append((label, x.function))
        elif not isinstance(x, Generator):
            self._contents(x, label)
            self._object(x, label)

    def _function(self, function: FunctionType, label: str) -> None:
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._attribute(cell, "cell_contents", name)
        if not is_library(function.__globals__.get("__name__")):
            self._names |= (names := _names_in(code))
            for name in sorted(names & function.__globals__.keys()):
                self._item(function.__globals__, name, name)
            for name in ("__defaults__", "__kwdefaults__"):
                if getattr(function, name):
                    self._attribute(function, name, f"a default of {label}")
        for name in self._names.intersection(vars(function)):
            self._item(vars(function), name, f"{label}.{name}")

    def _class(self, kind: type) -> None:
        inherited = {
            name for base in kind.__mro__ if is_library(base.__module__) for name in vars(base)
        }
        for base in kind.__mro__:
            if not is_library(base.__module__):
                self._view(vars(base).values(), f"an attribute of the class {base.__name__}")
                for name, x in vars(base).items():
                    is_called = (name in inherited or name[:2] == "__") and callable(x)
                    if name != "__init__" and (is_called or name in self._names):
                        self._queue.append((f"{base.__name__}.{name}", x))

    def _contents(self, x: Any, label: str) -> None:
        view: Any
        if isinstance(x, dict):
            for view in (x.keys(), x.values(), _END) if x else (x,):
                self._view(view, label)
            self._queue.extend(
                (f"{label}[{k!r}]" if isinstance(k, PLAIN) else label, v) for k, v in x.items()
            )
            self._queue.extend(zip(repeat(label), x))
        elif isinstance(x, list | tuple | set | frozenset | deque | bytearray):
            for view in () if isinstance(x, tuple | frozenset) else (x, _END) if x else (x,):
                self._view(view, label)
            self._queue.extend((f"{label}[{i}]", item) for i, item in enumerate(x))
        elif isinstance(x, functools.partial):
            self._queue.extend(zip(repeat(label), (x.func, x.args, x.keywords)))
        elif isinstance(x, property):
            self._queue.append((label, x.fget))
        elif inspect.isroutine(x):
            for name in ("__self__", "__func__", "__wrapped__"):
                self._queue.append((label, getattr(x, name, None)))

    def _object(self, x: Any, label: str) -> None:
        self._queue.append((label, type(x)))
        for base in type(x).__mro__:
            for name in self._names.intersection(vars(base)) if "__slots__" in vars(base) else ():
                if isinstance(vars(base)[name], MemberDescriptorType):
                    self._attribute(x, name, f"{label}.{name}")
        if type(attributes := getattr(x, "__dict__", None)) is not dict:
            return
        if not any(base.__module__.startswith("nnlite.") for base in type(x).__mro__):
            for name in self._named(x, attributes):
                self._item(attributes, name, f"{label}.{name}")
            return
        self._views.append(attributes.values())
        self._labels += [f"{label}.{name}" for name in attributes]
        skipped = _REGISTRY if isinstance(x, Module) else set()
        if isinstance(x, Optimizer):
            skipped = self._optimizer(x, label)
        self._queue.extend((f"{label}.{n}", v) for n, v in attributes.items() if n not in skipped)

    def _named(self, x: Any, attributes: Mapping[str, Any]) -> list[str]:
        if isinstance(x, Mapping | Sequence) or (self._names & _ANY_NAME):
            return [name for name in attributes if name[:2] != "__"]
        shadowing = {name for name in self._names if hasattr(type(x), name)}
        return sorted((self._names & attributes.keys()) | shadowing)

    def _optimizer(self, optimizer: Optimizer, label: str) -> set[str]:
        """Returns the attributes that need no more watching: a replay reads the options itself."""
        for table in hooks._before_any_step, hooks._after_any_step:
            self._view(table.values(), "the optimizers' hooks")
            self._queue.extend(zip(repeat("a hook"), table.values()))
        steps_plainly = inspect.unwrap(type(optimizer).step) is inspect.unwrap(Optimizer.step)
        if not steps_plainly or self._names & {"param_groups", "defaults"}:
            return set()
        self._view(optimizer.param_groups, f"{label}.param_groups")
        for group in optimizer.param_groups:
            self._item(group, "params", f"{label}'s parameters")
        if "state" in self._names:
            return {"param_groups", "defaults"}
        states: list[Any] = [optimizer.state, *optimizer.state.values()]
        for state in states:
            self._view(state.values(), f"{label}.state")
            for x in state.values():
                if isinstance(x, Tensor):
                    self._attribute(x, "array", f"{label}.state", follow=False)
        return {"param_groups", "defaults", "state"}


@functools.lru_cache(4096)
def _names_in(code: CodeType) -> frozenset[str]:
    """The globals and attributes that code names, with those of the functions inside it."""
    inner = [_names_in(x) for x in code.co_consts if isinstance(x, CodeType)]
    return frozenset(code.co_names).union(*inner)


def _is_equal(a: Any, b: Any) -> bool:
    return a is b or (isinstance(a, PLAIN) and same(a, b))
