"""PyTorch's older `weight_norm` and `spectral_norm`, which set the weight before each call."""

from dataclasses import dataclass
from typing import Any, ClassVar

from nnlite.core.tensor import Tensor
from nnlite.nn.module import Module
from nnlite.nn.parameter import Parameter
from nnlite.nn.utils import parametrizations as norms
from nnlite.nn.utils.parametrize import Layer


@dataclass
class _WeightHook:
    name: str
    #: The endings of the parameters and buffers that stand in for the weight.
    suffixes: ClassVar[tuple[str, ...]]

    def compute_weight(self, module: Module, training: bool = False) -> Tensor:
        raise NotImplementedError

    def sources(self, module: Module) -> list[Tensor]:
        return [getattr(module, self.name + suffix) for suffix in self.suffixes]

    def __call__(self, module: Module, args: Any) -> None:
        setattr(module, self.name, self.compute_weight(module, module.training))


@dataclass
class WeightNorm(_WeightHook):
    norm: norms._WeightNorm
    suffixes = ("_g", "_v")

    def compute_weight(self, module: Module, training: bool = False) -> Tensor:
        return self.norm.forward(*self.sources(module))


@dataclass
class SpectralNorm(_WeightHook):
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


def _parameter(op: str, module: Module, name: str) -> Parameter:
    weight = module._parameters.get(name)
    if not isinstance(weight, Parameter):
        raise ValueError(f"{op}: got {name!r}, expected one of {list(module._parameters)}")
    return weight


def weight_norm(module: Layer, name: str = "weight", dim: int | None = 0) -> Layer:
    """`parametrizations.weight_norm`, with the parameters `weight_g` and `weight_v`."""
    weight, hook = _parameter("weight_norm", module, name), WeightNorm(name, norms._WeightNorm(dim))
    for suffix, x in zip(hook.suffixes, hook.norm.right_inverse(weight.detach()), strict=True):
        module.register_parameter(name + suffix, Parameter(x))
    delattr(module, name)
    hook(module, ())
    module.register_forward_pre_hook(hook)
    return module


def spectral_norm(
    module: Layer,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> Layer:
    """`parametrizations.spectral_norm`, with `weight_orig`, `weight_u` and `weight_v`."""
    weight = _parameter("spectral_norm", module, name)
    dim = norms.output_axis(module, dim, n_power_iterations)
    u, v = norms.random_directions(norms.as_matrix(weight, dim), eps)
    delattr(module, name)
    module.register_parameter(f"{name}_orig", weight)
    module.register_buffer(f"{name}_u", u)
    module.register_buffer(f"{name}_v", v)
    setattr(module, name, weight.detach())  # So that initialising it reaches the parameter.
    module.register_forward_pre_hook(SpectralNorm(name, n_power_iterations, dim, eps))
    return module


def _remove(op: str, module: Layer, name: str, kind: type[_WeightHook]) -> Layer:
    for key, hook in module._forward_pre_hooks.items():
        if isinstance(hook, kind) and hook.name == name:
            setattr(module, name, Parameter(hook.compute_weight(module).detach()))
            for suffix in hook.suffixes:
                delattr(module, name + suffix)
            del module._forward_pre_hooks[key]
            return module
    raise ValueError(f"{op}: got {name!r}, expected the name of a weight that is normalised")


def remove_weight_norm(module: Layer, name: str = "weight") -> Layer:
    """Make the weight a plain parameter again, with its present value."""
    return _remove("remove_weight_norm", module, name, WeightNorm)


def remove_spectral_norm(module: Layer, name: str = "weight") -> Layer:
    """Make the weight a plain parameter again, with its present value."""
    return _remove("remove_spectral_norm", module, name, SpectralNorm)
