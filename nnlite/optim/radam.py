"""RAdam (Liu and others, 2020)."""

import math

import numpy as np

from nnlite.core.device import Array
from nnlite.optim.adam import decayed, update_moments
from nnlite.optim.gathering import elementwise
from nnlite.optim.groups import Group, ParamsT
from nnlite.optim.optimizer import Optimizer
from nnlite.optim.options import require_betas, require_sizes


class RAdam(Optimizer):
    """Adam that trusts v only as far as it has seen enough gradients, and so needs no warm-up.

    v is worth ρₜ = ρ − 2t·β₂ᵗ/(1 − β₂ᵗ) gradients, where ρ = 2/(1 − β₂) − 1. Until ρₜ > 5 a step is
    one of SGD with momentum. From then on it is Adam's, times
    √((ρₜ − 4)(ρₜ − 2)·ρ / ((ρ − 4)(ρ − 2)·ρₜ)).
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "decoupled_weight_decay": decoupled_weight_decay,
            "foreach": foreach,
            "maximize": maximize,
            "capturable": capturable,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        require_sizes(self, group, "lr", "eps", "weight_decay")
        require_betas(self, group)

    def initial_state(self, group: Group) -> dict[str, float]:
        return {"exp_avg": 0, "exp_avg_sq": 0}

    @elementwise()
    def update(
        self, param: Array, grad: Array, state: dict[str, Array], step: int, group: Group
    ) -> None:
        beta1, beta2 = group["betas"]
        m, v = update_moments(decayed(param, grad, group), state, group)
        rate, correction = group["lr"] / (1 - beta1**step), 1 - beta2**step
        limit = 2 / (1 - beta2) - 1
        rho = limit - 2 * step * beta2**step / correction
        if rho > 5:
            trust = (rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho)
            param -= rate * math.sqrt(trust * correction) * m / (np.sqrt(v) + group["eps"])
        else:
            param -= rate * m
