"""An optimizer as data: its `state_dict` in PyTorch's layout, its pickle and its printed form."""

import copy
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nnlite.core.device import is_array
from nnlite.core.tensor import Tensor
from nnlite.ops.creation import tensor
from nnlite.optim.groups import Group, in_plain_numbers
from nnlite.optim.hooks import Hookable


class Savable(Hookable):
    """The part of `Optimizer` that checks, saves and loads its groups and state."""

    defaults: Group
    param_groups: list[Group]
    state: defaultdict[Any, Any]
    initial_state: Callable[[Group], dict[str, float]]
    #: Whether `update` needs the number of the step even if it keeps nothing else.
    _counts_without_state = True
    #: How many groups have been added, and the ids of their parameters.
    _claimed: tuple[int, set[int]] | None = None
    #: Whether the last thing that a scheduler did was to set its first rates.
    _rates_are_first = False

    def _check_options(self, group: Group) -> None:
        """Raise if the group's options make no sense."""

    def _state_shape(self, name: str, shape: tuple[int, ...]) -> tuple[int, ...] | None:
        """The shape of a piece of state for a parameter of this shape, or None if it has none."""
        return shape

    def _all_params(self) -> list[Tensor]:
        return [param for group in self.param_groups for param in group["params"]]

    def state_dict(self) -> dict[str, Any]:
        """The options and the state, with numbers in place of the parameters."""
        for hook in self._hooks_for("before saving"):
            hook(self)
        number = {param: i for i, param in enumerate(self._all_params())}
        state = {i: dict(self.state[p]) for p, i in number.items() if self.state.get(p)}
        saved = {
            "state": state | {k: x for k, x in self.state.items() if not isinstance(k, Tensor)},
            "param_groups": [
                group | {"params": [number[p] for p in group["params"]]}
                for group in self.param_groups
            ],
        }
        for hook in self._hooks_for("after saving"):
            saved = saved if (replaced := hook(self, saved)) is None else replaced
        return saved

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from a copy of `state_dict()`. If it does not fit, nothing changes."""
        op, saved = f"{type(self).__name__}.load_state_dict", dict(state_dict)
        for hook in self._hooks_for("before loading"):
            saved = saved if (replaced := hook(self, saved)) is None else replaced
        if not {"state", "param_groups"} <= saved.keys():
            raise ValueError(
                f"{op}: got the keys {list(saved)}, expected 'state' and 'param_groups'"
            )
        got, expected = (
            [len(group["params"]) for group in groups]
            for groups in (saved["param_groups"], self.param_groups)
        )
        if got != expected:
            raise ValueError(f"{op}: got groups of {got} parameters, expected {expected}")

        groups, state, unclaimed = [], defaultdict[Any, Any](dict), dict(saved["state"])
        for own, theirs in zip(self.param_groups, saved["param_groups"], strict=True):
            groups.append(own | copy.deepcopy(theirs) | {"params": own["params"]})
            self._check_options(options := in_plain_numbers(groups[-1]))
            for i, param in zip(theirs["params"], own["params"], strict=True):
                if entries := unclaimed.pop(i, None):
                    state[param] = self._restored_state(
                        f"{op}, parameter {i}", entries, param, options
                    )
        state.update(copy.deepcopy(unclaimed))
        for own, group in zip(self.param_groups, groups, strict=True):
            own.update(group)
        self.__setstate__({"state": state, "param_groups": self.param_groups})
        for hook in self._hooks_for("after loading"):
            hook(self)

    def _restored_state(
        self, op: str, entries: Mapping[str, Any], param: Tensor, group: Group
    ) -> dict[str, Any]:
        state: dict[str, Any] = _restored(dict(entries), param)
        initial = self.initial_state(group)
        if isinstance(count := entries.get("step"), Tensor):  # It stays on the host, and exact.
            state["step"] = tensor(count, dtype=np.dtype(np.float64), device="cpu")
        for name in initial:
            expected, piece = self._state_shape(name, param.shape), state.get(name)
            if isinstance(piece, float):
                piece = state[name] = param.new_tensor(piece)
            unmade = piece is None and name in state  # As older PyTorch's SGD writes it.
            if (shape := getattr(piece, "shape", None)) != expected and not unmade:
                raise ValueError(f"{op}: got {shape} as the shape of {name}, expected {expected}")
        return state

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle leaves the hooks behind, and a `step` that someone has wrapped."""
        left = ("_hooks_by_event", "_claimed", "step")
        return {name: value for name, value in vars(self).items() if name not in left}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Unpickling and `load_state_dict` both end here, so a subclass can amend what they set."""
        vars(self).update(state)

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for i, group in enumerate(self.param_groups):
            lines += [""] * bool(i) + [f"Parameter Group {i}"]
            lines += [f"    {key}: {group[key]}" for key in sorted(group) if key != "params"]
        return "\n".join([*lines, ")"])


def _restored(value: Any, param: Tensor) -> Any:
    """A copy with its tensors on the parameter's device, and its floats no coarser than that."""
    if type(value) is dict:
        return {key: _restored(item, param) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_restored(item, param) for item in value)
    if not (isinstance(value, Tensor) or is_array(value)):
        return copy.deepcopy(value)
    copied = tensor(value, device=param.device)
    if not copied.is_floating_point() or copied.dtype == param.dtype:
        return copied
    return copied.to(np.promote_types(param.dtype, np.float32))
