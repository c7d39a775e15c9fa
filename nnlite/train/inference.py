"""A model's two modes, and running it without training it."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nnlite.core.device import is_array
from nnlite.core.grad_mode import no_grad
from nnlite.core.nested import map_nested
from nnlite.core.tensor import Tensor
from nnlite.data import DataLoader
from nnlite.data.collate import map_tensors
from nnlite.nn.module import Module
from nnlite.ops.joining import cat
from nnlite.train.batches import check_batches, indexed


def _switches(model: Module) -> list[tuple[Module, bool]]:
    """The calls of `train(mode)`, from the top down, that give each part the mode it has now."""
    below = [
        (child, child.training)
        for parent in model.modules()
        for child in parent.children()
        if child.training != parent.training
    ]
    return [(model, model.training), *below]


def start_training(model: Module) -> None:
    """Call `train()`, which a layer may override. A part frozen by its `eval()` stays so."""
    for module, mode in _switches(model) if model.training else [(model, True)]:
        module.train(mode)


@contextlib.contextmanager
def evaluating(model: Module) -> Iterator[None]:
    """Each module returns to its own mode afterwards, so a frozen part stays frozen."""
    back = _switches(model)
    try:
        model.eval()
        with no_grad():
            yield
    finally:
        for module, mode in back:
            module.train(mode)


def predict(output_of: Callable[[Any], Any], data: Any, join: bool) -> Any:
    data = [data] if isinstance(data, Tensor) or is_array(data) else data
    check_batches("predict", data)
    places, outputs, epoch = [], [], 0
    if isinstance(data, DataLoader):  # Each call augments afresh, so that calls can be averaged.
        epoch, data.epoch = data.epoch, data.epoch + 1
    for indices, batch in indexed(data, epoch):
        places.append(indices)
        outputs.append(map_tensors(Tensor.cpu, output_of(batch)))
    if not join:
        return outputs
    if not outputs:
        raise ValueError("predict: got no batches. A generator is used up after one pass")
    joined = map_nested(_joined, *outputs)
    if places[0] is None or (indices := np.concatenate(places)).dtype.kind != "i":
        return joined
    if (np.diff(indices) >= 0).all():
        return joined
    return map_tensors(lambda x: _in_order(x, np.argsort(indices, kind="stable")), joined)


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


def _in_order(output: Tensor, order: Any) -> Tensor:
    if len(output) != len(order):
        raise ValueError(
            f"predict: got {len(output)} rows of output for {len(order)} shuffled samples, "
            "expected one each. Do not shuffle, or pass join=False"
        )
    return output[order]
