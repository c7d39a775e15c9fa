"""Adadelta (Zeiler, 2012)."""

import numpy as np

from nnlite.core.device import Array
from nnlite.optim.gathering import elementwise
from nnlite.optim.groups import Group, ParamsT
from nnlite.optim.optimizer import Optimizer, effective_gradient
from nnlite.optim.options import require_sizes


class Adadelta(Optimizer):
    """Scales the gradient by the size of recent steps over the size of recent gradients.

    v = ρ·v + (1 − ρ)·g²
    Δ = g·√(u + ε) / √(v + ε)
    u = ρ·u + (1 − ρ)·Δ²
    θ = θ − lr·Δ
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "rho": rho,
            "eps": eps,
            "weight_decay": weight_decay,
            "foreach": foreach,
            "capturable": capturable,
            "maximize": maximize,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        require_sizes(self, group, "lr", "eps", "weight_decay")
        require_sizes(self, group, "rho", up_to=1)

    def initial_state(self, group: Group) -> dict[str, float]:
        return {"square_avg": 0, "acc_delta": 0}

    @elementwise("adadelta")
    def update(
        self, param: Array, grad: Array, state: dict[str, Array], step: int, group: Group
    ) -> None:
        rho, eps = group["rho"], group["eps"]
        grad = effective_gradient(param, grad, group)
        v, u = state["square_avg"], state["acc_delta"]
        v[...] = rho * v + (1 - rho) * grad * grad
        delta = grad * np.sqrt(u + eps) / np.sqrt(v + eps)
        u[...] = rho * u + (1 - rho) * delta * delta
        param -= group["lr"] * delta
