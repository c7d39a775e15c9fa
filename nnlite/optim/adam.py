"""Adam (Kingma and Ba, 2015)."""

import math

import numpy as np

from nnlite.core.device import Array
from nnlite.optim.gathering import elementwise
from nnlite.optim.groups import Group, ParamsT
from nnlite.optim.optimizer import Optimizer, effective_gradient
from nnlite.optim.options import require_betas, require_sizes


class Adam(Optimizer):
    """Steps along the average gradient, scaled by the gradient's average size.

        m = β₁·m + (1 − β₁)·g
        v = β₂·v + (1 − β₂)·g²
        θ = θ − lr · m/(1 − β₁ᵗ) / (√(v/(1 − β₂ᵗ)) + ε)

    `amsgrad` uses the largest v so far. `eps_before_correction` adds ε to √v itself, which is the
    rule of TensorFlow 1, Torch7 and CNTK.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
        eps_before_correction: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "foreach": foreach,
            "maximize": maximize,
            "capturable": capturable,
            "differentiable": differentiable,
            "fused": fused,
            "decoupled_weight_decay": decoupled_weight_decay,
            "eps_before_correction": eps_before_correction,
        }
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        require_sizes(self, group, "lr", "eps", "weight_decay")
        require_betas(self, group)

    def initial_state(self, group: Group) -> dict[str, float]:
        if group["amsgrad"]:
            return {"exp_avg": 0, "exp_avg_sq": 0, "max_exp_avg_sq": 0}
        return {"exp_avg": 0, "exp_avg_sq": 0}

    @elementwise("adam")
    def update(
        self, param: Array, grad: Array, state: dict[str, Array], step: int, group: Group
    ) -> None:
        lr, (beta1, beta2), eps = group["lr"], group["betas"], group["eps"]
        m, v = update_moments(decayed(param, grad, group), state, group)
        if group["amsgrad"]:
            v = np.maximum(state["max_exp_avg_sq"], v, out=state["max_exp_avg_sq"])
        correction = math.sqrt(1 - beta2**step)
        if group["eps_before_correction"]:
            eps = eps / correction
        param -= lr / (1 - beta1**step) * m / (np.sqrt(v) / correction + eps)


def decayed(param: Array, grad: Array, group: Group) -> Array:
    """The gradient to descend. Decoupled weight decay leaves it alone, and shrinks the weights."""
    if group["decoupled_weight_decay"] and group["weight_decay"]:
        param *= 1 - group["lr"] * group["weight_decay"]
    return effective_gradient(param, grad, group, decay=not group["decoupled_weight_decay"])


def update_moments(grad: Array, state: dict[str, Array], group: Group) -> tuple[Array, Array]:
    """Move m and v, the running averages of the gradient and of its square, and return them."""
    (beta1, beta2), m, v = group["betas"], state["exp_avg"], state["exp_avg_sq"]
    m[...] = beta1 * m + (1 - beta1) * grad
    v[...] = beta2 * v + (1 - beta2) * grad * grad
    return m, v
