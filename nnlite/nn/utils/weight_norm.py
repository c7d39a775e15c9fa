"""PyTorch's older form of weight normalisation."""

from dataclasses import dataclass

from nnlite.core.tensor import Tensor
from nnlite.nn.module import Module
from nnlite.nn.parameter import Parameter
from nnlite.nn.utils import parametrizations as norms
from nnlite.nn.utils.parametrize import Layer
from nnlite.nn.utils.weight_hooks import WeightHook, parameter_named, remove_hook


@dataclass
class WeightNorm(WeightHook):
    norm: norms._WeightNorm
    suffixes = ("_g", "_v")

    def compute_weight(self, module: Module, training: bool = False) -> Tensor:
        return self.norm.forward(*self.sources(module))


def weight_norm(module: Layer, name: str = "weight", dim: int | None = 0) -> Layer:
    """`parametrizations.weight_norm`, with the parameters `weight_g` and `weight_v`."""
    weight, hook = (
        parameter_named("weight_norm", module, name),
        WeightNorm(name, norms._WeightNorm(dim)),
    )
    for suffix, x in zip(hook.suffixes, hook.norm.right_inverse(weight.detach()), strict=True):
        module.register_parameter(name + suffix, Parameter(x))
    delattr(module, name)
    hook(module, ())
    module.register_forward_pre_hook(hook)
    return module


def remove_weight_norm(module: Layer, name: str = "weight") -> Layer:
    """Make the weight a plain parameter again, with its present value."""
    return remove_hook("remove_weight_norm", module, name, WeightNorm)
