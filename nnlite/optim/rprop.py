"""Rprop (Riedmiller and Braun, 1993), in the form of Igel and Hüsken's iRprop⁻."""

import numpy as np

from nnlite.core.device import Array
from nnlite.optim.gathering import elementwise
from nnlite.optim.groups import Group, ParamsT
from nnlite.optim.optimizer import Optimizer, effective_gradient
from nnlite.optim.options import is_pair, require, require_sizes


class Rprop(Optimizer):
    """Moves each weight against its gradient's sign, by a step of its own that starts at `lr`.

    While the sign holds, the step grows by etas[1]. When it flips, the step shrinks by etas[0],
    and the weight rests once. Steps stay within `step_sizes`.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "etas": etas,
            "step_sizes": step_sizes,
            "capturable": capturable,
            "foreach": foreach,
            "maximize": maximize,
            "differentiable": differentiable,
        }
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        require_sizes(self, group, "lr")
        etas, sizes = group["etas"], group["step_sizes"]
        ordered = is_pair(etas) and 0 < etas[0] < 1 < etas[1]
        require(self, group, "etas", ordered, "one between 0 and 1, and one above 1")
        ordered = is_pair(sizes) and 0 <= sizes[0] <= sizes[1]
        require(self, group, "step_sizes", ordered, "the least and the greatest, from 0 up")

    def initial_state(self, group: Group) -> dict[str, float]:
        return {"prev": 0, "step_size": group["lr"]}

    @elementwise()
    def update(
        self, param: Array, grad: Array, state: dict[str, Array], step: int, group: Group
    ) -> None:
        (shrink, grow), previous, size = group["etas"], state["prev"], state["step_size"]
        grad = effective_gradient(param, grad, group, decay=False)
        turn = np.sign(grad) * np.sign(previous)  # The product of two tiny gradients would be 0.
        resized = np.where(turn > 0, grow * size, np.where(turn < 0, shrink * size, size))
        size[...] = np.clip(resized, *group["step_sizes"])
        previous[...] = grad * (turn >= 0)
        param -= np.sign(previous) * size
