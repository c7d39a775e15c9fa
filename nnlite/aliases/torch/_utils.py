"""Two of PyTorch's inner helpers, which programs import to treat many tensors as one."""

from collections.abc import Sequence

from nnlite import Tensor, cat


def _flatten_dense_tensors(tensors: Sequence[Tensor]) -> Tensor:
    return cat([x.reshape(-1) for x in tensors])


def _unflatten_dense_tensors(flat: Tensor, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    parts = flat.split([x.numel() for x in tensors])
    return tuple(part.view_as(x) for part, x in zip(parts, tensors, strict=True))
