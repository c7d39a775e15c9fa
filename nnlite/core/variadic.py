"""Primitives with any number of inputs or results, such as `cat` and `split`."""

from collections.abc import Callable, Sequence
from typing import Any

from nnlite.core.op import Formula, Kind, Op


class Variadic(Op):
    """One function gives the gradients of all the inputs.

    It is `derivative(grads, saved, **options)`, and `input_shape` is among the options. `saves`
    picks what is saved from the inputs followed by, with `saves_result`, the results.
    """

    def __init__(
        self,
        name: str,
        value: Formula,
        derivative: Callable[..., Sequence[Any]],
        *,
        kind: Kind,
        saves: slice = slice(0),
        saves_result: bool = False,
    ) -> None:
        super().__init__(name, value, kind=kind)
        self.derivative, self.kept, self.saves_result = derivative, saves, saves_result
        self.is_differentiable = True

    def save(self, needs: Sequence[Any], operands: Sequence[Any]) -> dict[Any, Any]:
        chosen = operands if self.saves_result else operands[: len(needs)]
        return dict(enumerate(chosen[self.kept]))

    def backward(self, needs: Sequence[bool], grads: Sequence[Any], known: dict[Any, Any]) -> Any:
        saved = [known.pop(i) for i in range(len(known)) if i in known]
        return self.derivative(grads, saved, **known)
