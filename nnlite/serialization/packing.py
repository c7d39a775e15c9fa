"""From a nest of values to JSON, and the arrays that the JSON refers to by name.

Numbers, strings and lists are themselves. Anything else is a dict whose first key says what it is.
An object is a number in a table, which lets objects be shared, and refer to each other.
"""

from __future__ import annotations

import collections
import datetime
import enum
import math
import pathlib
import types
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import byte_bounds

from nnlite.core.device import Array, Device, is_array, to_host
from nnlite.core.dtypes import checked
from nnlite.core.random import Generator
from nnlite.core.tensor import Tensor
from nnlite.nn.parameter import Parameter
from nnlite.ops.operands import Size
from nnlite.serialization import classes

Node: TypeAlias = dict[str, Any]
#: The keys that lead to a value. An attribute's is a `_Dot`.
Path: TypeAlias = tuple[Any, ...]

#: JSON is read by recursion, three calls to a level, and `load` must have room for that.
DEEPEST = 200
#: Views share memory again unless that would take this many times what they hold.
SPARSEST = 64
COLLECTIONS = {"size": Size, "tuple": tuple, "set": set, "frozenset": frozenset}
BUILTINS = {kind.__name__: kind for kind in (bool, dict, float, int, list, set, str, tuple)}


class _Dot(str):
    pass


def pack(obj: Any) -> tuple[Any, dict[str, Array]]:
    packer = _Packer()
    structure = packer.pack(obj, (), 0)
    states = [packer.pack_state(value, path) for value, path in packer.objects]  # It grows.
    packer.mark_views()
    return {"root": structure, "states": states} if states else structure, packer.arrays


class _Packer:
    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self.objects: list[tuple[Any, Path]] = []
        # A value is kept beside what is known of it, so that no other can take its id.
        self._stored: dict[int, tuple[str, Array]] = {}
        self._nodes: dict[int, tuple[Node, Any]] = {}
        self._on_host: list[tuple[Node, Array]] = []

    def pack(self, value: Any, path: Path, depth: int) -> Any:
        if type(value) in (bool, int, str, type(None)):
            return value
        if id(value) in self._nodes:
            return self._nodes[id(value)][0]
        if depth > DEEPEST:
            raise ValueError(
                f"save: got a structure that contains itself, or nests over {DEEPEST} deep"
            )
        if isinstance(value, Tensor) or is_array(value):
            return self._array(value, path, depth + 1)
        if isinstance(value, Mapping):
            return self._mapping(value, path, depth + 1)
        if isinstance(value, list | tuple | set | frozenset | collections.deque):
            return self._collection(value, path, depth + 1)
        if (node := _simple(value)) is not None:
            return node
        return self._named(value, path)

    def _mapping(self, value: Mapping[Any, Any], path: Path, depth: int) -> Node:
        node: Node = {"dict": []}
        for key, item in value.items():
            _check_key(key, path)
            node["dict"].append([self.pack(key, path, depth), self.pack(item, (*path, key), depth)])
        if type(value) is not dict and isinstance(value, dict):
            node["class"] = classes.name_of(type(value))
        if isinstance(value, collections.defaultdict):
            factory: Any = value.default_factory  # A lambda cannot be saved, but the items can.
            node["factory"] = factory.__name__ if factory in BUILTINS.values() else None
        if getattr(value, "__dict__", None) is value:
            node["is_its_vars"] = True
        elif isinstance(value, dict) and getattr(value, "__dict__", None):
            node["vars"] = self.pack(vars(value), path, depth)
        return node

    def _collection(self, value: Any, path: Path, depth: int) -> Any:
        items = []
        for i, item in enumerate(value):
            if isinstance(value, set | frozenset):
                _check_key(item, path)
            items.append(self.pack(item, (*path, i), depth))
        if isinstance(value, collections.deque):
            return {"deque": items, "maxlen": value.maxlen}
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return {"tuple": items, "class": classes.name_of(type(value))}
        kinds = [name for name, kind in COLLECTIONS.items() if isinstance(value, kind)]
        return {kinds[0]: items} if kinds else items

    def _array(self, value: Any, path: Path, depth: int) -> Node:
        if isinstance(value, np.ma.MaskedArray):
            return {"masked": self.pack([value.data, np.ma.getmaskarray(value)], path, depth)}
        if isinstance(value, np.ndarray) and value.dtype.kind in "OSU":
            items = self.pack(value.ravel().tolist(), path, depth)
            return {"items": items, "kind": value.dtype.kind, "shape": value.shape}
        array = value.array if isinstance(value, Tensor) else value
        node: Node = {"array" if array is value else "tensor": self._store(array, path)}
        if array is not value:
            if value.is_cuda:
                node["device"] = str(value.device)
            if value.requires_grad:
                node["requires_grad"] = True
            if isinstance(value, Parameter):
                node["parameter"] = True
            if len(path) != 1 or isinstance(path[0], _Dot):  # One tensor comes back as one.
                node["id"] = len(self._nodes)
                self._nodes[id(value)] = node, value
        if isinstance(array, np.ndarray) and array.size:
            self._on_host.append((node, array))
        return node

    def _store(self, array: Array, path: Path) -> str:
        # Tied weights are stored once, except at the top, where other programs expect every key.
        if id(array) not in self._stored or len(path) == 1:
            keys = (str(key) if isinstance(key, str | int) else "_" for key in path)
            name = "/".join(keys).encode(errors="replace").decode()
            while name in self.arrays or name in ("", "__metadata__"):
                name += "_"
            checked(_place(path), array.dtype)
            # safetensors ignores strides, and would silently scramble any other order.
            self.arrays[name] = np.asarray(to_host(array), order="C")
            self._stored.setdefault(id(array), (name, array))
        return self._stored[id(array)][0]

    def mark_views(self) -> None:
        """Tell arrays whose memory overlaps where each lies in the block that they span."""
        groups: list[list[tuple[Node, Array]]] = []
        end = 0
        for node, array in sorted(self._on_host, key=lambda each: byte_bounds(each[1])):
            low, high = byte_bounds(array)
            if low >= end:
                groups.append([])
            groups[-1].append((node, array))
            end = max(end, high)
        for group in groups:
            distinct = {self._stored[id(array)][0]: array for _, array in group}
            low = byte_bounds(group[0][1])[0]
            span = max(byte_bounds(array)[1] for array in distinct.values()) - low
            held = sum(array.nbytes for array in distinct.values())
            aligned = all((x.ctypes.data - low) % x.itemsize == 0 for x in distinct.values())
            if len(distinct) > 1 and span <= SPARSEST * held and aligned:
                for node, array in group:
                    node["view"] = [min(distinct), span, array.ctypes.data - low, array.strides]

    def _named(self, value: Any, path: Path) -> Node:
        """An object, a class or a function: what only the loading program can define."""
        is_definition = isinstance(value, type | types.FunctionType)
        named = value if is_definition else type(value)
        allowed = classes.is_allowed(named) and classes.find(classes.name_of(named)) is not None
        if allowed and is_definition:
            return {"global": classes.name_of(value)}
        if allowed and isinstance(value, enum.Enum):
            return {"enum": value.name, "class": classes.name_of(named)}
        if not allowed or not classes.keeps_all_in_vars(named):
            raise _refusal(value, path)
        node = {"object": len(self.objects), "class": classes.name_of(named)}
        self.objects.append((value, path))
        self._nodes[id(value)] = node, value
        return node

    def pack_state(self, value: Any, path: Path) -> Any:
        return [[name, self.pack(x, (*path, _Dot(name)), 1)] for name, x in vars(value).items()]


def _simple(value: Any) -> Any:
    """The node of a value that holds no other, or None."""
    match value:
        case np.generic() if value.dtype.kind in "biuf" and value.itemsize <= 8:
            return {"scalar": _simple(value.item()), "dtype": value.dtype.name}
        case float() if not math.isfinite(value):
            return {"float": str(value)}
        case enum.Enum() if isinstance(value, int | str):
            return {"enum": value.name, "class": classes.name_of(type(value)), "value": value.value}
        case int() | float() | str():
            return value
        case bytes() | bytearray():
            return {"bytes" if isinstance(value, bytes) else "bytearray": value.hex()}
        case np.dtype() if value.kind in "biuf" or value.name == "bfloat16":
            return {"dtype": value.name}
        case type() if issubclass(value, np.bool_ | np.number):
            return {"numpy_type": np.dtype(value).name}
        case type() if value in BUILTINS.values():
            return {"builtin": value.__name__}
        case Device():
            return {"device": str(value)}
        case Generator():
            return {"generator": [int(x) for x in value.get_state()]}
        case pathlib.PurePath():
            return {"path": value.as_posix()}
        case range():
            return {"range": [value.start, value.stop, value.step]}
        case datetime.date():
            return {"datetime" if hasattr(value, "hour") else "date": value.isoformat()}
        case datetime.timedelta():
            return {"timedelta": [value.days, value.seconds, value.microseconds]}
    return None


def _check_key(key: Any, path: Path) -> None:
    """Keys are hashed while objects are still empty, and as the plain values that they become."""
    pending = [key]
    while pending:
        part = pending.pop()
        if isinstance(part, tuple | frozenset):
            pending.extend(part)
        elif not isinstance(part, str | int | Tensor) and (
            isinstance(part, Mapping | list | set)
            or (_is_object(part) and hash(part) != object.__hash__(part))
        ):
            raise TypeError(
                f"{_place(path)}: got a {type(part).__name__} as a key, expected a plain value"
            )


def _is_object(value: Any) -> bool:
    return _simple(value) is None and classes.keeps_all_in_vars(type(value))


def _refusal(value: Any, path: Path) -> TypeError:
    message = (
        f"{_place(path)}: got {type(value).__name__}, expected tensors, plain values, modules, "
        "or objects of the program's own classes"
    )
    if hasattr(value, "state_dict") or any(isinstance(key, _Dot) for key in path):
        message += (
            ". If it is part of a model, write instead:\n"
            "    save(model.state_dict(), path)\n    model.load_state_dict(load(path))"
        )
    return TypeError(message)


def _place(path: Path) -> str:
    return "save: obj" + "".join(f".{x}" if isinstance(x, _Dot) else f"[{x!r}]" for x in path)
