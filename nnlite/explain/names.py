"""Names and values for what is on the tape.

The tape records neither, which keeps steps quick. They are found afterwards, among the objects that
are still alive.
"""

import gc
from collections.abc import Iterable
from typing import TypeVar

from nnlite.core.tensor import Tensor
from nnlite.nn.module import Module

Kind = TypeVar("Kind")


def alive(kind: type[Kind]) -> list[Kind]:
    return [each for each in gc.get_objects() if issubclass(type(each), kind)]


def parameter_names(leaves: Iterable[Tensor], model: Module | None) -> dict[Tensor, str]:
    """Each leaf's name in `model`, or else in the outermost module that holds it."""
    if model is not None:
        return {param: name for name, param in model.named_parameters()}
    modules = [module for module in alive(Module) if "_forward_hooks" in vars(module)]
    inner = {id(child) for module in modules for child in module.children()}
    wanted = set(leaves)
    owners = [
        (m, [(n, p) for n, p in m.named_parameters() if p in wanted])
        for m in modules
        if id(m) not in inner
    ]
    owners = sorted((owner for owner in owners if owner[1]), key=lambda owner: -len(owner[1]))
    names: dict[Tensor, str] = {}
    for module, named in owners:
        prefix = f"{type(module).__name__}." if names else ""
        names = {param: prefix + name for name, param in named} | names
    return names
