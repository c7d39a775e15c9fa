"""RMSprop (Tieleman and Hinton, 2012)."""

import numpy as np

from nnlite.core.device import Array
from nnlite.optim.gathering import elementwise
from nnlite.optim.groups import Group, ParamsT
from nnlite.optim.optimizer import Optimizer, effective_gradient
from nnlite.optim.options import require_sizes


class RMSprop(Optimizer):
    """Divides the gradient by its recent size.

        v = α·v + (1 − α)·g²
        b = μ·b + g / (√v + ε)
        θ = θ − lr·b

    `centered` takes the square of the average gradient off v. For TensorFlow 1's rule, pass
    alpha=0.9, eps=1e-10, initial_square_avg=1 and eps_inside_root=True.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        *,
        initial_square_avg: float = 0,
        eps_inside_root: bool = False,
        fused: bool | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "alpha": alpha,
            "eps": eps,
            "weight_decay": weight_decay,
            "momentum": momentum,
            "centered": centered,
            "capturable": capturable,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "initial_square_avg": initial_square_avg,
            "eps_inside_root": eps_inside_root,
        }
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        require_sizes(
            self, group, "lr", "alpha", "eps", "weight_decay", "momentum", "initial_square_avg"
        )

    def initial_state(self, group: Group) -> dict[str, float]:
        state = {"square_avg": group["initial_square_avg"]}
        if group["momentum"]:
            state["momentum_buffer"] = 0
        if group["centered"]:
            state["grad_avg"] = 0
        return state

    @elementwise("rmsprop")
    def update(
        self, param: Array, grad: Array, state: dict[str, Array], step: int, group: Group
    ) -> None:
        alpha, eps = group["alpha"], group["eps"]
        grad = effective_gradient(param, grad, group)
        v = state["square_avg"]
        v[...] = alpha * v + (1 - alpha) * grad * grad
        if group["centered"]:
            mean = state["grad_avg"]
            mean[...] = alpha * mean + (1 - alpha) * grad
            v = v - mean * mean
        direction = grad / (np.sqrt(v + eps) if group["eps_inside_root"] else np.sqrt(v) + eps)
        if group["momentum"]:
            b = state["momentum_buffer"]
            b[...] = group["momentum"] * b + direction
            direction = b
        param -= group["lr"] * direction
