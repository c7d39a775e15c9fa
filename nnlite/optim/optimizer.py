"""What all optimizers share: parameter groups, state, and the step."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, TypeAlias

import numpy as np

from nnlite.core import seam
from nnlite.core.device import Array, device_of, is_array
from nnlite.core.grad_mode import enable_grad
from nnlite.core.tensor import Tensor
from nnlite.ops.creation import full_like, tensor

Group: TypeAlias = dict[str, Any]
Params: TypeAlias = Iterable[Tensor] | Iterable[Group]


class Optimizer:
    """To write an optimizer, define `initial_state` and `update`, or override `step` as in PyTorch.

    `params` holds tensors, or groups: dicts with "params" and the options that differ for them.
    """

    #: The kernel that may stand in for `update`. A subclass with its own `update` has none.
    _kernel: ClassVar[str] = ""

    def __init_subclass__(cls) -> None:
        if "update" in vars(cls) and "_kernel" not in vars(cls):
            cls._kernel = ""

    def __init__(self, params: Params, defaults: Group) -> None:
        if isinstance(params, Tensor):
            raise TypeError(f"{type(self).__name__}: got one tensor, expected a list of them")
        given: list[Any] = [{"params": params}] if isinstance(params, set) else list(params)
        if not given:
            raise ValueError(f"{type(self).__name__}: got no parameters, expected at least one")
        self.defaults = defaults
        self.param_groups: list[Group] = []
        self.state: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)
        for group in given if isinstance(given[0], Mapping) else [{"params": given}]:
            self.add_param_group(group)

    def initial_state(self, group: Group) -> dict[str, float]:
        """The arrays to keep for each parameter: each one's name, and the value it starts from."""
        return {}

    def update(
        self, param: Array, grad: Array, state: dict[str, Array], step: int, group: Group
    ) -> None:
        """Change `param` and `state` in place, but not `grad`. `step` counts from 1."""
        raise NotImplementedError(f"{type(self).__name__} has no update method")

    def _check_options(self, group: Group) -> None:
        """Raise if the group's options make no sense."""

    def _require(
        self, group: Group, *names: str, below: float = float("inf"), up_to: float = float("inf")
    ) -> None:
        limit = ""
        if below != up_to:
            limit = f" and below {below}" if below < up_to else f" and at most {up_to}"
        for name in names:
            values = np.ravel(group[name])
            numeric = values.dtype.kind in "biuf"
            if not (numeric and all(0 <= x < below and x <= up_to for x in values)):
                raise ValueError(
                    f"{type(self).__name__}: got {name}={group[name]!r}, expected a number, "
                    f"at least 0{limit}"
                )

    def add_param_group(self, param_group: Group) -> None:
        """Start training more parameters, with options of their own."""
        name, given = type(self).__name__, param_group["params"]
        if isinstance(given, set):
            raise TypeError(f"{name}: got a set of parameters, expected them in a fixed order")
        params = [given] if isinstance(given, Tensor) else list(given)
        for param in params:
            if not isinstance(param, Tensor):
                raise TypeError(
                    f"{name}: got {type(param).__name__} as a parameter, expected a tensor"
                )
            if not param.is_leaf:
                raise ValueError(
                    f"{name}: got the result of {param.grad_fn} as a parameter, expected a leaf"
                )
        if not set(params).isdisjoint(self._all_params()):
            raise ValueError(f"{name}: got one parameter in two groups, expected each in one")
        options = {key: _plain(value) for key, value in (self.defaults | param_group).items()}
        group = options | {"params": list(dict.fromkeys(params))}
        self._check_options(group)
        self.param_groups.append(group)

    def _all_params(self) -> list[Tensor]:
        return [param for group in self.param_groups for param in group["params"]]

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the gradients. `backward` adds to them, so call this before each one."""
        for group in self.param_groups:
            for param in group["params"]:
                param._clear_grad(set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient. A closure is run first, for its loss."""
        loss = None if closure is None else enable_grad()(closure)()
        for group in self.param_groups:
            if type(group.get("lr", 0.0)) is not float:  # A scheduler may have set a NumPy float64.
                group = group | {"lr": float(group["lr"])}
            self._step([param for param in group["params"] if param._grad is not None], group)
        return loss

    def _step(self, params: list[Any], group: Group) -> None:
        """Step the parameters that share the first one's device and dtype, and then the others."""
        if not params:
            return
        initial, first = self.initial_state(group), params[0].array
        kind, dtype = type(first), first.dtype
        stepped, others, arrays, grads, steps = [], [], [], [], []
        slots: dict[str, list[Array]] = {name: [] for name in initial}
        for param in params:
            array = param.array
            if type(array) is not kind or array.dtype != dtype:
                others.append(param)
                continue
            state, shape = self.state[param] if initial else {}, array.shape
            for name in initial:
                if name not in state:
                    state[name] = full_like(param, initial[name])
                slots[name].append(_fitted(state[name], name, array, shape))
            arrays.append(array)
            grads.append(_fitted(param._grad, "gradient", array, shape))
            steps.append(state.get("step", 0) + 1)
            stepped.append((param, state, steps[-1]))
        if not seam.run_update(self._kernel, arrays, grads, slots, steps, group):
            with np.errstate(all="ignore"):
                for i, step in enumerate(steps):
                    own = {name: slots[name][i] for name in slots}
                    self.update(arrays[i], grads[i], own, step, group)
        for param, state, step in stepped:
            state["step"] = step
            param._version[0] += 1
        self._step(others, group)

    def state_dict(self) -> dict[str, Any]:
        """The options and the state, with numbers in place of the parameters."""
        number = {param: i for i, param in enumerate(self._all_params())}
        return {
            "state": {
                i: dict(self.state[param]) for param, i in number.items() if self.state.get(param)
            },
            "param_groups": [
                group | {"params": [number[p] for p in group["params"]]}
                for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from a copy of `state_dict()`. If it does not fit, nothing changes."""
        name = f"{type(self).__name__}.load_state_dict"
        if not {"state", "param_groups"} <= state_dict.keys():
            raise ValueError(
                f"{name}: got the keys {list(state_dict)}, expected 'state' and 'param_groups'"
            )
        saved = state_dict["param_groups"]
        got, expected = (
            [len(g["params"]) for g in groups] for groups in (saved, self.param_groups)
        )
        if got != expected:
            raise ValueError(f"{name}: got groups of {got} parameters, expected {expected}")
        groups = [
            own | copy.deepcopy(theirs) | {"params": own["params"]}
            for own, theirs in zip(self.param_groups, saved, strict=True)
        ]
        numbers = [i for group in saved for i in group["params"]]
        owners = [group for group in groups for _ in group["params"]]
        state = {}
        for i, param, group in zip(numbers, self._all_params(), owners, strict=True):
            if i in state_dict["state"]:
                state[param] = {
                    key: _restored(key, value, param)
                    for key, value in state_dict["state"][i].items()
                }
                for key in self.initial_state(group):
                    if (shape := getattr(state[param].get(key), "shape", None)) != param.shape:
                        raise ValueError(
                            f"{name}: got {shape} as the shape of parameter {i}'s {key}, "
                            f"expected {param.shape}"
                        )
        for group in groups:
            self._check_options(group)
        for own, group in zip(self.param_groups, groups, strict=True):
            own.update(group)
        self.state = defaultdict(dict, state)

    def __repr__(self) -> str:
        groups = [
            {key: value for key, value in group.items() if key != "params"}
            for group in self.param_groups
        ]
        return f"{type(self).__name__}({', '.join(map(str, groups))})"


def _fitted(companion: Tensor, what: str, param: Array, shape: tuple[int, ...]) -> Array:
    """The array of a gradient or a state. It follows a parameter that was moved or converted."""
    array = companion.array
    if array.shape != shape:
        raise ValueError(
            f"step: got a {what} of shape {array.shape}, expected its parameter's {shape}"
        )
    if type(array) is type(param) and array.dtype == param.dtype:
        return array
    companion.data = companion.to(device_of(param), param.dtype)
    return companion.array


def _plain(option: Any) -> Any:
    """A NumPy float64 option would drag float32 arithmetic up with it. A Python float does not."""
    if isinstance(option, tuple):
        return tuple(map(_plain, option))
    return option.item() if isinstance(option, np.generic) else option


def _restored(key: str, value: Any, param: Tensor) -> Any:
    if not (isinstance(value, Tensor) or is_array(value)):
        return copy.deepcopy(value)
    if key == "step":
        return int(value)
    return tensor(
        value, dtype=param.dtype if value.dtype.kind == "f" else None, device=param.device
    )


def effective_gradient(param: Array, grad: Array, group: Group, decay: bool = True) -> Array:
    """The gradient to descend: negated for `maximize`, plus that of the penalty ½·decay·θ²."""
    if group["maximize"]:
        grad = -grad
    return grad + group["weight_decay"] * param if decay and group["weight_decay"] else grad
