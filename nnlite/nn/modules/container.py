"""Modules that hold other modules, or parameters."""

from __future__ import annotations

import itertools
import operator
from collections import OrderedDict
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from nnlite.nn.module import Module
from nnlite.nn.parameter import Parameter
from nnlite.ops.operands import TensorLike

__all__ = ["ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]


def _position(container: _Numbered | ParameterList, index: int) -> int:
    index, count = operator.index(index), len(container)
    if not -count <= index < count:
        raise IndexError(f"{type(container).__name__}: got index {index}, but it holds {count}")
    return index % count


class _Numbered(Module):
    """Children in a row, named "0", "1", and so on."""

    def __len__(self) -> int:
        return len(self._module_names)

    def __iter__(self) -> Iterator[Any]:
        return map(vars(self).__getitem__, self._module_names)

    def _at(self, index: int) -> Any:
        return vars(self)[self._module_names[_position(self, index)]]

    def __setitem__(self, index: int, module: Module) -> None:
        self.add_module(self._module_names[_position(self, index)], module)

    def __delitem__(self, index: int | slice) -> None:
        modules = list(self)
        del modules[index]
        self._renumber(modules)

    def append(self, module: Module) -> Self:
        if not isinstance(module, Module | None):
            raise TypeError(
                f"{type(self).__name__}: got {type(module).__name__}, expected a Module"
            )
        names, number = self._module_names, len(self._module_names)
        if str(number) in vars(self):  # A slice of a Sequential keeps its old numbers.
            number = int(names[-1]) if names and names[-1].isdecimal() else number
            number = next(n for n in itertools.count(number) if str(n) not in vars(self))
        self.add_module(str(number), module)
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        for module in list(modules):
            self.append(module)
        return self

    def insert(self, index: int, module: Module) -> Self:
        *modules, _ = self.append(module)
        modules.insert(index, module)
        self._renumber(modules)
        return self

    def pop(self, key: int | slice = -1) -> Any:
        removed = self[key]  # type: ignore[index]
        del self[key]
        return removed

    def __iadd__(self, modules: Iterable[Module]) -> Self:
        return self.extend(modules)

    def _renumber(self, modules: list[Module]) -> None:
        self._modules = {str(number): module for number, module in enumerate(modules)}


class Sequential(_Numbered):
    """Feeds each module's output to the next. It takes modules, or one dict of named ones."""

    def __init__(self, *modules: Any) -> None:
        super().__init__()
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, module in modules[0].items():
                self.add_module(name, module)
        else:
            _Numbered.extend(self, modules)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return type(self)({name: vars(self)[name] for name in self._module_names[index]})
        return self._at(index)

    def __add__(self, other: Iterable[Module]) -> Sequential:
        return Sequential(*self, *other)

    def __mul__(self, times: int) -> Sequential:
        """The same modules several times over, sharing their weights."""
        return Sequential(*list(self) * times)

    __rmul__ = __mul__

    def __imul__(self, times: int) -> Self:
        return self.extend(list(self) * (times - 1))

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleList(_Numbered):
    """A list whose modules are found by `parameters()`, `to` and `state_dict`."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return type(self)([vars(self)[name] for name in self._module_names[index]])
        return self._at(index)

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *other])

    def _child_lines(self) -> list[str]:
        """Neighbours that print alike share a line."""
        lines, first = [], 0
        for text, run in itertools.groupby(map(repr, self)):
            count = len(list(run))
            label = f"({first}):" if count == 1 else f"({first}-{first + count - 1}): {count} x"
            lines.append(f"{label} {text}")
            first += count
        return lines


class ModuleDict(Module):
    """A dict whose modules are found by `parameters()`, `to` and `state_dict`."""

    def __init__(
        self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None
    ) -> None:
        super().__init__()
        self.update(modules or ())

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[str]:
        return iter(self._modules)

    def __contains__(self, key: object) -> bool:
        return key in self._modules

    def __getitem__(self, key: str) -> Any:
        return self._modules[key]

    def __setitem__(self, key: str, module: Module) -> None:
        self.add_module(key, module)

    def __delitem__(self, key: str) -> None:
        del self._modules[key]

    def keys(self) -> KeysView[str]:
        return self._modules.keys()

    def values(self) -> ValuesView[Module]:
        return self._modules.values()

    def items(self) -> ItemsView[str, Module]:
        return self._modules.items()

    def pop(self, key: str) -> Any:
        return self._modules.pop(key)

    def clear(self) -> None:
        self._modules.clear()

    def update(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]]) -> None:
        for key, module in dict(modules).items():
            self[key] = module


def _as_parameter(value: TensorLike | None) -> Parameter | None:
    return value if isinstance(value, Parameter | None) else Parameter(value)


def _described(named: Iterable[tuple[object, Any]]) -> str:
    def line(x: Any) -> str:
        if x is None:
            return "Object of type: NoneType"
        size, device = "x".join(map(str, x.shape)), f" ({x.device})" if x.is_cuda else ""
        return f"Parameter containing: [{x.dtype} of size {size}{device}]"

    return "\n".join(f"  ({name}): {line(x)}" for name, x in named)


class ParameterList(Module):
    """A list whose parameters are found likewise. A plain tensor becomes a `Parameter`."""

    def __init__(self, values: Iterable[TensorLike | None] | None = None) -> None:
        super().__init__()
        self._size = 0
        self.extend(() if values is None else values)

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Parameter]:
        return (getattr(self, str(i)) for i in range(self._size))

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return type(self)(self[i] for i in range(self._size)[index])
        return getattr(self, str(_position(self, index)))

    def __setitem__(self, index: int, value: TensorLike | None) -> None:
        setattr(self, str(_position(self, index)), _as_parameter(value))

    def append(self, value: TensorLike | None) -> Self:
        self.register_parameter(str(self._size), _as_parameter(value))
        self._size += 1
        return self

    def extend(self, values: Iterable[TensorLike | None]) -> Self:
        for value in list(values):
            self.append(value)
        return self

    def __iadd__(self, values: Iterable[TensorLike | None]) -> Self:
        return self.extend(values)

    def extra_repr(self) -> str:
        return _described(enumerate(self))


class ParameterDict(Module):
    """A dict whose parameters are found likewise. As in PyTorch, a plain dict's keys are sorted."""

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self._keys: dict[str, None] = {}
        self.update(parameters or ())

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._keys)

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        return getattr(self, key)

    def __setitem__(self, key: str, value: TensorLike | None) -> None:
        self.register_parameter(key, _as_parameter(value))
        self._keys[key] = None

    def __delitem__(self, key: str) -> None:
        del self._keys[key]
        delattr(self, key)

    def keys(self) -> KeysView[str]:
        return self._keys.keys()

    def values(self) -> Iterator[Any]:
        return (self[key] for key in self)

    def items(self) -> Iterator[tuple[str, Any]]:
        return ((key, self[key]) for key in self)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def setdefault(self, key: str, default: TensorLike | None = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def pop(self, key: str) -> Any:
        value = self[key]
        del self[key]
        return value

    def popitem(self) -> tuple[str, Any]:
        key = next(reversed(self), "")
        return key, self.pop(key)

    def clear(self) -> None:
        for key in list(self):
            del self[key]

    def copy(self) -> ParameterDict:
        return ParameterDict(self)

    def fromkeys(self, keys: Iterable[str], default: TensorLike | None = None) -> ParameterDict:
        return ParameterDict([(key, default) for key in keys])

    def update(self, parameters: Any) -> None:
        is_plain = isinstance(parameters, Mapping) and not isinstance(parameters, OrderedDict)
        given = dict(parameters)
        for key in sorted(given) if is_plain else given:
            self[key] = given[key]

    def __ior__(self, other: Any) -> Self:
        self.update(other)
        return self

    def __or__(self, other: Any) -> ParameterDict:
        return self.copy().__ior__(other)

    def __ror__(self, other: Any) -> ParameterDict:
        return ParameterDict(other) | self

    def extra_repr(self) -> str:
        return _described(self.items())
