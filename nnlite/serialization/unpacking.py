"""The reverse of `packing`. The JSON parser hands over each node after those inside it."""

from __future__ import annotations

import collections
import datetime
import enum
import json
import pathlib
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from nnlite.core.device import Array, Device
from nnlite.core.dtypes import checked, named
from nnlite.core.memory import Memory
from nnlite.core.random import Generator
from nnlite.core.tensor import Tensor
from nnlite.nn.parameter import Parameter
from nnlite.serialization import classes
from nnlite.serialization.packing import BUILTINS, COLLECTIONS, SPARSEST, Node

Place = Callable[[Array, str], Tensor]

_DICTS = (collections.OrderedDict, collections.defaultdict, collections.Counter)
_SIMPLE: dict[str, Callable[[Any], Any]] = {
    **COLLECTIONS,
    "builtin": BUILTINS.__getitem__,
    "bytearray": bytearray.fromhex,
    "bytes": bytes.fromhex,
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "device": Device,
    "dtype": named,
    "float": float,
    "generator": lambda state: Generator().set_state(state),
    "masked": lambda parts: np.ma.MaskedArray(*parts),
    "numpy_type": lambda name: np.dtype(name).type,
    "path": pathlib.Path,
    "range": lambda limits: range(*limits),
    "timedelta": lambda parts: datetime.timedelta(*parts),
}


class _Undefined(ValueError):
    pass


def unpack(
    name: str, structure: str, arrays: dict[str, Array], place: Place, weights_only: bool
) -> Any:
    try:
        return json.loads(structure, object_hook=_Unpacker(name, arrays, place, weights_only))
    except _Undefined as error:
        raise ValueError(str(error)) from None
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
        raise ValueError(f"{name} is damaged: its list of contents cannot be read") from error


class _Unpacker:
    def __init__(
        self, name: str, arrays: dict[str, Array], place: Place, weights_only: bool
    ) -> None:
        self._name, self._arrays, self._place = name, arrays, place
        self._weights_only = weights_only
        self._placed: dict[str, Tensor] = {}
        self._tensors: dict[int, Tensor] = {}
        self._objects: dict[int, Any] = {}
        self._blocks: dict[str, Array] = {}
        self._memories: dict[str, Memory] = {}
        self._views: dict[str, Array] = {}
        self._found: dict[str, Any] = {}
        self._spare_bytes = SPARSEST * sum(array.nbytes for array in arrays.values())

    def __call__(self, node: Node) -> Any:
        match node:
            case {"tensor": _, "id": number}:
                if number not in self._tensors:
                    self._tensors[number] = self._tensor(node)
                return self._tensors[number]
            case {"tensor": _}:
                return self._tensor(node)
            case {"array": key}:
                return self._array(key, node)
            case {"dict": _}:
                return self._dict(node)
            case {"tuple": items, "class": name}:
                kind = self._find(name)
                fits = isinstance(kind, type) and len(getattr(kind, "_fields", ())) == len(items)
                return tuple.__new__(kind if fits and classes.is_allowed(kind) else tuple, items)
            case {"deque": items, "maxlen": longest}:
                return collections.deque(items, longest)
            case {"scalar": number, "dtype": dtype}:
                return checked("load", dtype).type(number)
            case {"items": items, "kind": "O" | "S" | "U" as kind, "shape": shape}:
                return np.fromiter(items, object, len(items)).astype(kind).reshape(shape)
            case {"enum": member, "class": name}:
                kind = self._find(name) if "value" in node else self._definition(name)
                members: Any = kind.__members__ if isinstance(kind, enum.EnumType) else {}
                return members[member] if member in members else node["value"]
            case {"global": name}:
                return self._definition(name)
            case {"object": number, "class": name}:
                if number not in self._objects:
                    kind = self._definition(name)
                    is_namespace = kind is types.SimpleNamespace
                    self._objects[number] = kind() if is_namespace else object.__new__(kind)
                return self._objects[number]
            case {"root": root, "states": states}:
                for number, state in enumerate(states):
                    vars(self._objects[number]).update(state)
                return root
        [(kind, content)] = node.items()
        return _SIMPLE[kind](content)

    def _tensor(self, node: Node) -> Tensor:
        key, needs_grad = node["tensor"], "requires_grad" in node
        if key not in self._placed:
            array = self._array(key, node)
            placed = self._placed[key] = self._place(array, node.get("device", "cpu"))
            if "view" in node and placed.array is array:  # The tape must see an edit of any view.
                placed._memory = self._memories.setdefault(node["view"][0], placed._memory)
        shared = self._placed[key].detach()
        if "parameter" in node:
            return Parameter(shared, needs_grad)
        return shared.requires_grad_(needs_grad)

    def _array(self, key: str, node: Node) -> Array:
        if "view" not in node:
            return self._arrays[key]
        if key not in self._views:
            values, (block, span, offset, strides) = self._arrays[key], node["view"]
            if block not in self._blocks:
                self._spare_bytes -= span
                if self._spare_bytes < 0:
                    raise ValueError("its views span more than they may")
                self._blocks[block] = np.zeros(span, np.uint8)
            view = np.ndarray(values.shape, values.dtype, self._blocks[block], offset, strides)
            view[...] = values
            self._views[key] = view
        return self._views[key]

    def _dict(self, node: Node) -> Any:
        """A subclass that is not defined here comes back as a dict, with all its items."""
        kind = self._find(node["class"]) if "class" in node else dict
        is_dict = isinstance(kind, type) and issubclass(kind, dict)
        if not is_dict or not (kind in _DICTS or classes.is_allowed(kind, self._weights_only)):
            return dict(node["dict"])
        base: Any = collections.OrderedDict if issubclass(kind, collections.OrderedDict) else dict
        result = base.__new__(kind)
        for key, value in node["dict"]:
            base.__setitem__(result, key, value)
        if node.get("factory"):
            object.__setattr__(result, "default_factory", BUILTINS[node["factory"]])
        if "is_its_vars" in node:
            object.__setattr__(result, "__dict__", result)
        elif "vars" in node:
            vars(result).update(node["vars"])
        return result

    def _find(self, name: str) -> Any:
        if name not in self._found:
            self._found[name] = classes.find(str(name))
        return self._found[name]

    def _definition(self, name: str) -> Any:
        found, (module, _, inner) = self._find(name), str(name).partition(":")
        if found is None:
            raise _Undefined(
                f"{self._name} holds a {inner} from {module}, which this program has not defined. "
                "load imports nothing: define or import it first"
            )
        if not classes.is_allowed(found, self._weights_only):
            way = "weights_only=False" if classes.is_allowed(found) else "safe_globals([...])"
            raise _Undefined(
                f"{self._name} holds a {inner} from {module}. If you expect that, use {way}"
            )
        return found
