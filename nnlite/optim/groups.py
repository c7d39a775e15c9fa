"""Groups of parameters: from what a user passes to checked dicts that hold every option."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from nnlite.core.tensor import Tensor

if TYPE_CHECKING:
    from nnlite.optim.optimizer import Optimizer

Group: TypeAlias = dict[str, Any]
ParamsT: TypeAlias = Iterable[Tensor] | Iterable[Group] | Iterable[tuple[str, Tensor]]

_PLAIN = frozenset({float, int, bool, str, tuple, list, type(None)})


class _Required:
    def __repr__(self) -> str:
        return "<required parameter>"

    def __reduce__(self) -> str:
        return "required"


#: The default of an option that every group must set for itself.
required: Any = _Required()


def listed(optimizer: Optimizer, params: ParamsT) -> list[Any]:
    """The groups in `params`. Bare parameters make up one."""
    name = type(optimizer).__name__
    if isinstance(params, Tensor):
        raise TypeError(f"{name}: got one tensor, expected a list of them")
    given: list[Any] = [{"params": params}] if isinstance(params, set) else list(params)
    if not given:
        raise ValueError(f"{name}: got no parameters, expected at least one")
    return given if isinstance(given[0], Mapping) else [{"params": given}]


def completed(optimizer: Optimizer, given: Group) -> Group:
    """The group with its parameters listed and the defaults filled in, if it passes every check.

    As in PyTorch it is the user's own dict, so that later edits of that reach the optimizer.
    """
    name = type(optimizer).__name__
    if not isinstance(given, Mapping):
        raise TypeError(f"{name}: got {type(given).__name__} as a group, expected a dict")
    options = {**optimizer.defaults, **given}
    group = {key: x.item() if isinstance(x, np.generic) else x for key, x in options.items()}
    group |= _members(name, given["params"])
    for key, value in group.items():
        if value is required:
            raise ValueError(f"{name}: got a group with no {key}, expected one. It has no default")
    first = optimizer.param_groups[0] if optimizer.param_groups else group
    if ("param_names" in group) != ("param_names" in first):
        raise ValueError(f"{name}: got groups with and without names, expected all or none named")
    optimizer._check_options(in_plain_numbers(group))
    _claim(optimizer, group["params"])
    if not isinstance(given, dict):
        return group
    given.update(group)
    return given


def _members(name: str, given: Any) -> Group:
    """A group's "params", each of them once, and its "param_names" if they came with names."""
    if isinstance(given, set):
        raise TypeError(f"{name}: got a set of parameters, expected them in a fixed order")
    items = [given] if isinstance(given, Tensor) else list(given)
    if not items and isinstance(given, Iterator):
        warnings.warn(f"{name}: got an empty generator as a group. Is it spent?", stacklevel=6)
    labels: dict[Tensor, str | None] = {}
    for item in items:
        label, param = item if isinstance(item, tuple) and len(item) == 2 else (None, item)
        if not isinstance(param, Tensor):
            raise TypeError(f"{name}: got {type(param).__name__} as a parameter, expected a tensor")
        if not (param.is_leaf or param.retains_grad):
            raise ValueError(
                f"{name}: got the result of {param.grad_fn} as a parameter, expected a leaf"
            )
        labels.setdefault(param, label)
    names = [label for label in labels.values() if label is not None]
    if 0 < len(names) < len(labels):
        raise ValueError(f"{name}: got some parameters with names, expected all or none named")
    return {"params": list(labels)} | ({"param_names": names} if names else {})


def _claim(optimizer: Optimizer, params: list[Tensor]) -> None:
    """Refuse a parameter that is in another group, without a look through all groups for each.

    Users may edit the groups, so the ids that were seen only say when a look is needed.
    """
    count, seen = optimizer._claimed or (None, set())
    own = set(map(id, params))
    if count != len(optimizer.param_groups) or not own.isdisjoint(seen):
        seen = set(map(id, optimizer._all_params()))
        if not own.isdisjoint(seen):
            raise ValueError(
                f"{type(optimizer).__name__}: got one parameter in two groups, expected each in one"
            )
    seen |= own
    optimizer._claimed = len(optimizer.param_groups) + 1, seen


def in_plain_numbers(group: Group) -> Group:
    """The group, or a copy with Python's numbers in place of NumPy's and of one-element tensors.

    A NumPy float64 would drag float32 arithmetic up with it. A Python float does not.
    """
    if _PLAIN.issuperset(map(type, group.values())):
        betas = group.get("betas")
        if type(betas) not in (tuple, list) or _PLAIN.issuperset(map(type, group["betas"])):
            return group
    return {key: value if key == "params" else _plain(value) for key, value in group.items()}


def _plain(option: Any) -> Any:
    if type(option) in (tuple, list):
        return type(option)(map(_plain, option))
    array = option.array if isinstance(option, Tensor) else option
    return array.item() if hasattr(array, "dtype") and array.size == 1 else option
