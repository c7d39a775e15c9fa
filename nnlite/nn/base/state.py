"""A module's state as a dict of tensors, and loading it back.

Each module saves and loads its own part, in methods that a subclass may override.
"""

from __future__ import annotations

import contextlib
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from nnlite.core.grad_mode import no_grad
from nnlite.core.hooks import Handle
from nnlite.core.tensor import Tensor
from nnlite.nn.base.hooks import Hook, add_hook
from nnlite.nn.base.registry import Registry
from nnlite.nn.parameter import Parameter
from nnlite.ops.in_place import is_read_only
from nnlite.ops.operands import read

_EXTRA = "_extra_state"


class IncompatibleKeys(NamedTuple):
    """What `load_state_dict(strict=False)` passed over."""

    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not any(self):
            return "<All keys matched successfully>"
        return f"_IncompatibleKeys(missing_keys={self[0]}, unexpected_keys={self[1]})"


class State(Registry):
    #: A subclass raises this when its keys change. Loading shows it in `local_metadata`.
    _version = 1

    def __init__(self) -> None:
        super().__init__()
        self._state_dict_pre_hooks: dict[object, Hook] = {}
        self._state_dict_hooks: dict[object, Hook] = {}
        self._load_state_dict_pre_hooks: dict[object, Hook] = {}
        self._load_state_dict_post_hooks: dict[object, Hook] = {}

    def register_state_dict_pre_hook(self, hook: Hook) -> Handle:
        """Call `hook(module, prefix, keep_vars)` before this module's state is gathered."""
        return add_hook(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Hook) -> Handle:
        """Call `hook(module, state_dict, prefix, local_metadata)` after. It may edit the dict."""
        return add_hook(self._state_dict_hooks, hook)

    _register_state_dict_hook = register_state_dict_post_hook

    def register_load_state_dict_pre_hook(self, hook: Hook) -> Handle:
        """Call `hook(module, ...)` with the arguments of `_load_from_state_dict`, as it begins."""
        return add_hook(self._load_state_dict_pre_hooks, hook)

    def _register_load_state_dict_pre_hook(self, hook: Hook, with_module: bool = False) -> Handle:
        return self.register_load_state_dict_pre_hook(
            hook if with_module else partial(_without_module, hook)
        )

    def register_load_state_dict_post_hook(self, hook: Hook) -> Handle:
        """Call `hook(module, incompatible_keys)` once it is loaded. It may edit those lists."""
        return add_hook(self._load_state_dict_post_hooks, hook)

    def get_extra_state(self) -> Any:
        """Override this and `set_extra_state` to keep something besides tensors in the state."""
        raise NotImplementedError(f"{type(self).__name__} has no get_extra_state method")

    def set_extra_state(self, state: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} has no set_extra_state method")

    def _own_state(self) -> dict[str, Tensor]:
        parts = self._parameters.copy() | self._buffers.copy()
        unsaved = self._non_persistent_buffers_set
        return {name: x for name, x in parts.items() if x is not None and name not in unsaved}

    # Saving.

    def state_dict(
        self, destination: Any = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """Every parameter and persistent buffer by name. They share the module's memory."""
        if destination is None:
            destination = OrderedDict()
            vars(destination)["_metadata"] = OrderedDict()
        metadata = {"version": self._version}
        getattr(destination, "_metadata", {})[prefix[:-1]] = metadata
        for hook in list(self._state_dict_pre_hooks.values()):
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(
                    destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars
                )
        state: dict[str, Any] = destination
        for hook in list(self._state_dict_hooks.values()):
            if (replacement := hook(self, state, prefix, metadata)) is not None:
                state = replacement
        return state

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        for name, x in self._own_state().items():
            destination[prefix + name] = x if keep_vars else x.detach()
        if type(self).get_extra_state is not State.get_extra_state:
            destination[prefix + _EXTRA] = self.get_extra_state()

    # Loading.

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy the values in or, with `assign`, share their memory. On an error nothing changes."""
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict: got {type(state_dict).__name__}, expected a dict")
        keys, metadata = IncompatibleKeys([], []), getattr(state_dict, "_metadata", None) or {}
        faults: list[str] = []

        def load(module: State, state: dict[str, Any], prefix: str) -> None:
            local = {**metadata.get(prefix[:-1], {}), "assign_to_params_buffers": assign}
            module._load_from_state_dict(state, prefix, local, True, *keys, faults)
            shares = _by_first_name(state, prefix)
            for name, child in module._modules.items():
                if child is not None:
                    load(child, shares[name], f"{prefix}{name}.")
            for hook in list(module._load_state_dict_post_hooks.values()):
                hook(module, keys)

        modules = [module for _, module in self.named_modules()]
        with _undone_on_error(modules):
            load(self, dict(state_dict) if assign else _apart_from(modules, state_dict), "")
            for what, names in zip(("missing", "unexpected"), keys, strict=True):
                if strict and names:
                    faults.append(f"{what} keys {names}")
            if faults:
                raise RuntimeError(
                    f"load_state_dict: not the state of this {type(self).__name__}: "
                    + "; ".join(faults)
                )
        return keys

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Load this module's own tensors, not its children's, and note what does not fit."""
        report = missing_keys, unexpected_keys, error_msgs
        for hook in list(self._load_state_dict_pre_hooks.values()):
            hook(self, state_dict, prefix, local_metadata, strict, *report)
        names = dict.fromkeys(self._own_state())
        if type(self).set_extra_state is not State.set_extra_state:
            names[_EXTRA] = None
        assign = local_metadata.get("assign_to_params_buffers", False)
        for name in names:
            if (key := prefix + name) not in state_dict:
                missing_keys += [key] if strict else []
            elif name == _EXTRA:
                self.set_extra_state(state_dict[key])
            else:
                value = read(f"load_state_dict: {key}", state_dict[key])
                if fault := self._load_one_tensor(name, value, assign):
                    error_msgs.append(f"{key} {fault}")
        for key in state_dict if strict else ():
            name, dot, _ = str(key).removeprefix(prefix).partition(".")
            known = self._modules.get(name) is not None if dot else name in names
            if str(key).startswith(prefix) and not known:
                unexpected_keys.append(key)

    def _load_one_tensor(self, name: str, value: Tensor, assign: bool) -> str | None:
        """Load one tensor, or say why not."""
        own = vars(self)[name]
        if own.shape == () and value.shape == (1,):  # Early PyTorch had no 0-d tensors.
            value = value[0]
        if value.shape != own.shape:
            return f"has shape {value.shape}, expected {own.shape}"
        if assign and isinstance(own, Parameter):
            param = value if isinstance(value, Parameter) else Parameter(value, False)
            setattr(self, name, param.requires_grad_(own.requires_grad))
        elif assign:
            setattr(self, name, value)
        elif is_read_only(own):
            return "is read-only"
        else:
            with no_grad():
                own.copy_(value)
        return None


def _without_module(hook: Hook, module: State, *args: Any) -> Any:
    return hook(*args)


def _by_first_name(state: dict[str, Any], prefix: str) -> dict[str, dict[str, Any]]:
    """The entries that belong to each child."""
    shares: dict[str, dict[str, Any]] = defaultdict(dict)
    for key, value in state.items():
        name, dot, _ = str(key).removeprefix(prefix).partition(".")
        if dot:
            shares[name][key] = value
    return shares


def _tensors(modules: list[State]) -> list[Tensor]:
    return list({id(x): x for module in modules for x in module._own_state().values()}.values())


def _apart_from(modules: list[State], state: Mapping[str, Any]) -> dict[str, Any]:
    """A value in the modules' own memory could be overwritten before its turn, so it is copied."""
    memories = {id(x._memory) for x in _tensors(modules)}
    return {
        key: x.detach().clone() if isinstance(x, Tensor) and id(x._memory) in memories else x
        for key, x in state.items()
    }


@contextlib.contextmanager
def _undone_on_error(modules: list[State]) -> Iterator[None]:
    """Loading cannot check everything first: an override may read what it has just loaded."""
    attributes = [(module, dict(vars(module))) for module in modules]
    values = [(x, x.detach().clone()) for x in _tensors(modules) if not is_read_only(x)]
    try:
        yield
    except BaseException:
        for module, before in attributes:
            vars(module).update(before)
        for x, value in values:
            if x.shape == value.shape:  # Else a lazy module has just been given its size.
                x.detach().copy_(value)
        raise
