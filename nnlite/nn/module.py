"""The module: a function with parameters. Its parts are simply its attributes."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

from nnlite.core import dtypes
from nnlite.core.device import Device, DeviceLike
from nnlite.core.dtypes import DType
from nnlite.core.grad_mode import no_grad
from nnlite.core.hooks import Handle
from nnlite.core.tensor import Tensor
from nnlite.nn.parameter import Parameter
from nnlite.ops.operands import TensorLike, read

Part = TypeVar("Part")


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict(strict=False)` passed over."""

    missing_keys: list[str]
    unexpected_keys: list[str]


class Module:
    """Subclass it, set parameters and other modules as attributes, and write `forward`."""

    def __init__(self) -> None:
        self.training = True
        self._buffer_is_saved: dict[str, bool] = {}
        self._forward_pre_hooks: dict[object, Callable[..., Any]] = {}
        self._forward_hooks: dict[object, Callable[..., Any]] = {}

    def _no_forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    forward: Callable[..., Any] = _no_forward

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not (self._forward_pre_hooks or self._forward_hooks):
            return self.forward(*args, **kwargs)
        for hook in list(self._forward_pre_hooks.values()):
            if (replacement := hook(self, args)) is not None:
                args = replacement if isinstance(replacement, tuple) else (replacement,)
        output = self.forward(*args, **kwargs)
        for hook in list(self._forward_hooks.values()):
            if (replacement := hook(self, args, output)) is not None:
                output = replacement
        return output

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> Handle:
        """Call `hook(module, args)` before `forward`. It may return other arguments."""
        return Handle(self._forward_pre_hooks, hook)

    def register_forward_hook(self, hook: Callable[..., Any]) -> Handle:
        """Call `hook(module, args, output)` after `forward`. It may return another output."""
        return Handle(self._forward_hooks, hook)

    # Adding parts.

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Module | Parameter) and "_forward_hooks" not in vars(self):
            raise AttributeError(
                f"{type(self).__name__}: call super().__init__() before setting {name}"
            )
        # Anything else in a part's place would silently stop being trained.
        old = vars(self).get(name)
        if isinstance(old, Module | Parameter) and not isinstance(value, Module | Parameter | None):
            advice = f"a Parameter. To change its values, assign to {name}.data"
            raise TypeError(
                f"{type(self).__name__}.{name}: got {type(value).__name__}, "
                f"expected {'a Module' if isinstance(old, Module) else advice}"
            )
        if value is not None and name in vars(self).get("_buffer_is_saved", ()):
            value = read(f"{type(self).__name__}.{name}", value)  # Or it would stop being saved.
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        self._buffer_is_saved.pop(name, None)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def _register(self, name: str, value: object, kind: type) -> None:
        if not isinstance(value, kind | None):
            raise TypeError(
                f"{type(self).__name__}.{name}: got {type(value).__name__}, "
                f"expected a {kind.__name__}"
            )
        if not isinstance(name, str):
            raise TypeError(f"{type(self).__name__}: got the name {name!r}, expected a string")
        taken = hasattr(type(self), name) or not isinstance(vars(self).get(name), kind | None)
        if not name or "." in name or taken:
            raise KeyError(
                f"{type(self).__name__}: got the name {name!r}, expected a free one with no dot"
            )
        setattr(self, name, value)

    def add_module(self, name: str, module: Module | None) -> None:
        """Set a child under a name that is only known at run time."""
        self._register(name, module, Module)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Set a parameter under a name that is only known at run time."""
        self._register(name, param, Parameter)

    def register_buffer(
        self, name: str, tensor: TensorLike | None, persistent: bool = True
    ) -> None:
        """Keep a tensor that is not trained, but moves with `to` and, if persistent, is saved."""
        self._register(name, None if tensor is None else read("register_buffer", tensor), Tensor)
        self._buffer_is_saved[name] = persistent

    # Finding parts. One that is shared is listed once, under its first name.

    def _among(self, names: Iterable[str], kind: type[Part]) -> Mapping[str, Part]:
        """Read-only, because `self._modules[name] = layer` would add nothing to the module."""
        own = vars(self)
        return MappingProxyType({n: own[n] for n in names if isinstance(own.get(n), kind)})

    @property
    def _modules(self) -> Mapping[str, Module]:
        return self._among(vars(self), Module)

    @property
    def _parameters(self) -> Mapping[str, Parameter]:
        return self._among(vars(self), Parameter)

    @property
    def _buffers(self) -> Mapping[str, Tensor]:
        names = [n for n in self._buffer_is_saved if not isinstance(vars(self).get(n), Parameter)]
        return self._among(names, Tensor)

    def _tree(self, prefix: str) -> Iterator[tuple[str, Module]]:
        yield prefix, self
        for name, child in self._modules.items():
            yield from child._tree(_join(prefix, name))

    def named_modules(
        self, *, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        return _distinct(self._tree(prefix), remove_duplicate)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return _distinct(self._modules.items(), True)

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        owners = self._tree(prefix) if recurse else [(prefix, self)]
        named = ((_join(at, name), x) for at, m in owners for name, x in m._parameters.items())
        return _distinct(named, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        owners = self._tree(prefix) if recurse else [(prefix, self)]
        named = ((_join(at, name), x) for at, m in owners for name, x in m._buffers.items())
        return _distinct(named, remove_duplicate)

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def children(self) -> Iterator[Module]:
        return (module for _, module in self.named_children())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (param for _, param in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    # Changing all parts.

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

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

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Unfreeze, or freeze, every parameter."""
        for param in self.parameters():
            param.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget every parameter's gradient."""
        for param in self.parameters():
            param._clear_grad(set_to_none)

    def to(
        self,
        *targets: DeviceLike | DType | Tensor,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        non_blocking: bool = False,
    ) -> Self:
        """Move all parameters and buffers, and convert those that are floats. Each stays itself."""

        def moved(x: Tensor) -> Tensor:
            wanted = x.detach().to(*targets, device=device, dtype=dtype)
            if x.is_floating_point() and not wanted.is_floating_point():
                raise TypeError(f"Module.to: got dtype {wanted.dtype}, expected a float dtype")
            return wanted if x.is_floating_point() else x.to(wanted.device)

        for x in [*self.parameters(), *self.buffers()]:
            x.data = moved(x)
            if x.grad is not None:
                x.grad.data = moved(x.grad)
        return self

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, device: DeviceLike | int = "cuda") -> Self:
        return self.to(Device("cuda", device) if isinstance(device, int) else device)

    def float(self) -> Self:
        return self.to(dtypes.float32)

    def double(self) -> Self:
        return self.to(dtypes.float64)

    # Saving and loading.

    def state_dict(self, *, prefix: str = "", keep_vars: bool = False) -> dict[str, Tensor]:
        """Every parameter and persistent buffer by name. They share the module's memory."""
        state: dict[str, Tensor] = {}
        for at, module in self._tree(""):
            kept = {name: x for name, x in module._buffers.items() if module._buffer_is_saved[name]}
            for name, x in {**module._parameters, **kept}.items():
                state[prefix + _join(at, name)] = x if keep_vars else x.detach()
        return state

    def load_state_dict(
        self, state_dict: Mapping[str, TensorLike], strict: bool = True
    ) -> IncompatibleKeys:
        """Copy the values in. If any does not fit, nothing changes."""
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict: got {type(state_dict).__name__}, expected a dict")
        own = self.state_dict()
        missing = [name for name in own if name not in state_dict]
        unexpected = [name for name in state_dict if name not in own]
        values = {
            name: read(f"load_state_dict: {name}", state_dict[name])
            for name in own
            if name in state_dict
        }
        faults = [
            f"{name} has shape {x.shape}, expected {own[name].shape}"
            for name, x in values.items()
            if x.shape != own[name].shape
        ]
        faults += [f"{name} is read-only" for name in values if _is_read_only(own[name])]
        if strict:
            faults += [
                f"{what} keys {names}"
                for what, names in (("missing", missing), ("unexpected", unexpected))
                if names
            ]
        if faults:
            raise RuntimeError(
                f"load_state_dict: not the state of this {type(self).__name__}: {'; '.join(faults)}"
            )
        # A value in this module's own memory could be overwritten before its turn comes.
        memories = {id(x._version) for x in own.values()}
        with no_grad():
            values = {n: x.clone() if id(x._version) in memories else x for n, x in values.items()}
            for name, value in values.items():
                own[name].copy_(value)
        return IncompatibleKeys(missing, unexpected)

    def extra_repr(self) -> str:
        """The options to print after the module's name."""
        return ""

    def __repr__(self) -> str:
        if not self._modules:
            return f"{type(self).__name__}({self.extra_repr()})"
        lines = [
            self.extra_repr(),
            *(f"({name}): {child!r}" for name, child in self._modules.items()),
        ]
        body = textwrap.indent("\n".join(filter(None, lines)), "  ")
        return f"{type(self).__name__}(\n{body}\n)"


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _is_read_only(x: Tensor) -> bool:
    return not x.is_cuda and not x.array.flags.writeable


def _distinct(named: Iterable[tuple[str, Part]], once: bool) -> Iterator[tuple[str, Part]]:
    seen = set()
    for name, part in named:
        if not once or id(part) not in seen:
            seen.add(id(part))
            yield name, part
