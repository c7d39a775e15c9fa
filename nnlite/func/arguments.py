"""What the transforms share: picking arguments, and taking nested containers apart."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from nnlite.core.nested import leaves, map_nested
from nnlite.core.tensor import Tensor

Func: TypeAlias = Callable[..., Any]
Argnums: TypeAlias = int | tuple[int, ...]


def tensors_in(op: str, what: str, nest: Any, floats: bool = False) -> list[Tensor]:
    """The items of nested containers, which must all be tensors."""
    found = leaves(nest)
    if not found:
        raise ValueError(f"{op}: got no tensor in {what}, expected at least one")
    for x in found:
        if not isinstance(x, Tensor):
            raise TypeError(f"{op}: got {type(x).__name__} in {what}, expected tensors")
        if floats and not x.is_floating_point():
            raise TypeError(f"{op}: got dtype {x.dtype} in {what}, expected a float dtype")
    return found


def nested_like(nest: Any, items: Iterable[Any]) -> Any:
    """The same containers, with these items in them."""
    given = iter(items)
    return map_nested(lambda _: next(given), nest)


def map_tensors(change: Func, nest: Any) -> Any:
    return map_nested(lambda x: change(x) if isinstance(x, Tensor) else x, nest)


def matching(op: str, what: str, nest: Any, given: Any, one_for_all: bool = False) -> list[Any]:
    """The item of `given` for each of `nest`. With `one_for_all`, one may serve a container."""
    containers = (Mapping, tuple, list)
    if not isinstance(given, containers) and (one_for_all or not isinstance(nest, containers)):
        return [given] * len(leaves(nest))
    if (keys := _keys(nest)) is None or _keys(given) != keys:
        got, expected = (
            type(x).__name__ + ("" if _keys(x) is None else f" of {len(x)}") for x in (given, nest)
        )
        raise ValueError(f"{op}: got {got} in {what}, expected the same nesting as a {expected}")
    order = nest if isinstance(nest, Mapping) else range(len(nest))
    return [x for key in order for x in matching(op, what, nest[key], given[key], one_for_all)]


def _keys(container: Any) -> Any:
    if isinstance(container, Mapping):
        return set(container)
    return len(container) if isinstance(container, tuple | list) else None


def vectors_for(op: str, what: str, nest: Any, given: Any) -> list[Tensor]:
    """A tensor for each of `nest`, of its shape."""
    vectors = tensors_in(op, what, matching(op, what, nest, given))
    for x, v in zip(leaves(nest), vectors, strict=True):
        if v.shape != x.shape:
            raise ValueError(f"{op}: got shape {v.shape} in {what}, expected {x.shape}")
    return vectors


def of_chosen(
    op: str, func: Func, argnums: Argnums, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Func, Any]:
    """`func` as a function of one argument, and that: what `argnums` picks from `args`."""
    listed = argnums if isinstance(argnums, tuple) else (argnums,)
    if not listed or not all(type(i) is int and -len(args) <= i < len(args) for i in listed):
        raise ValueError(f"{op}: got argnums={argnums}, expected positions below {len(args)}")
    places = [i % len(args) for i in listed]
    if len(set(places)) < len(places):
        raise ValueError(f"{op}: got argnums={argnums}, expected each position at most once")

    def partial(chosen: Any) -> Any:
        new = dict(zip(places, chosen if listed is argnums else [chosen], strict=True))
        return func(*[new.get(i, x) for i, x in enumerate(args)], **kwargs)

    return partial, tuple([args[i] for i in places]) if listed is argnums else args[places[0]]


def split_aux(op: str, returned: Any, has_aux: bool) -> tuple[Any, Any]:
    """A function's output, and what it returns on the side."""
    if not has_aux:
        return returned, None
    if not (isinstance(returned, tuple) and len(returned) == 2):
        raise TypeError(
            f"{op}: got {type(returned).__name__} from the function, "
            "expected a tuple (output, aux) with has_aux=True"
        )
    return returned[0], returned[1]
