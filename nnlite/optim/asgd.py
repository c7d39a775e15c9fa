"""Averaged stochastic gradient descent (Polyak and Juditsky, 1992)."""

from nnlite.core.device import Array
from nnlite.optim.groups import Group, ParamsT
from nnlite.optim.optimizer import Optimizer, effective_gradient
from nnlite.optim.options import require_sizes


class ASGD(Optimizer):
    """SGD at a falling rate η, which keeps the mean of the weights since step t₀ in "ax".

    θ = θ·(1 − λ·η) − η·g
    η = lr/(1 + λ·lr·t)^α
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "lambd": lambd,
            "alpha": alpha,
            "t0": t0,
            "weight_decay": weight_decay,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
            "capturable": capturable,
        }
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        require_sizes(self, group, "lr", "lambd", "alpha", "t0", "weight_decay")

    def initial_state(self, group: Group) -> dict[str, float]:
        return {"ax": 0, "eta": group["lr"], "mu": 1}

    def _state_shape(self, name: str, shape: tuple[int, ...]) -> tuple[int, ...] | None:
        return shape if name == "ax" else ()

    def update(
        self, param: Array, grad: Array, state: dict[str, Array], step: int, group: Group
    ) -> None:
        lr, lambd = group["lr"], group["lambd"]
        mean, eta, share = state["ax"], state["eta"], state["mu"]
        param[...] = param * (1 - lambd * eta) - eta * effective_gradient(param, grad, group)
        mean[...] = (1 - share) * mean + share * param
        eta[...] = lr / (1 + lambd * lr * step) ** group["alpha"]
        share[...] = 1 / max(1, step - group["t0"])
