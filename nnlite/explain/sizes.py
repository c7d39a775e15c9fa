"""A model's shapes, parameters and multiply-adds, layer by layer."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from nnlite.core.grad_mode import no_grad
from nnlite.core.interception import Interceptor
from nnlite.core.nested import leaves
from nnlite.core.op import Op, Options
from nnlite.core.tensor import Tensor
from nnlite.explain.text import Report, printable, table
from nnlite.nn.module import Module
from nnlite.train.random_state import draws_undone


@dataclass
class Layer:
    """One call of a module. Its figures leave out those of the modules inside it."""

    name: str
    kind: str
    parameters: int
    output_shapes: list[tuple[int, ...]] = field(default_factory=list)
    multiply_adds: int = 0


@dataclass(repr=False)
class Summary(Report):
    """The result of `summary`. Print it, or read its fields."""

    layers: list[Layer]
    parameters: int
    trainable: int

    @property
    def multiply_adds(self) -> int:
        """In the matrix products and convolutions of one forward pass, for the whole batch."""
        return sum(layer.multiply_adds for layer in self.layers)

    def __str__(self) -> str:
        rows = [["layer", "kind", "output", "parameters", "multiply-adds"]]
        for layer in self.layers:
            rows.append(
                [
                    printable(layer.name),
                    layer.kind,
                    _shapes(layer),
                    f"{layer.parameters:,}",
                    f"{layer.multiply_adds:,}",
                ]
            )
        frozen = self.parameters - self.trainable
        rows.append(
            [
                "total",
                "",
                f"{frozen:,} frozen" * bool(frozen),
                f"{self.parameters:,}",
                f"{self.multiply_adds:,}",
            ]
        )
        return table(rows, text_columns=3)


def _shapes(layer: Layer) -> str:
    return " ".join(map(str, layer.output_shapes))


def _recurrent(inputs: Any, y: Tensor) -> int:
    w_ih, w_hh = inputs[-5:-3]
    return int(y.shape[0] * y.shape[1] * (w_ih.numel() + w_hh.numel()))


#: For each op with products in it: their count, from its inputs and its first result.
_MULTIPLY_ADDS: dict[str, Callable[[Any, Tensor], int]] = {
    "matmul": lambda x, y: y.numel() * x[0].shape[-1],
    "linear": lambda x, y: y.numel() * x[0].shape[-1],
    "conv2d": lambda x, y: y.numel() * x[1].numel() // len(x[1]),
    "conv_transpose2d": lambda x, y: x[0].numel() * x[1].numel() // len(x[1]),
    "attention": lambda x, y: (
        y.numel() // max(y.shape[-1], 1) * x[1].shape[-2] * (x[1].shape[-1] + y.shape[-1])
    ),
    **dict.fromkeys(["rnn", "gru", "lstm"], _recurrent),
}


class _Counter(Interceptor):
    def __init__(self, model: Module) -> None:
        self.names = {module: name for name, module in model.named_modules()}
        self.seen: set[Tensor] = set()
        self.running: list[Layer] = []
        self.layers: list[Layer] = []

    def layer(self, module: Module) -> Layer:
        """A row for the module, with those of its parameters that are in no row yet."""
        new = [param for param in module.parameters(recurse=False) if param not in self.seen]
        self.seen.update(new)
        name = self.names[module] or "(model)"
        return Layer(name, type(module).__name__, sum(map(Tensor.numel, new)))

    def enter(self, module: Module, inputs: Any) -> None:
        self.running.append(self.layer(module))

    def leave(self, module: Module, inputs: Any, output: Any) -> None:
        layer = self.running.pop()
        layer.output_shapes = [x.array.shape for x in leaves(output, Tensor)]
        if layer.parameters or layer.multiply_adds or not module._modules:
            self.layers.append(layer)

    def intercept(self, op: Op, inputs: Sequence[Any], options: Options) -> Any:
        count = _MULTIPLY_ADDS.get(op.name)
        if count is None and op.kind in ("fused", "effect"):
            return self.look_inside(op, inputs, options)
        result = op(*inputs, **options)
        if count is not None and self.running:
            self.running[-1].multiply_adds += count(inputs, leaves(result)[0])
        return result


def summary(model: Module, *inputs: Any, **options: Any) -> Summary:
    """Run `model(*inputs, **options)` once, in evaluation mode, and list its layers as they ran.

    The model and the random state are left as they were.
    """
    if not isinstance(model, Module):
        raise TypeError(f"summary: got {type(model).__name__}, expected a Module")
    counter = _Counter(model)
    with contextlib.ExitStack() as undo, no_grad(), draws_undone():
        for module in model.modules():
            undo.callback(setattr, module, "training", module.training)
            undo.enter_context(module.register_forward_pre_hook(counter.enter))
            undo.enter_context(module.register_forward_hook(counter.leave))
        model.eval()
        try:
            with counter:
                model(*inputs, **options)
        except Exception as error:
            error.add_note(_how_far(counter))
            raise
    # Parameters can be read without calling their module, as those of a ParameterList are.
    uncalled = [layer for layer in map(counter.layer, model.modules()) if layer.parameters]
    params = list(model.parameters())
    return Summary(
        counter.layers + uncalled,
        sum(map(Tensor.numel, params)),
        sum(p.numel() for p in params if p.requires_grad),
    )


def _how_far(counter: _Counter) -> str:
    """What a reader needs in order to mend a model whose shapes do not fit."""
    if not counter.layers:
        return (
            "summary runs the model, so it takes real inputs, such as nnlite.zeros(1, 1, 28, 28)."
        )
    rows = [[printable(x.name), x.kind, _shapes(x)] for x in counter.layers]
    return f"summary got this far:\n{table(rows, text_columns=3)}"
