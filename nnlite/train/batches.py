"""Batches of any nesting: their size, their move to the model's device, and joining them."""

from collections.abc import Sequence
from typing import Any

from nnlite.core.device import is_array
from nnlite.core.nested import leaves, map_nested
from nnlite.core.tensor import Tensor
from nnlite.data.collate import map_tensors
from nnlite.ops.creation import as_tensor
from nnlite.ops.joining import cat
from nnlite.ops.operands import TensorLike


def batch_size(batch: Any) -> int:
    """The length of the batch's first tensor."""
    first = batch[0] if isinstance(batch, (list, tuple)) and batch else None
    if isinstance(first, Tensor) and first.array.ndim:  # The usual batch needs no search.
        return len(first.array)
    for part in leaves(batch):
        if (isinstance(part, Tensor) or is_array(part)) and part.ndim:
            return len(part)
    raise TypeError(
        f"Trainer: got a batch of type {type(batch).__name__} with no tensor that has an axis. "
        "Pass count_samples to say how many samples it holds"
    )


def beside(weight: Tensor | None, batch: Any) -> Any:
    """The batch as tensors on a weight's device. A float array also takes the weight's dtype."""

    if weight is None:
        return map_tensors(as_tensor, batch)
    kind = type(weight.array)
    if isinstance(batch, (list, tuple)):
        for x in batch:
            if not (isinstance(x, Tensor) and type(x.array) is kind):
                break
        else:  # The usual batch is in place already.
            return batch

    def place(x: TensorLike) -> Tensor:
        if isinstance(x, Tensor):
            return x if type(x.array) is kind else x.to(weight.device)
        dtype = weight.dtype if x.dtype.kind in "fV" else None
        return as_tensor(x, dtype=dtype, device=weight.device)

    return map_tensors(place, batch)


def joined(outputs: Sequence[Any]) -> Any:
    """Outputs of one nesting as a single one, with each tensor joined along its first axis."""
    return map_nested(_joined, *outputs)


def _joined(*outputs: Any) -> Any:
    first = outputs[0]
    if first is None:
        return None
    for output in outputs:
        if not isinstance(output, Tensor) or not output.ndim or output.shape[1:] != first.shape[1:]:
            got = " and ".join(str(getattr(x, "shape", type(x).__name__)) for x in (first, output))
            raise ValueError(
                f"predict: got outputs of {got}, expected tensors that differ in their first axis "
                "alone. Pass join=False for a list with each batch's output"
            )
    return cat(outputs)
