"""Walking nested tuples, lists and dicts."""

import copy
from collections import UserDict
from collections.abc import Callable, Mapping
from typing import Any


def map_nested(change: Callable[..., Any], value: Any, *others: Any) -> Any:
    """The same containers, with `change(item)` in place of each item.

    With `others`, which must be nested alike, `change` gets the matching item of each as well.
    """
    return map_named(lambda *items: change(*items[:-1]), value, *others)


def map_named(change: Callable[..., Any], value: Any, *others: Any, name: str = "") -> Any:
    """`map_nested`, where `change` also gets, last, each item's place, such as "[0]['mask']"."""
    if isinstance(value, Mapping):
        keys: Any = value.keys()
    elif isinstance(value, tuple | list):
        keys = range(len(value))
    else:
        return change(value, *others, name)
    if any(len(other) != len(value) for other in others):
        raise ValueError(f"got {name or 'containers'} of different lengths, expected them alike")
    items = [
        map_named(change, value[key], *[x[key] for x in others], name=f"{name}[{key!r}]")
        for key in keys
    ]
    return rebuilt(value, items)


def rebuilt(container: Any, items: list[Any]) -> Any:
    """A container of the same class, and with the same keys, that holds these items."""
    if not isinstance(container, Mapping):
        return getattr(container, "_make", type(container))(items)
    result = copy.copy(container) if isinstance(container, dict | UserDict) else {}
    for key, item in zip(container, items, strict=True):
        result[key] = item
    return result


def leaves(value: Any, kind: Any = object) -> list[Any]:
    """The items of that class, in order."""
    items: list[Any] = []
    map_named(lambda item, _: items.append(item), value)
    return [item for item in items if isinstance(item, kind)]
