"""NAdam (Dozat, 2016)."""

import numpy as np

from nnlite.core.device import Array
from nnlite.optim.adam import decayed, update_moments
from nnlite.optim.groups import Group, ParamsT
from nnlite.optim.optimizer import Optimizer
from nnlite.optim.options import require_betas, require_sizes


class NAdam(Optimizer):
    """Adam with Nesterov's momentum, which grows with time. Its m and v are Adam's.

    μₜ = β₁·(1 − ½·0.96^(t·momentum_decay)), and Pₜ = μ₁·…·μₜ
    d = μₜ₊₁·m/(1 − Pₜ₊₁) + (1 − μₜ)·g/(1 − Pₜ)
    θ = θ − lr·d / (√(v/(1 − β₂ᵗ)) + ε)
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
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
            "momentum_decay": momentum_decay,
            "decoupled_weight_decay": decoupled_weight_decay,
            "foreach": foreach,
            "maximize": maximize,
            "capturable": capturable,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        require_sizes(self, group, "lr", "eps", "weight_decay", "momentum_decay")
        require_betas(self, group)

    def initial_state(self, group: Group) -> dict[str, float]:
        return {"exp_avg": 0, "exp_avg_sq": 0, "mu_product": 1}

    def _state_shape(self, name: str, shape: tuple[int, ...]) -> tuple[int, ...] | None:
        return () if name == "mu_product" else shape

    def update(
        self, param: Array, grad: Array, state: dict[str, Array], step: int, group: Group
    ) -> None:
        (beta1, beta2), product = group["betas"], state["mu_product"]
        grad = decayed(param, grad, group)
        m, v = update_moments(grad, state, group)
        mu, mu_next = (
            beta1 * (1 - 0.96 ** (t * group["momentum_decay"]) / 2) for t in (step, step + 1)
        )
        product *= mu
        direction = mu_next / (1 - product * mu_next) * m + (1 - mu) / (1 - product) * grad
        param -= group["lr"] * direction / (np.sqrt(v / (1 - beta2**step)) + group["eps"])
