"""Adam (Kingma and Ba, 2015) and AdamW (Loshchilov and Hutter, 2019)."""

import math

import numpy as np

from nnlite.core.device import Array
from nnlite.optim.optimizer import Group, Optimizer, Params, effective_gradient


class Adam(Optimizer):
    """Steps along the average gradient, scaled by the gradient's average size.

        m = β₁·m + (1 − β₁)·g
        v = β₂·v + (1 − β₂)·g²
        θ = θ − lr · m/(1 − β₁ᵗ) / (√(v/(1 − β₂ᵗ)) + ε)

    `amsgrad` uses the largest v so far. `eps_before_correction` adds ε to √v itself, which is the
    rule of TensorFlow 1, Torch7 and CNTK.
    """

    _kernel = "adam"

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        eps_before_correction: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            {
                "lr": lr,
                "betas": betas,
                "eps": eps,
                "weight_decay": weight_decay,
                "amsgrad": amsgrad,
                "maximize": maximize,
                "decoupled_weight_decay": decoupled_weight_decay,
                "eps_before_correction": eps_before_correction,
            },
        )

    def _check_options(self, group: Group) -> None:
        self._require(group, "lr", "eps", "weight_decay")
        self._require(group, "betas", below=1)
        if np.shape(group["betas"]) != (2,):
            raise ValueError(
                f"{type(self).__name__}: got betas={group['betas']!r}, expected two numbers"
            )

    def initial_state(self, group: Group) -> dict[str, float]:
        names = ["exp_avg", "exp_avg_sq"] + ["max_exp_avg_sq"] * bool(group["amsgrad"])
        return dict.fromkeys(names, 0)

    def update(
        self, param: Array, grad: Array, state: dict[str, Array], step: int, group: Group
    ) -> None:
        lr, (beta1, beta2), eps = group["lr"], group["betas"], group["eps"]
        grad = effective_gradient(param, grad, group, decay=not group["decoupled_weight_decay"])
        if group["decoupled_weight_decay"]:
            param *= 1 - lr * group["weight_decay"]
        m, v = state["exp_avg"], state["exp_avg_sq"]
        m[...] = beta1 * m + (1 - beta1) * grad
        v[...] = beta2 * v + (1 - beta2) * grad * grad
        if group["amsgrad"]:
            v = np.maximum(state["max_exp_avg_sq"], v, out=state["max_exp_avg_sq"])
        correction = math.sqrt(1 - beta2**step)
        if group["eps_before_correction"]:
            eps = eps / correction
        param -= lr / (1 - beta1**step) * m / (np.sqrt(v) / correction + eps)


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly: θ = θ·(1 − lr·decay)."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        eps_before_correction: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            maximize=maximize,
            decoupled_weight_decay=True,
            eps_before_correction=eps_before_correction,
        )
