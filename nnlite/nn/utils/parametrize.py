"""Weights that are computed, each time they are read, from other parameters."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

from nnlite.core.grad_mode import no_grad
from nnlite.core.tensor import Tensor
from nnlite.nn.module import Module
from nnlite.nn.modules.container import ModuleDict, ModuleList
from nnlite.nn.parameter import Parameter

__all__ = [
    "ParametrizationList",
    "cached",
    "is_parametrized",
    "register_parametrization",
    "remove_parametrizations",
    "type_before_parametrizations",
]

Layer = TypeVar("Layer", bound=Module)

_cache: ContextVar[dict[Module, Tensor] | None] = ContextVar("parametrized", default=None)


@contextlib.contextmanager
def cached() -> Iterator[None]:
    """Inside this block, each weight is computed only once."""
    token = _cache.set({} if _cache.get() is None else _cache.get())
    try:
        yield
    finally:
        _cache.reset(token)


class ParametrizationList(ModuleList):
    """Functions in a row, and what the first takes: `original`, or `original0`, `original1`..."""

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        super().__init__(modules)
        sources = self._inverted(original)
        self.is_tensor = isinstance(sources, Tensor)
        if self.is_tensor:
            original.data, sources = sources, [original]  # An optimizer may hold it already.
        self._names = (
            ["original"] if self.is_tensor else [f"original{i}" for i in range(len(sources))]
        )
        for name, x in zip(self._names, sources, strict=True):
            if isinstance(original, Parameter):
                setattr(self, name, x if x is original else Parameter(x, original.requires_grad))
            else:
                self.register_buffer(name, x)

    @no_grad()
    def _inverted(self, value: Any) -> Any:
        for module in reversed(self):
            with contextlib.suppress(NotImplementedError):
                value = module.right_inverse(value) if hasattr(module, "right_inverse") else value
        return value

    def right_inverse(self, value: Tensor) -> None:
        """Set the originals so that the weight is `value`."""
        if not all(hasattr(module, "right_inverse") for module in self):
            raise RuntimeError("parametrize: to assign a weight, give its modules a right_inverse")
        sources = self._inverted(value)
        for name, x in zip(self._names, [sources] if self.is_tensor else sources, strict=True):
            getattr(self, name).data = x

    def forward(self) -> Any:
        values = [getattr(self, name) for name in self._names]
        for module in self:
            values = [module(*values)]
        return values[0]


def _computed(name: str) -> property:
    def get(module: Module) -> Any:
        chain, cache = module.parametrizations[name], _cache.get()
        if cache is None:
            return chain()
        if chain not in cache:
            cache[chain] = chain()
        return cache[chain]

    return property(get, lambda module, value: module.parametrizations[name].right_inverse(value))


def _class_with(plain: type[Module], names: tuple[str, ...]) -> Any:
    """A subclass in which these attributes are properties."""
    members = {"_plain_class": plain} | {name: _computed(name) for name in names}
    return type(f"Parametrized{plain.__name__}", (plain,), members) if names else plain


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether this weight, or any, of the module is computed."""
    names = module._modules.get("parametrizations") or ()
    return bool(names) if tensor_name is None else tensor_name in names


def type_before_parametrizations(module: Module) -> type[Module]:
    """The class that the module was made with."""
    return getattr(module, "_plain_class", type(module))


def register_parametrization(
    module: Layer, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> Layer:
    """Make the weight `parametrization(original)`. Unless `unsafe`, its shape must stay."""
    op, is_first = "register_parametrization", not is_parametrized(module, tensor_name)
    if is_first and not isinstance(
        (module._parameters.copy() | module._buffers.copy()).get(tensor_name), Tensor
    ):
        raise ValueError(f"{op}: got {tensor_name!r}, expected the name of a parameter or a buffer")
    weight = getattr(module, tensor_name)
    shape, dtype = weight.shape, weight.dtype
    parametrization.train(module.training)
    chain = ParametrizationList([parametrization], weight) if is_first else None
    if not unsafe:
        result = parametrization(weight) if chain is None else chain()
        if (result.shape, result.dtype) != (shape, dtype):
            raise ValueError(
                f"{op}: got {result.dtype} of shape {result.shape}, expected {dtype} of shape "
                f"{shape}. To allow that, pass unsafe=True"
            )
    if chain is None:
        module.parametrizations[tensor_name].append(parametrization)
        return module
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.add_module("parametrizations", ModuleDict())
    module.parametrizations[tensor_name] = chain
    module.__class__ = _class_with(
        type_before_parametrizations(module), (*module.parametrizations,)
    )
    return module


def remove_parametrizations(
    module: Layer, tensor_name: str, leave_parametrized: bool = True
) -> Layer:
    """Make the weight plain again: with its present value, or else with that of `original`."""
    op = "remove_parametrizations"
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{op}: got {tensor_name!r}, expected the name of a computed weight")
    chain = module.parametrizations[tensor_name]
    if not (chain.is_tensor or leave_parametrized):
        raise ValueError(f"{op}: got leave_parametrized=False, but there are several originals")
    first = getattr(chain, chain._names[0])
    weight = first if chain.is_tensor else copy.copy(first)
    if leave_parametrized:
        weight.data = getattr(module, tensor_name).detach()
    del module.parametrizations[tensor_name]
    module.__class__ = _class_with(
        type_before_parametrizations(module), (*module.parametrizations,)
    )
    if not module.parametrizations:
        delattr(module, "parametrizations")
    (module._parameters if isinstance(weight, Parameter) else module._buffers)[tensor_name] = weight
    return module
