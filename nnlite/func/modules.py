"""A module as a function of its weights."""

from collections.abc import Mapping, Sequence
from typing import Any

from nnlite.core.grad_mode import no_grad
from nnlite.core.tensor import Tensor
from nnlite.nn.module import Module
from nnlite.ops.joining import stack

Weights = Mapping[str, Tensor]


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: Weights | Sequence[Weights],
    args: Any = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """`module(*args, **kwargs)`, with these tensors in place of its parameters and buffers.

    With `tie_weights`, one name replaces a shared weight everywhere. With `strict`, the names must
    be exactly the module's. The module has its own tensors back afterwards.
    """
    given = _merged(parameter_and_buffer_dicts)
    own: dict[str, Tensor] = dict(module.named_parameters(remove_duplicate=False))
    own |= module.named_buffers(remove_duplicate=False)
    weights = _tied(own, given) if tie_weights else dict(given)
    if strict and weights.keys() != own.keys():
        raise RuntimeError(
            f"functional_call: got the unexpected keys {sorted(weights.keys() - own.keys())}, "
            f"and expected the missing keys {sorted(own.keys() - weights.keys())}"
        )
    swaps = []
    for name, x in weights.items():
        path, _, attribute = name.rpartition(".")
        swaps.append((name, vars(module.get_submodule(path)), attribute, x))
    before = [(attributes, key, attributes.get(key, _ABSENT)) for _, attributes, key, _ in swaps]
    try:
        for _, attributes, key, x in swaps:
            attributes[key] = x
        inputs = () if args is None else args if isinstance(args, tuple) else (args,)
        return module(*inputs, **kwargs or {})
    finally:
        for name, attributes, key, x in swaps:
            # A buffer that the module assigned to, such as a count, is the caller's to keep.
            is_new = attributes.get(key, x) is not x and name in given
            if is_new and isinstance(parameter_and_buffer_dicts, dict):
                parameter_and_buffer_dicts[name] = attributes[key]
        for attributes, key, old in before:
            attributes[key] = old
        for attributes, key, old in before:
            if old is _ABSENT:
                attributes.pop(key, None)


_ABSENT = object()


def _merged(dicts: Weights | Sequence[Weights]) -> dict[str, Tensor]:
    merged: dict[str, Tensor] = {}
    for part in [dicts] if isinstance(dicts, Mapping) else dicts:
        if not isinstance(part, Mapping):
            raise TypeError(
                f"functional_call: got {type(part).__name__}, expected dicts of tensors"
            )
        for name, x in part.items():
            if name in merged:
                raise ValueError(f"functional_call: got {name!r} in two dicts, expected it once")
            if not isinstance(x, Tensor | None):
                raise TypeError(
                    f"functional_call: got {type(x).__name__} for {name!r}, expected a tensor"
                )
            merged[name] = x
    return merged


def _tied(own: Weights, given: Weights) -> dict[str, Tensor]:
    """The given tensors, also under the other names of the weights that they replace."""
    replacing: dict[int, Tensor] = {}
    for name in given.keys() & own.keys():
        if replacing.setdefault(id(own[name]), given[name]) is not given[name]:
            raise ValueError(
                f"functional_call: got different tensors for {name!r} and a name that is tied to "
                "it, expected one, or tie_weights=False"
            )
    return {name: replacing[id(x)] for name, x in own.items() if id(x) in replacing} | dict(given)


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The parameters and the buffers of like models, stacked as new leaves, for `vmap`."""
    if len({(type(model), model.training) for model in models}) != 1:
        raise ValueError(
            f"stack_module_state: got {len(models)} models, "
            "expected one or more, all of one class and in one mode"
        )
    return (
        _stacked([dict(model.named_parameters()) for model in models]),
        _stacked([dict(model.named_buffers()) for model in models]),
    )


def _stacked(states: Sequence[Weights]) -> dict[str, Tensor]:
    flags = [{name: x.requires_grad for name, x in state.items()} for state in states]
    if any(other != flags[0] for other in flags):
        raise ValueError(
            "stack_module_state: got models that differ in their weights' names or in which are "
            "frozen, expected them alike"
        )
    with no_grad():
        return {
            name: stack([state[name] for state in states]).requires_grad_(needed)
            for name, needed in flags[0].items()
        }
