"""Adamax (Kingma and Ba, 2015)."""

import numpy as np

from nnlite.core.device import Array
from nnlite.optim.gathering import elementwise
from nnlite.optim.groups import Group, ParamsT
from nnlite.optim.optimizer import Optimizer, effective_gradient
from nnlite.optim.options import require_betas, require_sizes


class Adamax(Optimizer):
    """Adam that scales by the largest recent gradient, and not by their average size.

    m = β₁·m + (1 − β₁)·g
    u = max(β₂·u, |g| + ε)
    θ = θ − lr · m/(1 − β₁ᵗ) / u
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "capturable": capturable,
        }
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        require_sizes(self, group, "lr", "eps", "weight_decay")
        require_betas(self, group)

    def initial_state(self, group: Group) -> dict[str, float]:
        return {"exp_avg": 0, "exp_inf": 0}

    @elementwise()
    def update(
        self, param: Array, grad: Array, state: dict[str, Array], step: int, group: Group
    ) -> None:
        (beta1, beta2), m, u = group["betas"], state["exp_avg"], state["exp_inf"]
        grad = effective_gradient(param, grad, group)
        m[...] = beta1 * m + (1 - beta1) * grad
        u[...] = np.maximum(beta2 * u, abs(grad) + group["eps"])
        param -= group["lr"] / (1 - beta1**step) * m / u
