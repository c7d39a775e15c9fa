"""The classic reasons why a loss is stuck."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from nnlite.core.tensor import Tensor
from nnlite.explain.graph import Graph, Op
from nnlite.explain.names import parameter_names
from nnlite.explain.text import printable
from nnlite.nn.dropout import Dropout, Dropout2d
from nnlite.nn.module import Module
from nnlite.nn.parameter import Parameter
from nnlite.ops.joining import cat
from nnlite.ops.operands import read
from nnlite.optim.optimizer import Optimizer

#: A layer is dead from this share of its units, judged on at least this many values of each.
DEAD_SHARE, ENOUGH_VALUES = 0.75, 16
#: A gradient's norm, over the largest layer's, that has vanished; and over its weight's, exploded.
VANISHED, EXPLODED = 1e-5, 1e3

_REARRANGING = {"reshape", "permute", "slice", "contiguous", "clone", "cast", "take", "dropout"}
_TAKES_LOGITS = {
    "cross_entropy": "softmax",
    "log_softmax": "softmax",
    "binary_cross_entropy_with_logits": "sigmoid",
}
_LAYERS = {"linear", "conv2d", "batch_norm", "batch_norm_eval"}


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
    case = _Case(read("diagnose", loss), model, optimizer)
    findings = list(case.dropout_in_evaluation())
    if not case.graph.root.requires_grad:
        if optimizer is not None:
            advice = "Look for no_grad(), detach(), item(), NumPy or argmax on the way to it."
            findings.append(
                Finding(
                    "unreached-parameter",
                    "The loss is not on the tape, so it reaches no parameter.",
                    advice,
                )
            )
        return findings
    for check in (case.squashed_twice, case.never_zeroed, case.unreached, case.unheld):
        findings += check()
    # Dead units also starve the layers before them, which would be the same finding twice.
    return findings + (list(case.dead_relus()) or list(case.gradient_sizes()))


class _Case:
    def __init__(self, loss: Tensor, model: Module | None, optimizer: Optimizer | None) -> None:
        self.graph, self.model = Graph(loss), model
        self.held = None if optimizer is None else optimizer._all_params()
        self.names = parameter_names([*self.graph.leaves, *(self.held or ())], model)
        found = self.graph.gradients()
        grads = {x: x.grad if found is None else found.get((x, 0)) for x in self.graph.leaves}
        self.grads = {x: grad for x, grad in grads.items() if grad is not None}

    def listed(self, params: Iterable[Tensor]) -> str:
        names = [printable(self.names.get(x, f"a tensor of shape {x.shape}")) for x in params]
        return ", ".join(names[:4]) + f" and {len(names) - 4} more" * (len(names) > 4)

    def squashed_twice(self) -> Iterator[Finding]:
        for op in self.graph.ops:
            squash = _TAKES_LOGITS.get(op.name)
            if squash and (source := _maker(op)) is not None and source.name == squash:
                yield Finding(
                    f"{squash}-before-loss",
                    f"{op.name} is given the output of {squash}, and applies it again, "
                    "so the loss cannot get near 0.",
                    f"Remove the {squash}, and pass the raw scores.",
                )

    def never_zeroed(self) -> Iterator[Finding]:
        if stale := [
            x
            for x in self.graph.leaves
            if x.grad is not None and x.grad._summed[1:] == (x.grad._version[0], True)
        ]:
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
        if missed := [x for x in self.graph.leaves if isinstance(x, Parameter) and x not in held]:
            yield Finding(
                "parameter-not-in-optimizer",
                f"The optimizer does not hold {self.listed(missed)}, which will never change.",
                "Make the optimizer after the last layer, from model.parameters(), "
                "and keep layers in an nn.ModuleList rather than a list.",
            )

    def dropout_in_evaluation(self) -> Iterator[Finding]:
        if self.model is None:
            return
        active = [
            name
            for name, m in self.model.named_modules()
            if isinstance(m, Dropout | Dropout2d) and m.training and m.p
        ]
        if active and not (self.graph.root.requires_grad and self.model.training):
            yield Finding(
                "dropout-in-evaluation",
                f"Dropout ({printable(', '.join(active))}) is still on while the model is "
                "evaluated.",
                "Call model.eval() first.",
            )
        elif not self.model.training and any(op.name == "dropout" for op in self.graph.ops):
            yield Finding(
                "dropout-in-evaluation",
                "Dropout ran although the model is in evaluation mode.",
                "Pass training=self.training to F.dropout.",
            )

    def dead_relus(self) -> Iterator[Finding]:
        """A unit whose ReLU gave only zeros leaves its own weights and bias no gradient at all."""
        for op in reversed(self.graph.ops):
            layer = _maker(op) if op.name == "relu" else None
            if layer is None or layer.name not in _LAYERS:
                continue
            shape = next(iter(layer.shapes.values()))
            units = shape[-1 if layer.name == "linear" else min(1, len(shape) - 1)]
            params = [
                x
                for x in layer.leaves
                if x in self.grads and x.shape[:1] == (units,) and isinstance(x, Parameter)
            ]
            if not params or not units:
                continue
            sizes = cat([self.grads[x].reshape(units, -1).abs() for x in params], 1).sum(1)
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

    def gradient_sizes(self) -> Iterator[Finding]:
        norms = {
            x: _norm(grad)
            for x, grad in self.grads.items()
            if isinstance(x, Parameter) and x.ndim > 1
        }
        if exploded := [x for x, norm in norms.items() if not norm <= EXPLODED * max(_norm(x), 1)]:
            yield Finding(
                "exploding-gradient",
                f"The gradient explodes in {self.listed(exploded)}: its norm is "
                f"{norms[exploded[0]]:.2g}, for weights of norm {_norm(exploded[0]):.2g}.",
                "Standardise the inputs and targets, start from smaller weights, "
                "lower the learning rate, or clip with clip_grad_norm_.",
            )
            return
        largest = max(norms.values(), default=0)
        if vanished := [x for x, norm in norms.items() if 0 < norm < VANISHED * largest]:
            yield Finding(
                "vanishing-gradient",
                f"The gradient vanishes in {self.listed(vanished)}: "
                f"its norm is {norms[vanished[0]]:.2g}, against {largest:.2g} in another layer.",
                "Use ReLU with Kaiming initialisation in place of sigmoid or tanh, "
                "or add normalisation or residual connections.",
            )


def _norm(x: Tensor) -> float:
    return float(x.detach().double().norm())


def _maker(op: Op) -> Op | None:
    """The op that computed this one's first input, looking through mere rearrangements."""
    source = op.inputs[0]
    while isinstance(source, Op) and source.name in _REARRANGING:
        source = source.inputs[0]
    return source if isinstance(source, Op) else None
