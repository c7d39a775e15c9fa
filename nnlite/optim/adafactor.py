"""Adafactor (Shazeer and Stern, 2018)."""

import numpy as np

from nnlite.core.device import Array
from nnlite.optim.groups import Group, ParamsT
from nnlite.optim.optimizer import Optimizer, effective_gradient
from nnlite.optim.options import is_pair, is_size, require, require_sizes


class Adafactor(Optimizer):
    """Keeps only the row and column means of a matrix's squared gradient, to save memory.

    v = (1 − w)·v + w·g², with w = t^beta2_decay; for a matrix, v ≈ rows·columns/mean(rows)
    u = g/√v, scaled down until rms(u) ≤ d
    θ = θ·(1 − lr·decay) − min(lr, 1/√t)·max(eps[1], rms(θ))·u
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "beta2_decay": beta2_decay,
            "eps": eps,
            "d": d,
            "weight_decay": weight_decay,
            "foreach": foreach,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        require_sizes(self, group, "lr", "d", "weight_decay")
        require(self, group, "d", group["d"] >= 1, "at least 1")
        require(self, group, "beta2_decay", group["beta2_decay"] <= 0, "at most 0")
        eps = group["eps"]
        valid = is_pair(eps) and is_size(eps[0] or 0) and is_size(eps[1])
        require(self, group, "eps", valid, "two numbers from 0 up. The first may be None")

    def initial_state(self, group: Group) -> dict[str, float]:
        return {"row_var": 0, "col_var": 0, "variance": 0}

    def _state_shape(self, name: str, shape: tuple[int, ...]) -> tuple[int, ...] | None:
        if len(shape) < 2:
            return shape if name == "variance" else None
        return {"row_var": (*shape[:-1], 1), "col_var": (*shape[:-2], 1, shape[-1])}.get(name)

    def update(
        self, param: Array, grad: Array, state: dict[str, Array], step: int, group: Group
    ) -> None:
        if not param.size:
            return
        lr, (tiny, least_scale), share = group["lr"], group["eps"], step ** group["beta2_decay"]
        tiny = float(np.finfo(param.dtype).eps) if tiny is None else tiny
        grad = effective_gradient(param, grad, group, decay=False)
        squares = grad * grad
        if param.ndim < 2:
            v = state["variance"]
            v += share * (squares - v)
        else:
            rows, columns = state["row_var"], state["col_var"]
            rows += share * (squares.mean(-1, keepdims=True) - rows)
            columns += share * (squares.mean(-2, keepdims=True) - columns)
            v = rows / np.maximum(rows.mean(-2, keepdims=True), tiny) * columns
        direction = grad / np.sqrt(np.maximum(v, tiny * tiny))
        rate = min(lr, step**-0.5) * np.maximum(_rms(param), least_scale)
        param *= 1 - lr * group["weight_decay"]
        param -= rate / np.maximum(_rms(direction) / group["d"], 1) * direction


def _rms(x: Array) -> Array:
    root: Array = np.sqrt((x * x).mean())
    return root
