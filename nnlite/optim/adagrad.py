"""Adagrad (Duchi, Hazan and Singer, 2011)."""

import numpy as np

from nnlite.core.device import Array
from nnlite.optim.optimizer import Group, Optimizer, Params, effective_gradient


class Adagrad(Optimizer):
    """Slows each weight down by all the gradients that it has seen.

    s = s + g²
    θ = θ − lr/(1 + (t − 1)·lr_decay) · g / (√s + ε)
    """

    _kernel = "adagrad"

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            {
                "lr": lr,
                "lr_decay": lr_decay,
                "weight_decay": weight_decay,
                "initial_accumulator_value": initial_accumulator_value,
                "eps": eps,
                "maximize": maximize,
            },
        )

    def _check_options(self, group: Group) -> None:
        self._require(group, "lr", "lr_decay", "weight_decay", "initial_accumulator_value", "eps")

    def initial_state(self, group: Group) -> dict[str, float]:
        return {"sum": group["initial_accumulator_value"]}

    def update(
        self, param: Array, grad: Array, state: dict[str, Array], step: int, group: Group
    ) -> None:
        grad = effective_gradient(param, grad, group)
        state["sum"] += grad * grad
        lr = group["lr"] / (1 + (step - 1) * group["lr_decay"])
        param -= lr * grad / (np.sqrt(state["sum"]) + group["eps"])
