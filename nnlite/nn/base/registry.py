"""Which of a module's attributes are its parameters, buffers and children, and in what order.

A part is stored once, as a plain attribute, so that `self.weight` costs nothing. Only its name is
entered in a list, and `_parameters`, `_buffers` and `_modules` show those lists as dicts.
"""

from __future__ import annotations

import inspect
from collections.abc import (
    Callable,
    ItemsView,
    Iterator,
    KeysView,
    Mapping,
    MutableMapping,
    ValuesView,
)
from typing import TYPE_CHECKING, Any, Self, TypeVar

from nnlite.core.tensor import Tensor
from nnlite.nn.parameter import Buffer, Parameter
from nnlite.ops.operands import TensorLike, read

if TYPE_CHECKING:
    from nnlite.nn.module import Module

Part = TypeVar("Part")

#: The attributes that list the names of each kind of part.
PARAMETERS, BUFFERS, MODULES = "_parameter_names", "_buffer_names", "_module_names"


class Parts(MutableMapping[str, Part]):
    """One kind of a module's attributes, as a dict. Writing to it sets them, with no check."""

    def __init__(self, module: Registry, kind: str) -> None:
        self._module, self._attributes, self._kind = module, vars(module), kind

    def __len__(self) -> int:
        return len(self._attributes[self._kind])

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._attributes[self._kind]))

    def __reversed__(self) -> Iterator[str]:
        return reversed(list(self))

    def __contains__(self, name: object) -> bool:
        return bool(self._attributes["_part_kinds"].get(name) == self._kind)

    def __getitem__(self, name: str) -> Part:
        if name not in self:
            raise KeyError(name)
        part: Part = self._attributes[name]
        return part

    def __setitem__(self, name: str, part: Part) -> None:
        if isinstance(getattr(type(self._module), name, None), property):
            object.__setattr__(self._module, name, part)  # Its setter decides where the part goes.
            return
        if name not in self:
            self._module._unlist(name)
            self._attributes["_part_kinds"][name] = self._kind
            self._attributes[self._kind].append(name)
        self._attributes[name] = part

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        self._module._unlist(name)
        del self._attributes[name]

    def clear(self) -> None:
        for name in self:
            del self._attributes[name], self._attributes["_part_kinds"][name]
        self._attributes[self._kind].clear()

    def copy(self) -> dict[str, Part]:
        return {name: self._attributes[name] for name in self._attributes[self._kind]}

    def keys(self) -> KeysView[str]:
        return self.copy().keys()

    def values(self) -> ValuesView[Part]:
        return self.copy().values()

    def items(self) -> ItemsView[str, Part]:
        return self.copy().items()

    def __repr__(self) -> str:
        return repr(self.copy())


class _PartsAttribute:
    """`module._modules` and its kin. Assigning a dict to one replaces all parts of that kind."""

    def __init__(self, kind: str) -> None:
        self._kind = kind

    def __get__(self, module: Registry, owner: type | None = None) -> Parts[Any]:
        if module is None:  # Looked up on the class, as by help().
            return self
        return Parts(module, self._kind)

    def __set__(self, module: Registry, parts: Mapping[str, Any]) -> None:
        parts, own = dict(parts), Parts[Any](module, self._kind)
        module._copy_name_lists()  # Hand-made clones copy `__dict__`, and then assign these three.
        own.clear()
        own.update(parts)


class Registry:
    """Adding parts, checking them, and finding them by name."""

    _parameters = _PartsAttribute(PARAMETERS)
    _buffers = _PartsAttribute(BUFFERS)
    _modules = _PartsAttribute(MODULES)

    def __init__(self) -> None:
        self._parameter_names: list[str] = []
        self._buffer_names: list[str] = []
        self._module_names: list[str] = []
        self._non_persistent_buffers_set: set[str] = set()
        #: Which of the three lists holds each name.
        self._part_kinds: dict[str, str] = {}

    if TYPE_CHECKING:
        # `Module` has these.
        _named_members: Callable[..., Iterator[tuple[str, Any]]]

        def __getattr__(self, name: str) -> Any: ...

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        self._unlist(name)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._copy_name_lists()

    def _copy_name_lists(self) -> None:
        """A shallow copy needs its own lists, since it has its own attributes."""
        own = vars(self)
        for name in (PARAMETERS, BUFFERS, MODULES, "_part_kinds", "_non_persistent_buffers_set"):
            own[name] = own[name].copy()

    def _unlist(self, name: str) -> None:
        if kind := self._part_kinds.pop(name, None):
            vars(self)[kind].remove(name)
            self._non_persistent_buffers_set.discard(name)

    def _checked_attribute(self, name: str, value: Any) -> Any:
        """What to store. The wrong thing in a part's place would silently go untrained."""
        kinds, owner = vars(self).get("_part_kinds"), type(self).__name__
        if kinds is None and isinstance(value, Registry | Parameter):
            raise AttributeError(f"{owner}: call super().__init__() before setting {name}")
        if isinstance(value, Buffer):
            self.register_buffer(name, value, value.persistent)
        if not kinds or name not in kinds or isinstance(value, Parameter | None):
            return value
        if kinds[name] == BUFFERS:
            return value if isinstance(value, Registry) else read(f"{owner}.{name}", value)
        if kinds[name] == MODULES and isinstance(value, Registry):
            return value
        advice = f"a Parameter. To change its values, assign to {name}.data"
        raise TypeError(
            f"{owner}.{name}: got {type(value).__name__}, "
            f"expected {'a Module' if kinds[name] == MODULES else advice}"
        )

    def _register_part(
        self, name: str, value: object, kind: str, expected: type, noun: str
    ) -> None:
        owner = type(self).__name__
        if "_part_kinds" not in vars(self):
            raise AttributeError(f"{owner}: call super().__init__() before setting {name}")
        if not isinstance(value, expected | None):
            raise TypeError(f"{owner}.{name}: got {type(value).__name__}, expected a {noun}")
        if not isinstance(name, str):
            raise TypeError(f"{owner}: got the name {name!r}, expected a string")
        parts, held = Parts[object](self, kind), inspect.getattr_static(self, name, None)
        if not name or "." in name or not (name in parts or isinstance(held, expected | None)):
            raise KeyError(f"{owner}: got the name {name!r}, expected a free one with no dot")
        parts[name] = value

    def add_module(self, name: str, module: Module | None) -> None:
        """Set a child under a name that is only known at run time."""
        self._register_part(name, module, MODULES, Registry, "Module")

    register_module = add_module

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Set a parameter under a name that is only known at run time. None keeps its place."""
        self._register_part(name, param, PARAMETERS, Parameter, "Parameter")

    def register_buffer(
        self, name: str, tensor: TensorLike | None, persistent: bool = True
    ) -> None:
        """Keep a tensor that is not trained, but moves with `to` and, if persistent, is saved."""
        buffer = None if tensor is None else read("register_buffer", tensor)
        self._register_part(name, buffer, BUFFERS, Tensor, "Tensor")
        if persistent:
            self._non_persistent_buffers_set.discard(name)
        else:
            self._non_persistent_buffers_set.add(name)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named_members(
            lambda module: module._buffers.items(), prefix, recurse, remove_duplicate
        )

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def get_submodule(self, target: str) -> Module:
        """The module at a path such as "encoder.0"."""
        found: Any = self
        for name in target.split(".") if target else ():
            found = found._part_named(name, MODULES, "child")
        module: Module = found
        return module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put a module at a path. With `strict`, one must be there already."""
        path, _, name = target.rpartition(".")
        if strict:
            self.get_submodule(target)
        self.get_submodule(path).add_module(name, module)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a path such as "encoder.0.weight"."""
        path, _, name = target.rpartition(".")
        param: Parameter = self.get_submodule(path)._part_named(name, PARAMETERS, "parameter")
        return param

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a path such as "norm.running_mean"."""
        path, _, name = target.rpartition(".")
        buffer: Tensor = self.get_submodule(path)._part_named(name, BUFFERS, "buffer")
        return buffer

    def _part_named(self, name: str, kind: str, noun: str) -> Any:
        part = Parts[Any](self, kind).get(name)
        if part is None:
            raise AttributeError(f"{type(self).__name__} has no {noun} {name!r}")
        return part

    def apply(self, fn: Callable[[Any], object]) -> Self:
        """Call `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Unfreeze, or freeze, every parameter."""
        for param in self.parameters():
            param.requires_grad = requires_grad
        return self
