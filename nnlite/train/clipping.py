"""The Trainer's three kinds of gradient clipping, in the order in which they apply."""

import dataclasses

from nnlite.core.tensor import Tensor
from nnlite.nn.utils import clip_grad


@dataclasses.dataclass(frozen=True)
class Clipping:
    clip_value: float | None
    clip_tensor_norm: float | None
    clip_norm: float | None

    def __post_init__(self) -> None:
        for name, limit in vars(self).items():
            if limit is not None and not limit > 0:
                raise ValueError(f"Trainer: got {name}={limit}, expected more than 0, or None")

    def apply(self, params: list[Tensor], norm: Tensor) -> None:
        """`norm` is that of the gradients as they are, which saves a pass over them."""
        if self.clip_value is not None:
            clip_grad.clip_grad_value_(params, self.clip_value)
        if self.clip_tensor_norm is not None:
            clip_grad.clip_grad_norm_per_tensor_(params, self.clip_tensor_norm)
        if self.clip_norm is None:
            return
        if self.clip_value is None and self.clip_tensor_norm is None:
            clip_grad.clip_grads_with_norm_(params, self.clip_norm, norm)
        else:
            clip_grad.clip_grad_norm_(params, self.clip_norm)
