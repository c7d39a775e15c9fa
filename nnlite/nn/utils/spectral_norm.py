"""PyTorch's older form of spectral normalisation."""

from dataclasses import dataclass

from nnlite.core.tensor import Tensor
from nnlite.nn.module import Module
from nnlite.nn.utils import parametrizations as norms
from nnlite.nn.utils.parametrize import Layer
from nnlite.nn.utils.weight_hooks import WeightHook, parameter_named, remove_hook


@dataclass
class SpectralNorm(WeightHook):
    n_power_iterations: int
    dim: int
    eps: float
    suffixes = ("_orig", "_u", "_v")

    def compute_weight(self, module: Module, training: bool = False) -> Tensor:
        weight, u, v = self.sources(module)
        matrix = norms.as_matrix(weight, self.dim)
        if training:  # This form turns v first.
            norms.power_iteration(matrix.T, v, u, self.n_power_iterations, self.eps)
        return weight / norms.singular_value(matrix, u, v)


def spectral_norm(
    module: Layer,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> Layer:
    """`parametrizations.spectral_norm`, with `weight_orig`, `weight_u` and `weight_v`."""
    weight = parameter_named("spectral_norm", module, name)
    dim = norms.output_axis(module, dim, n_power_iterations)
    u, v = norms.random_directions(norms.as_matrix(weight, dim), eps)
    delattr(module, name)
    module.register_parameter(f"{name}_orig", weight)
    module.register_buffer(f"{name}_u", u)
    module.register_buffer(f"{name}_v", v)
    setattr(module, name, weight.detach())  # So that initialising it reaches the parameter.
    module.register_forward_pre_hook(SpectralNorm(name, n_power_iterations, dim, eps))
    return module


def remove_spectral_norm(module: Layer, name: str = "weight") -> Layer:
    """Make the weight a plain parameter again, with its present value."""
    return remove_hook("remove_spectral_norm", module, name, SpectralNorm)
