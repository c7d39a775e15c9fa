"""Muon (Jordan and others, 2024)."""

import math

import numpy as np

from nnlite.core.device import Array
from nnlite.optim.groups import Group, ParamsT
from nnlite.optim.optimizer import Optimizer
from nnlite.optim.options import require, require_sizes


class Muon(Optimizer):
    """Momentum for matrices, whose step has all its singular values brought near 1.

    b = μ·b + (1 − μ)·g
    θ = θ·(1 − lr·decay) − lr·scale·orthogonalised(b)      with Nesterov's, of μ·b + (1 − μ)·g

    The scale is √max(1, rows/columns), or with "match_rms_adamw" 0.2·√max(rows, columns).
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "weight_decay": weight_decay,
            "momentum": momentum,
            "nesterov": nesterov,
            "ns_coefficients": ns_coefficients,
            "eps": eps,
            "ns_steps": ns_steps,
            "adjust_lr_fn": adjust_lr_fn,
        }
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        require_sizes(self, group, "lr", "weight_decay", "momentum", "eps", "ns_steps")
        require(self, group, "ns_coefficients", len(group["ns_coefficients"]) == 3, "three numbers")
        known = group["adjust_lr_fn"] in (None, "original", "match_rms_adamw")
        require(self, group, "adjust_lr_fn", known, "None, 'original' or 'match_rms_adamw'")
        for param in group["params"]:
            if param.ndim != 2:
                raise ValueError(f"Muon: got a parameter of shape {param.shape}, expected a matrix")

    def initial_state(self, group: Group) -> dict[str, float]:
        return {"momentum_buffer": 0}

    def update(
        self, param: Array, grad: Array, state: dict[str, Array], step: int, group: Group
    ) -> None:
        if not param.size:
            return
        lr, momentum, b = group["lr"], group["momentum"], state["momentum_buffer"]
        b[...] = momentum * b + (1 - momentum) * grad
        direction = momentum * b + (1 - momentum) * grad if group["nesterov"] else b
        rows, columns = param.shape
        if group["adjust_lr_fn"] == "match_rms_adamw":
            scale = 0.2 * math.sqrt(max(rows, columns))
        else:
            scale = math.sqrt(max(1, rows / columns))
        param *= 1 - lr * group["weight_decay"]
        param -= lr * scale * _orthogonalised(direction, group)


def _orthogonalised(x: Array, group: Group) -> Array:
    """Newton–Schulz: each round takes every singular value s to a·s + b·s³ + c·s⁵."""
    if x.shape[0] > x.shape[1]:
        return _orthogonalised(x.T, group).T
    a, b, c = group["ns_coefficients"]
    x = x / np.maximum(np.linalg.norm(x), group["eps"])
    for _ in range(group["ns_steps"]):
        gram = x @ x.T
        x = a * x + (b * gram + c * gram @ gram) @ x
    orthogonal: Array = x
    return orthogonal
