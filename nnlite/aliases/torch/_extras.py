"""Names that only programs written for PyTorch ask for."""

from collections.abc import Callable
from typing import Any

import nnlite
from nnlite import Tensor

#: PyTorch has these of `nn.functional` at its top level too, with the same arguments.
_FUNCTIONAL = """avg_pool1d celu cosine_similarity dropout group_norm layer_norm max_pool1d
max_pool2d pairwise_distance prelu selu threshold"""


def _range(start: float, end: float, step: float = 1, **options: Any) -> Tensor:
    """`arange`, in floats and with its end."""
    return nnlite.arange(float(start), float(end) + step / 2, step, **options)


def _typename(value: object) -> str:
    """Such as "torch.FloatTensor"."""
    return str(value.type()) if isinstance(value, Tensor) else type(value).__qualname__


def _assert(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _for_each(method: Callable[..., Any]) -> Callable[..., list[Any]]:
    """A method over a list of tensors. An argument that is a list has an item for each."""

    def call(tensors: Any, *args: Any, **kwargs: Any) -> list[Any]:
        columns = [x if isinstance(x, list | tuple) else [x] * len(tensors) for x in args]
        return [method(*row, **kwargs) for row in zip(tensors, *columns, strict=True)]

    return call


def names() -> dict[str, Any]:
    found = {name: getattr(nnlite.nn.functional, name) for name in _FUNCTIONAL.split()}
    for name in dir(Tensor):
        if (name[0] != "_" and callable(vars(nnlite).get(name.rstrip("_")))) or name == "zero_":
            found[f"_foreach_{name}"] = _for_each(getattr(Tensor, name))
            if name.endswith("_"):
                found[name] = getattr(Tensor, name)
    return found | {"range": _range, "typename": _typename, "_assert": _assert}
