"""The module: a function with parameters. Its parts are simply its attributes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

from nnlite.nn.base import Conversion, Hooks, Printing, State
from nnlite.nn.parameter import Parameter


class Module(Hooks, State, Conversion, Printing):
    """Subclass it, set parameters and other modules as attributes, and write `forward`.

    Its base classes add what training can do without: hooks, `state_dict`, `to` and `print`.
    """

    def __init__(self) -> None:
        super().__init__()
        self.training = True

    def __setattr__(self, name: str, value: Any) -> None:
        """`self.weight = ...` also enters a part in `_parameters` or `_modules`, by its name."""
        value = self._checked_attribute(name, value)
        if isinstance(value, Parameter):
            self._parameters[name] = value
        elif isinstance(value, Module):
            self._modules[name] = value
        else:
            object.__setattr__(self, name, value)

    # Calling it.

    def _no_forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    forward: Callable[..., Any] = _no_forward

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._forward_pre_hooks or self._forward_hooks or self._backward_hooks:
            return self._call_with_hooks(args, kwargs)
        return self.forward(*args, **kwargs)

    # Finding its parts. One that is shared is listed once, under its first name.

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return _listed(self._modules.items())

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all inside it, under names such as "encoder.0". `memo` is those seen."""
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(memo, _path(prefix, name), remove_duplicate)

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._named_members(
            lambda module: module._parameters.items(), prefix, recurse, remove_duplicate
        )

    def _named_members(
        self,
        members_of: Callable[[Module], Iterable[tuple[str, Any]]],
        prefix: str = "",
        recurse: bool = True,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        owners = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate)
        named = (
            (_path(path, name), member)
            for path, owner in (owners if recurse else [(prefix, self)])
            for name, member in members_of(owner)
        )
        return _listed(named, remove_duplicate)

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """What an optimizer should train: this module's parameters, then its children's."""
        return (param for _, param in self.named_parameters(recurse=recurse))

    # Training it.

    def train(self, mode: bool = True) -> Self:
        """Switch dropout and batch statistics on, or off."""
        if not isinstance(mode, bool):
            raise TypeError(f"train: got {type(mode).__name__}, expected True or False")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """`train(False)`."""
        return self.train(False)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget every parameter's gradient."""
        for param in self.parameters():
            param._clear_grad(set_to_none)


def _path(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _listed(named: Iterable[tuple[str, Any]], once: bool = True) -> Iterator[tuple[str, Any]]:
    """Leaves out empty places, such as an absent bias, and, with `once`, what has come before."""
    seen = set()
    for name, part in named:
        if part is not None and not (once and id(part) in seen):
            seen.add(id(part))
            yield name, part
