"""An op is data: a name, a value, and a derivative for each input.

    MUL = Op("mul", lambda a, b: a * b, lambda g, b: g * b, lambda g, a: g * a)

The value computes on arrays: inputs go by position, and options by keyword. A derivative turns g,
the gradient of the result, into the gradient of one input. Its other parameters say, by name, what
it needs from the forward pass: inputs, options, the `result`, or the `input_shape`. Nothing else
is saved.

Derivatives are written with operators and other ops. So they compute when given arrays, and are
recorded when given tensors, which is all that a second derivative takes.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from nnlite.core.numerics import without_warnings

Formula: TypeAlias = Callable[..., Any]
Options: TypeAlias = dict[str, Any]
#: What ops have in common, so that a tool can treat all those of one kind by one rule.
Kind: TypeAlias = Literal[
    "elementwise", "reduction", "along_dim", "product", "view", "copy", "random", "fused", "effect"
]


class Op:
    def __init__(
        self, name: str, value: Formula, *derivatives: Formula | None, kind: Kind = "elementwise"
    ) -> None:
        self.name, self.value, self.derivatives, self.kind = name, value, derivatives, kind
        self.is_differentiable = bool(derivatives)
        #: For each input, what its derivative asks for after g. For `MUL`: [("b",), ("a",)].
        self.reads = [_parameters(d)[1:] if d else () for d in derivatives]
        #: Of those, the inputs and the result, with their places: [[("b", 1)], [("a", 0)]].
        operands = list(enumerate([*_parameters(value), "result"]))
        self.saves = [[(name, i) for i, name in operands if name in names] for names in self.reads]
        self.saves_result = any("result" in names for names in self.reads)

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        """The value, of arrays. With a tensor among the inputs, this is `apply(op, ...)`."""
        for x in inputs:
            if hasattr(x, "__apply__"):
                return x.__apply__(self, *inputs, **options)
        return self.value(*inputs, **options)

    def forward(self, arrays: Sequence[Any], needs: Sequence[Any], options: Options) -> Any:
        """The value, and a shortcut or None. `needs` is true for inputs that need a gradient.

        A shortcut is a function from the result's gradient to the inputs', to be used in place of
        the derivatives. Kernels and fused ops leave one. A primitive has no need to.
        """
        return without_warnings().run(self.value, *arrays, **options), None

    def save(self, needs: Sequence[Any], operands: Sequence[Any]) -> dict[Any, Any]:
        """The operands that the needed derivatives will read."""
        saved = {}
        for i, need in enumerate(needs):
            if need:
                for name, place in self.saves[i]:
                    saved[name] = operands[place]
        return saved

    def backward(self, needs: Sequence[bool], grads: Sequence[Any], known: dict[Any, Any]) -> Any:
        """The gradient of each input that needs one. `known` has the saves and the options."""
        found = [None] * len(needs)
        for i, derivative in enumerate(self.derivatives):
            if needs[i] and derivative:
                found[i] = derivative(grads[0], *[known[name] for name in self.reads[i]])
        return found

    def __repr__(self) -> str:
        return f"Op({self.name!r})"


def _parameters(formula: Formula) -> tuple[str, ...]:
    code = formula.__code__
    return code.co_varnames[: code.co_argcount]
