"""AdamW (Loshchilov and Hutter, 2019)."""

from typing import Any

from nnlite.optim.adam import Adam
from nnlite.optim.groups import ParamsT


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly: θ = θ·(1 − lr·decay)."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        eps_before_correction: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            foreach=foreach,
            maximize=maximize,
            capturable=capturable,
            differentiable=differentiable,
            fused=fused,
            decoupled_weight_decay=True,
            eps_before_correction=eps_before_correction,
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        """It stays an AdamW even if it loads an Adam's groups."""
        super().__setstate__(state)
        for group in self.param_groups:
            group["decoupled_weight_decay"] = True
