"""Adagrad (Duchi, Hazan and Singer, 2011)."""

import numpy as np

from nnlite.core.device import Array
from nnlite.optim.gathering import elementwise
from nnlite.optim.groups import Group, ParamsT
from nnlite.optim.optimizer import Optimizer, effective_gradient
from nnlite.optim.options import require_sizes


class Adagrad(Optimizer):
    """Slows each weight down by all the gradients that it has seen.

    s = s + g²
    θ = θ − lr/(1 + (t − 1)·lr_decay) · g / (√s + ε)
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "lr_decay": lr_decay,
            "weight_decay": weight_decay,
            "initial_accumulator_value": initial_accumulator_value,
            "eps": eps,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "fused": fused,
        }
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        require_sizes(
            self, group, "lr", "lr_decay", "weight_decay", "initial_accumulator_value", "eps"
        )

    def initial_state(self, group: Group) -> dict[str, float]:
        return {"sum": group["initial_accumulator_value"]}

    @elementwise("adagrad")
    def update(
        self, param: Array, grad: Array, state: dict[str, Array], step: int, group: Group
    ) -> None:
        grad = effective_gradient(param, grad, group)
        state["sum"] += grad * grad
        lr = group["lr"] / (1 + (step - 1) * group["lr_decay"])
        param -= lr * grad / (np.sqrt(state["sum"]) + group["eps"])
