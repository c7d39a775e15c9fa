"""Running a model without training it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from nnlite.core.device import is_array
from nnlite.core.grad_mode import no_grad
from nnlite.core.tensor import Tensor
from nnlite.data import DataLoader
from nnlite.data.collate import map_tensors
from nnlite.nn.module import Module
from nnlite.train.batches import beside, joined
from nnlite.train.feed import check_batches, indexed
from nnlite.train.tally import Tally

if TYPE_CHECKING:
    from nnlite.train.trainer import Trainer


def switches(model: Module) -> list[tuple[Module, bool]]:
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
    for module, mode in switches(model) if model.training else [(model, True)]:
        module.train(mode)


@contextlib.contextmanager
def evaluating(model: Module) -> Iterator[None]:
    """Each module returns to its own mode afterwards, so a frozen part stays frozen."""
    back = switches(model)
    try:
        model.eval()
        with no_grad():
            yield
    finally:
        for module, mode in back:
            module.train(mode)


def evaluate(trainer: Trainer, data: Iterable[Any]) -> dict[str, float]:
    check_batches("evaluate", data)
    tally = Tally(trainer.metrics)
    with evaluating(trainer.model):
        for _, batch in trainer._team._evaluated(data, tally):
            tally.add(
                trainer._objective(trainer.model, beside(trainer._a_weight, batch)),
                trainer._objective,
            )
    if not tally:
        raise ValueError("evaluate: got no batches. A generator is used up after one pass")
    return dict(tally)


def predict(trainer: Trainer, data: Any, targets: bool, join: bool) -> Any:
    data = [data] if isinstance(data, Tensor) or is_array(data) else data
    check_batches("predict", data)
    places, outputs = [], []
    epoch = 0
    if isinstance(data, DataLoader):  # Each call augments afresh, so that calls can be averaged.
        epoch, data.epoch = data.epoch, data.epoch + 1
    with evaluating(trainer.model):
        for indices, batch in indexed(data, epoch):
            places.append(indices)
            output = _output(trainer, beside(trainer._a_weight, batch), targets)
            outputs.append(map_tensors(Tensor.cpu, output))
    if not join:
        return outputs
    if not outputs:
        raise ValueError("predict: got no batches. A generator is used up after one pass")
    if places[0] is None or (indices := np.concatenate(places)).dtype.kind != "i":
        return joined(outputs)
    order = np.argsort(indices, kind="stable")
    if (order == np.arange(len(order))).all():
        return joined(outputs)
    return map_tensors(lambda x: _in_order(x, order), joined(outputs))


def _in_order(output: Tensor, order: Any) -> Tensor:
    if len(output) != len(order):
        raise ValueError(
            f"predict: got {len(output)} rows of output for {len(order)} shuffled samples, "
            "expected one each. Do not shuffle, or pass join=False"
        )
    return output[order]


def _output(trainer: Trainer, batch: Any, targets: bool) -> Any:
    model = trainer.model
    if targets and trainer._objective.is_custom:
        output = trainer._objective(model, batch).output
        if output is None:
            raise TypeError("predict: got only a loss from forward, expected Result(loss, output)")
        return output
    if not isinstance(batch, list | tuple):
        return model(batch)
    return model(*(batch[:-1] if targets and len(batch) > 1 else batch))
