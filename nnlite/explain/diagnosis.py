"""The classic reasons why a loss is stuck."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from nnlite.core.tensor import Tensor
from nnlite.explain.graph import Graph, Op
from nnlite.explain.names import alive, parameter_names
from nnlite.explain.text import printable
from nnlite.nn.module import Module
from nnlite.nn.modules.attention import MultiheadAttention
from nnlite.nn.modules.dropout import _DropoutNd
from nnlite.nn.modules.rnn import GRU, LSTM, RNN
from nnlite.nn.parameter import Parameter
from nnlite.ops.joining import cat
from nnlite.ops.operands import read
from nnlite.optim.optimizer import Optimizer

#: A layer is dead from this share of its units, judged on at least this many values of each.
DEAD_SHARE, ENOUGH_VALUES = 0.75, 16
#: A gradient's norm, over the largest one's, that has vanished; and over its weight's, exploded.
VANISHED, EXPLODED = 1e-5, 1e3

_REARRANGING = {
    "reshape",
    "permute",
    "transpose",
    "slice",
    "contiguous",
    "clone",
    "cast",
    "take",
    "alias",
    "stack",
    "unbind",
    "dropout",
}
#: These, and adding a small constant, leave probabilities as they are.
_KEEP_PROBABILITIES = ("cat", "split", "where", "clamp", "clamp_min", "clamp_max")
_TAKE_RAW_SCORES = {"cross_entropy", "log_softmax", "binary_cross_entropy_with_logits"}
#: For each kind of layer, the axis of its units in its result and in its parameters.
_UNIT_AXES = {
    **dict.fromkeys(["conv2d", "batch_norm", "batch_norm_eval"], (1, 0)),
    **dict.fromkeys(["matmul", "add", "layer_norm"], (-1, -1)),
    "linear": (-1, 0),
    "conv_transpose2d": (1, 1),
}


@dataclass(frozen=True)
class Finding:
    """One mistake: its kind, what was seen, and what to change."""

    kind: str
    problem: str
    advice: str

    def __str__(self) -> str:
        return f"{self.problem} {self.advice}"


def diagnose(
    loss: Tensor, model: Module | None = None, optimizer: Optimizer | None = None
) -> list[Finding]:
    """The classic mistakes behind `loss`, or an empty list. Nothing is changed.

    Call it before or after `backward`, and before `zero_grad`. Given the model and the optimizer,
    it also checks that they and the loss agree on the parameters.
    """
    if not isinstance(model, Module | None) or not isinstance(optimizer, Optimizer | None):
        raise TypeError(
            f"diagnose: got {type(model).__name__} and {type(optimizer).__name__} after the loss, "
            "expected a Module and an Optimizer"
        )
    case = _Case(read("diagnose", loss), model, optimizer)
    findings = [*case.dropout_in_evaluation(), *case.off_the_tape()]
    if not case.graph.ops:
        return findings
    for check in (case.squashed_twice, case.never_zeroed, case.unreached, case.unheld):
        findings += check()
    # Each of these would also show as the next: dead units starve the layers before them.
    findings += list(case.not_finite()) or list(case.dead_relus()) or case.gradient_sizes()
    return list(dict.fromkeys(findings))


def _trained(leaves: list[Tensor], model: Module | None, held: list[Tensor] | None) -> list[Tensor]:
    """The leaves that this step is meant to train: no inputs, and none of another optimizer's."""
    modules = [] if model is None else list(model.modules())
    attributes = {x for module in modules for x in vars(module).values() if isinstance(x, Tensor)}
    own = attributes if held is None else set(held)
    made = [each for each in alive(Optimizer) if hasattr(each, "param_groups")] if own else []
    foreign = {x for each in made for x in each._all_params()} - own
    weights = [x for x in leaves if isinstance(x, Parameter) or x in own or x in attributes]
    return [x for x in weights or leaves if x not in foreign]


class _Case:
    def __init__(self, loss: Tensor, model: Module | None, optimizer: Optimizer | None) -> None:
        self.graph, self.model = Graph(loss), model
        self.held = None if optimizer is None else optimizer._all_params()
        self.trained = _trained(self.graph.leaves, model, self.held)
        self.names = parameter_names([*self.graph.leaves, *(self.held or ())], model)
        found = self.graph.gradients()
        grads = {x: _last_grad(x) if found is None else found.get((x, 0)) for x in self.trained}
        self.grads = {x: grad for x, grad in grads.items() if grad is not None}

    def listed(self, params: Iterable[Tensor]) -> str:
        names = [printable(self.names.get(x, f"a tensor of shape {x.shape}")) for x in params]
        return ", ".join(names[:4]) + f" and {len(names) - 4} more" * (len(names) > 4)

    def off_the_tape(self) -> Iterator[Finding]:
        evaluated = self.model is not None and (self.held is None or not self.model.training)
        if not self.graph.ops and not evaluated:
            yield Finding(
                "unreached-parameter",
                "The loss is not on the tape, so it reaches no parameter.",
                "Look for no_grad(), detach(), item(), NumPy or argmax on the way to it.",
            )

    def squashed_twice(self) -> Iterator[Finding]:
        for op in self.graph.ops:
            source = _maker(op, *_KEEP_PROBABILITIES) if op.name in _TAKE_RAW_SCORES else None
            if source is not None and source.name == "add" and len(source.inputs) == 1:
                source = _maker(source)
            if source is not None and source.name in ("softmax", "sigmoid"):
                yield Finding(
                    f"{source.name}-before-loss",
                    f"{op.name} takes raw scores, but is given the output of {source.name}, "
                    "so the loss cannot get near 0.",
                    f"Remove the {source.name}, and pass the raw scores.",
                )

    def never_zeroed(self) -> Iterator[Finding]:
        if stale := [x for x in self.trained if x.grad is not None and _spans_an_update(x, x.grad)]:
            yield Finding(
                "gradients-not-zeroed",
                f"The gradients of {self.listed(stale)} are never zeroed: "
                "they hold terms from before the last update.",
                "Call optimizer.zero_grad() before each backward().",
            )

    def unreached(self) -> Iterator[Finding]:
        params = dict.fromkeys(
            [*(self.model.parameters() if self.model is not None else ()), *(self.held or ())]
        )
        reached = set(self.graph.leaves)
        if missed := [x for x in params if x.requires_grad and x not in reached]:
            yield Finding(
                "unreached-parameter",
                f"The loss does not reach {self.listed(missed)}.",
                "Use the layer in forward, with no detach(), item() or NumPy after it, "
                "or freeze it with requires_grad_(False).",
            )

    def unheld(self) -> Iterator[Finding]:
        if self.held is None:
            return
        held = set(self.held)
        if missed := [x for x in self.trained if x not in held]:
            yield Finding(
                "parameter-not-in-optimizer",
                f"The optimizer does not hold {self.listed(missed)}, which will never change.",
                "Make the optimizer after the last layer, from model.parameters(), "
                "with weights as nn.Parameters, and layers in an nn.ModuleList rather than a list.",
            )

    def dropout_in_evaluation(self) -> Iterator[Finding]:
        if self.model is None:
            return
        active = [name or "the model" for name, m in self.model.named_modules() if _drops(m)]
        if active and not (self.graph.root.requires_grad and self.model.training):
            yield Finding(
                "dropout-in-evaluation",
                f"Dropout ({printable(', '.join(active))}) is still on while the model is "
                "evaluated.",
                "Call model.eval() first.",
            )
        elif (
            not self.model.training
            and any(op.name == "dropout" for op in self.graph.ops)
            # A loss that has been through backward is from before the model's eval().
            and all(node.saved is not None for node in self.graph.nodes)
        ):
            yield Finding(
                "dropout-in-evaluation",
                "Dropout ran although the model is in evaluation mode.",
                "Pass training=self.training to F.dropout.",
            )

    def not_finite(self) -> Iterator[Finding]:
        if self.graph.root.isnan().any() or any(g.isnan().any() for g in self.grads.values()):
            yield Finding(
                "nan",
                "The loss or its gradient is NaN.",
                "Run the step inside explain.trace_nan() to see where that starts.",
            )

    def dead_relus(self) -> Iterator[Finding]:
        """A unit whose ReLU gave only zeros leaves its own weights and bias no gradient at all."""
        for op in reversed(self.graph.ops if self.graph.root.any() else []):
            if self.starts_from_zero(op):
                return
            layer = _maker(op, "max_pool2d") if op.name == "relu" else None
            if layer is None or layer.name not in _UNIT_AXES:
                continue
            shape, axes = next(iter(layer.shapes.values())) or (1,), _UNIT_AXES[layer.name]
            units = shape[min(axes[0], len(shape) - 1)]
            params = [x for x in layer.leaves if x in self.grads and x.ndim]
            grads = [self.grads[x].movedim(min(axes[1], x.ndim - 1), 0) for x in params]
            if not units or not params or any(len(grad) != units for grad in grads):
                continue
            sizes = cat([grad.reshape(units, -1).abs() for grad in grads], 1).sum(1)
            dead = int((sizes == 0).sum())
            if dead == units or (
                dead >= DEAD_SHARE * units and math.prod(shape) >= ENOUGH_VALUES * units
            ):
                yield Finding(
                    "dead-relu",
                    f"{dead} of the {units} ReLU units after {self.listed(params[:1])} are dead: "
                    "they got no gradient from this batch.",
                    "Lower the learning rate, start the biases near 0, or use LeakyReLU.",
                )
            if dead == units:
                return

    def starts_from_zero(self, op: Op) -> bool:
        """A weight that is all zeros passes no gradient back yet, however alive its inputs are."""
        weights = [] if op.name == "add" else op.leaves[:1]
        return any(x in self.grads and not x.any() and self.grads[x].any() for x in weights)

    def gradient_sizes(self) -> Iterator[Finding]:
        norms = {x: _norm(grad) for x, grad in self.grads.items() if x.ndim > 1}
        if exploded := [x for x, norm in norms.items() if not norm <= EXPLODED * max(_norm(x), 1)]:
            yield Finding(
                "exploding-gradient",
                f"The gradient explodes in {self.listed(exploded)}: its norm is "
                f"{norms[exploded[0]]:.2g}, for weights of norm {_norm(exploded[0]):.2g}.",
                "Standardise the inputs and targets, start from smaller weights, "
                "lower the learning rate, or clip with clip_grad_norm_.",
            )
            return
        # Biases count here: where the activations fade, only the last one keeps its gradient.
        largest = max(map(_norm, self.grads.values()), default=0)
        if vanished := [x for x, norm in norms.items() if 0 < norm < VANISHED * largest]:
            yield Finding(
                "vanishing-gradient",
                f"The gradient vanishes in {self.listed(vanished)}: "
                f"its norm is {norms[vanished[0]]:.2g}, against {largest:.2g} elsewhere.",
                "Use ReLU with Kaiming initialisation in place of sigmoid or tanh, "
                "or add normalisation or residual connections.",
            )


def _norm(x: Tensor) -> float:
    return float(x.detach().double().norm())


def _spans_an_update(x: Tensor, grad: Tensor) -> bool:
    """Whether x was edited between two terms of the sum that its gradient holds."""
    terms = []
    for time, op in reversed(grad._memory.edits):
        if op == "backward":
            terms.append(time)
        elif not op.startswith("clip_"):  # Any other edit, such as zero_, begins a new sum.
            break
    times = [time for time, _ in (*x._memory.edits, x._last_swap)]
    return bool(terms) and any(terms[-1] < time < terms[0] for time in times)


def _last_grad(x: Tensor) -> Tensor | None:
    """What the last backward pass left in `.grad`, unless that has been zeroed since."""
    grad = x.grad
    zeroed = grad is not None and grad._memory.last_edit[1] != "backward" and not grad.any()
    return None if zeroed else grad


def _drops(module: Module) -> bool:
    if isinstance(module, _DropoutNd):
        return module.training and module.p > 0
    built_in = isinstance(module, MultiheadAttention) or (
        isinstance(module, RNN | GRU | LSTM) and module.num_layers > 1
    )
    return built_in and module.training and module.dropout > 0


def _maker(op: Op, *also_through: str) -> Op | None:
    """The op that computed this one's first input, looking through mere rearrangements."""
    source = op.inputs[0]
    while isinstance(source, Op) and (source.name in _REARRANGING or source.name in also_through):
        source = source.inputs[0]
    return source if isinstance(source, Op) else None
