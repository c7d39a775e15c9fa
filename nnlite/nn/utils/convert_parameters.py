"""All of a model's parameters as one vector."""

from collections.abc import Iterable

from nnlite.core.tensor import Tensor
from nnlite.ops.joining import cat


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The parameters, flattened and joined."""
    return cat([param.flatten() for param in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Give the parameters the values of such a vector. They share its memory from then on."""
    params = list(parameters)
    counts = [param.numel() for param in params]
    if vec.ndim != 1 or len(vec) < sum(counts):
        raise ValueError(f"vector_to_parameters: got shape {vec.shape}, expected ({sum(counts)},)")
    for param, values in zip(params, vec.detach()[: sum(counts)].split(counts), strict=True):
        param.data = values.reshape(param.shape)
