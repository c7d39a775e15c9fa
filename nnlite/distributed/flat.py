"""A model as a parameter server sees it: one vector of weights, and vectors of gradients.

A vector holds the parameters in the order of `model.parameters()`. None of this needs MPI.
"""

from collections.abc import Sequence

from nnlite import autograd
from nnlite.core.grad_mode import no_grad
from nnlite.core.tensor import Tensor
from nnlite.nn.module import Module
from nnlite.ops.creation import zeros_like
from nnlite.ops.joining import cat
from nnlite.ops.operands import TensorLike, read
from nnlite.optim.optimizer import Optimizer


@no_grad()
def get_parameters(model: Module) -> Tensor:
    """A flat copy of all the parameters."""
    return cat([param.flatten() for param in _parameters("get_parameters", model)])


@no_grad()
def set_parameters(model: Module, vector: TensorLike) -> None:
    """Copy a vector from `get_parameters` into the model."""
    params = _parameters("set_parameters", model)
    for param, values in zip(params, _cut("set_parameters", vector, params), strict=True):
        param.copy_(values)


def compute_gradients(model: Module, loss: Tensor) -> Tensor:
    """The loss's gradient as a vector, with zeros where it has none. No `.grad` changes."""
    params = _parameters("compute_gradients", model)
    trained = [param for param in params if param.requires_grad]
    found = dict(zip(trained, autograd.grad(loss, trained, materialize_grads=True), strict=True))
    return cat([(found[p] if p in found else zeros_like(p)).flatten() for p in params])


def apply_gradients(model: Module, optimizer: Optimizer, gradients: TensorLike) -> None:
    """One step of the optimizer on a vector of gradients. Frozen parameters stay as they are."""
    params = _parameters("apply_gradients", model)
    for param, grad in zip(params, _cut("apply_gradients", gradients, params), strict=True):
        param.grad = grad.to(param, copy=True) if param.requires_grad else None
    optimizer.step()
    model.zero_grad()


class GradientAverage:
    """The weighted mean of several vectors of gradients."""

    def __init__(self) -> None:
        self._total: Tensor | None = None
        self._weight = 0.0

    def add(self, gradients: TensorLike, weight: float = 1) -> None:
        """Count one vector. Its weight is usually the size of its batch."""
        term = read("GradientAverage", gradients).detach() * weight
        if not weight >= 0:
            raise ValueError(f"GradientAverage: got weight={weight}, expected at least 0")
        if self._total is not None and term.shape != self._total.shape:
            raise ValueError(
                f"GradientAverage: got shape {term.shape}, expected {self._total.shape}"
            )
        self._total = term if self._total is None else self._total + term
        self._weight += weight

    def mean(self) -> Tensor:
        """The mean of all that was added."""
        if self._total is None or not self._weight:
            raise ValueError("GradientAverage: got nothing with any weight, expected add() first")
        return self._total / self._weight


def _parameters(op: str, model: Module) -> list[Tensor]:
    if not (params := list[Tensor](model.parameters())):
        raise ValueError(f"{op}: got a model with no parameters")
    return params


def _cut(op: str, vector: TensorLike, params: Sequence[Tensor]) -> list[Tensor]:
    values, sizes = read(op, vector).detach(), [param.numel() for param in params]
    if values.shape != (sum(sizes),):
        raise ValueError(f"{op}: got shape {values.shape}, expected {(sum(sizes),)} for this model")
    return [part.reshape(p.shape) for part, p in zip(values.split(sizes), params, strict=True)]
