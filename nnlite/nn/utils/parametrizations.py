"""Weight normalisation and spectral normalisation, as parametrizations."""

import functools
from typing import Any

from nnlite.core.grad_mode import no_grad
from nnlite.core.tensor import Tensor
from nnlite.nn.functional import normalize
from nnlite.nn.module import Module
from nnlite.nn.modules.conv import _ConvTransposeNd
from nnlite.nn.utils.parametrize import Layer, register_parametrization
from nnlite.ops.operands import axis
from nnlite.ops.sampling import randn

__all__ = ["spectral_norm", "weight_norm"]


class _WeightNorm(Module):
    def __init__(self, dim: int | None) -> None:
        super().__init__()
        self.dim = dim

    def _lengths(self, v: Tensor) -> Tensor:
        if self.dim is None or self.dim == -1:  # In PyTorch, −1 too stands for the whole tensor.
            return v.norm()
        others = [i for i in range(v.ndim) if i != axis("weight_norm", self.dim, v.ndim)]
        return v.norm(2, others, keepdim=True) if others else v.abs()

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return weight_v * (weight_g / self._lengths(weight_v))

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return self._lengths(weight), weight


def weight_norm(module: Layer, name: str = "weight", dim: int | None = 0) -> Layer:
    """Train a weight's length and its direction apart (Salimans and Kingma, 2016).

    There is one length for each slice along `dim`, or with None one for all.
    """
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module.register_load_state_dict_pre_hook(functools.partial(_rename_older_keys, name))
    return module


def _rename_older_keys(
    name: str, module: Module, state: dict[str, Any], prefix: str, *_: Any
) -> None:
    for i, old in enumerate([f"{prefix}{name}_g", f"{prefix}{name}_v"]):
        if old in state:
            state[f"{prefix}parametrizations.{name}.original{i}"] = state.pop(old)


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    return weight.movedim(dim, 0).reshape(weight.shape[dim], -1)


def output_axis(module: Module, dim: int | None, iterations: int) -> int:
    """Check the options of either `spectral_norm`, and find the axis of the weight's outputs."""
    if iterations < 1:
        raise ValueError(f"spectral_norm: got n_power_iterations={iterations}, expected 1 or more")
    return int(isinstance(module, _ConvTransposeNd)) if dim is None else dim


def random_directions(matrix: Tensor, eps: float) -> list[Tensor]:
    """First guesses at the left and the right singular vector."""
    draws = (randn(size, dtype=matrix.dtype, device=matrix.device) for size in matrix.shape)
    return [normalize(x, dim=0, eps=eps) for x in draws]


@no_grad()
def power_iteration(matrix: Tensor, u: Tensor, v: Tensor, count: int, eps: float) -> None:
    """Turn u, then v, toward the singular vectors of the largest singular value, in place."""
    for _ in range(count):
        u.copy_(normalize(matrix @ v, dim=0, eps=eps))
        v.copy_(normalize(u @ matrix, dim=0, eps=eps))


def singular_value(matrix: Tensor, u: Tensor, v: Tensor) -> Tensor:
    # Copies, since a GAN calls its critic twice before one backward pass.
    return u.clone() @ (matrix @ v.clone())


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, n_power_iterations: int, dim: int, eps: float) -> None:
        super().__init__()
        self.n_power_iterations, self.dim, self.eps = n_power_iterations, dim, eps
        if weight.ndim > 1:
            matrix = as_matrix(weight, dim)
            u, v = random_directions(matrix, eps)
            power_iteration(matrix, u, v, 15, eps)
            self.register_buffer("_u", u)
            self.register_buffer("_v", v)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return normalize(weight, dim=0, eps=self.eps)
        matrix = as_matrix(weight, self.dim)
        if self.training:
            power_iteration(matrix, self._u, self._v, self.n_power_iterations, self.eps)
        return weight / singular_value(matrix, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: Layer,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> Layer:
    """Divide a weight by its largest singular value (Miyato et al., 2018).

    The estimate of that value improves each time the weight is read in training.
    """
    dim = output_axis(module, dim, n_power_iterations)
    norm = _SpectralNorm(getattr(module, name), n_power_iterations, dim, eps)
    return register_parametrization(module, name, norm)
