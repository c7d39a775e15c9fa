"""Stochastic gradient descent."""

from nnlite.core.device import Array
from nnlite.optim.gathering import elementwise
from nnlite.optim.groups import Group, ParamsT
from nnlite.optim.optimizer import Optimizer, effective_gradient
from nnlite.optim.options import require, require_sizes


class SGD(Optimizer):
    """Gradient descent, with momentum μ and dampening τ. On the first step, b = g.

    b = μ·b + (1 − τ)·g
    θ = θ − lr·b              with Nesterov's momentum, θ − lr·(g + μ·b)
    """

    _counts_without_state = False

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
            "foreach": foreach,
            "differentiable": differentiable,
            "fused": fused,
        }
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        require_sizes(self, group, "lr", "momentum", "weight_decay")
        possible = not group["nesterov"] or (group["momentum"] and not group["dampening"])
        require(self, group, "nesterov", possible, "it only with momentum and no dampening")

    def initial_state(self, group: Group) -> dict[str, float]:
        return {"momentum_buffer": 0} if group["momentum"] else {}

    @elementwise("sgd")
    def update(
        self, param: Array, grad: Array, state: dict[str, Array], step: int, group: Group
    ) -> None:
        direction = grad = effective_gradient(param, grad, group)
        if momentum := group["momentum"]:
            b = state["momentum_buffer"]
            b[...] = grad if step == 1 else momentum * b + (1 - group["dampening"]) * grad
            direction = grad + momentum * b if group["nesterov"] else b
        param -= group["lr"] * direction
