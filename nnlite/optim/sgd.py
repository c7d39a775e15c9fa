"""Stochastic gradient descent."""

from nnlite.core.device import Array
from nnlite.optim.optimizer import Group, Optimizer, Params, effective_gradient


class SGD(Optimizer):
    """Gradient descent, with momentum μ and dampening τ. On the first step, b = g.

    b = μ·b + (1 − τ)·g
    θ = θ − lr·b              with Nesterov's momentum, θ − lr·(g + μ·b)
    """

    _kernel = "sgd"

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            {
                "lr": lr,
                "momentum": momentum,
                "dampening": dampening,
                "weight_decay": weight_decay,
                "nesterov": nesterov,
                "maximize": maximize,
            },
        )

    def _check_options(self, group: Group) -> None:
        self._require(group, "lr", "momentum", "weight_decay")
        if group["nesterov"] and (not group["momentum"] or group["dampening"]):
            raise ValueError(
                f"SGD: got nesterov with momentum={group['momentum']} and "
                f"dampening={group['dampening']}, expected some momentum and no dampening"
            )

    def initial_state(self, group: Group) -> dict[str, float]:
        return {"momentum_buffer": 0} if group["momentum"] else {}

    def update(
        self, param: Array, grad: Array, state: dict[str, Array], step: int, group: Group
    ) -> None:
        direction = grad = effective_gradient(param, grad, group)
        if momentum := group["momentum"]:
            b = state["momentum_buffer"]
            b[...] = grad if step == 1 else momentum * b + (1 - group["dampening"]) * grad
            direction = grad + momentum * b if group["nesterov"] else b
        param -= group["lr"] * direction
