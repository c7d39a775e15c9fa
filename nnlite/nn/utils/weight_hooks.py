"""What the older `weight_norm` and `spectral_norm` share: a hook sets the weight before a call."""

from dataclasses import dataclass
from typing import Any, ClassVar

from nnlite.core.tensor import Tensor
from nnlite.nn.module import Module
from nnlite.nn.parameter import Parameter
from nnlite.nn.utils.parametrize import Layer


@dataclass
class WeightHook:
    name: str
    #: The endings of the parameters and buffers that stand in for the weight.
    suffixes: ClassVar[tuple[str, ...]]

    def compute_weight(self, module: Module, training: bool = False) -> Tensor:
        raise NotImplementedError

    def sources(self, module: Module) -> list[Tensor]:
        return [getattr(module, self.name + suffix) for suffix in self.suffixes]

    def __call__(self, module: Module, args: Any) -> None:
        setattr(module, self.name, self.compute_weight(module, module.training))


def parameter_named(op: str, module: Module, name: str) -> Parameter:
    weight = module._parameters.get(name)
    if not isinstance(weight, Parameter):
        raise ValueError(f"{op}: got {name!r}, expected one of {list(module._parameters)}")
    return weight


def remove_hook(op: str, module: Layer, name: str, kind: type[WeightHook]) -> Layer:
    for key, hook in module._forward_pre_hooks.items():
        if isinstance(hook, kind) and hook.name == name:
            setattr(module, name, Parameter(hook.compute_weight(module).detach()))
            for suffix in hook.suffixes:
                delattr(module, name + suffix)
            del module._forward_pre_hooks[key]
            return module
    raise ValueError(f"{op}: got {name!r}, expected the name of a weight that is normalised")
