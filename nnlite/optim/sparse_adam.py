"""Adam for embeddings, of which a batch uses few rows."""

import math

import numpy as np

from nnlite.core.device import Array
from nnlite.optim.adam import update_moments
from nnlite.optim.groups import Group, ParamsT
from nnlite.optim.optimizer import Optimizer, effective_gradient
from nnlite.optim.options import require_betas, require_sizes


class SparseAdam(Optimizer):
    """Adam that leaves a row and its state alone while the row's gradient is all zeros.

    Gradients are dense in nnlite, so that is how it tells which rows a batch used. As in PyTorch,
    ε is added to √v before the correction.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        require_sizes(self, group, "lr", "eps")
        require_betas(self, group)

    def initial_state(self, group: Group) -> dict[str, float]:
        return {"exp_avg": 0, "exp_avg_sq": 0}

    def update(
        self, param: Array, grad: Array, state: dict[str, Array], step: int, group: Group
    ) -> None:
        beta1, beta2 = group["betas"]
        used = (grad != 0).any(axis=tuple(range(1, grad.ndim)))
        grad = effective_gradient(param, grad[used], group, decay=False)
        m, v = update_moments(grad, {name: piece[used] for name, piece in state.items()}, group)
        state["exp_avg"][used], state["exp_avg_sq"][used] = m, v
        rate = group["lr"] * math.sqrt(1 - beta2**step) / (1 - beta1**step)
        param[used] -= rate * m / (np.sqrt(v) + group["eps"])
