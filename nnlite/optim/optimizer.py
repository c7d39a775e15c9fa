"""What every optimizer does: hold groups of parameters, clear their gradients, and step them."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from nnlite.core.device import Array
from nnlite.core.grad_mode import enable_grad
from nnlite.core.interception import effect
from nnlite.core.tensor import Tensor
from nnlite.optim import gathering, groups, states
from nnlite.optim.groups import Group, ParamsT, required
from nnlite.optim.hooks import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from nnlite.optim.saving import Savable

__all__ = ["Optimizer", "ParamsT", "required"]
__all__ += ["register_optimizer_step_post_hook", "register_optimizer_step_pre_hook"]


class Optimizer(Savable):
    """To write an optimizer, define `initial_state` and `update`, or override `step` as in PyTorch.

    `params` holds tensors, or groups: dicts with "params" and the options that differ for them.
    """

    def __init__(self, params: ParamsT, defaults: Group) -> None:
        self.defaults = defaults
        self.param_groups: list[Group] = []
        self.state: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)
        for group in groups.listed(self, params):
            self.add_param_group(group)

    def add_param_group(self, param_group: Group) -> None:
        """Start training more parameters. Options that the group leaves out take the defaults."""
        self.param_groups.append(groups.completed(self, param_group))

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the gradients. `backward` adds to them, so call this before each one."""
        for group in self.param_groups:
            for param in group["params"]:
                param._clear_grad(set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient. A closure is run first, for its loss."""
        loss = None if closure is None else enable_grad()(closure)()
        for group in self.param_groups:
            params = [param for param in group["params"] if param._grad is not None]
            self._step_group(params, groups.in_plain_numbers(group))
        return loss

    @effect("update")
    def _step_group(self, params: list[Tensor], group: Group) -> None:
        # A kernel may step many at once. With kernels off, all are left to `_step_param`.
        for param in gathering.left_by_kernels(self, params, group):
            self._step_param(param, group)
        for param in params:  # So that a backward pass that needs the old values raises.
            param._memory.note_edit("an optimizer's step", param.array)

    @np.errstate(all="ignore")
    def _step_param(self, param: Tensor, group: Group) -> None:
        """Call `update` with the parameter's arrays: weights, gradient, state and step count."""
        weights = states.widened(param.array)  # float16 is too coarse to compute in.
        grad = states.gradient(param, weights)
        initial = self.initial_state(group)
        state = states.arrays(self, param, weights, initial)  # Made on the first step.
        count = states.count(self, param, initial)
        self.update(weights, grad, state, int(count) + 1, group)
        count += 1
        if weights is not param.array:
            param.array[...] = weights

    def initial_state(self, group: Group) -> dict[str, float]:
        """The arrays to keep for each parameter: each one's name, and the value it starts from."""
        return {}

    def update(
        self, param: Array, grad: Array, state: dict[str, Array], step: int, group: Group
    ) -> None:
        """Change `param` and `state` in place, but not `grad`. `step` counts from 1."""
        raise NotImplementedError(f"{type(self).__name__} has no update method")


def effective_gradient(param: Array, grad: Array, group: Group, decay: bool = True) -> Array:
    """The gradient to descend: negated for `maximize`, plus that of the penalty ½·decay·θ²."""
    if group["maximize"]:
        grad = -grad
    if decay and group["weight_decay"]:
        grad = grad + group["weight_decay"] * param
    return grad
