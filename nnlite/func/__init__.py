"""Transforms of functions, as in `torch.func`. They nest in any order. See docs/transforms.md."""

from nnlite.func.forward import jvp
from nnlite.func.jacobians import hessian, jacfwd, jacrev
from nnlite.func.mapping import vmap
from nnlite.func.modules import functional_call, stack_module_state
from nnlite.func.reverse import grad, grad_and_value, vjp

__all__ = [
    "functional_call",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "stack_module_state",
    "vjp",
    "vmap",
]
