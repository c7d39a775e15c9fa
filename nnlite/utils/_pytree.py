"""Nested tuples, lists and dicts, under the names that programs import from PyTorch."""

from collections.abc import Iterable
from typing import Any

from nnlite.core.nested import leaves as tree_leaves, map_nested as tree_map

__all__ = ["tree_flatten", "tree_leaves", "tree_map", "tree_unflatten"]


def tree_flatten(tree: Any) -> tuple[list[Any], Any]:
    """The items, and the containers without them."""
    return tree_leaves(tree), tree_map(lambda _: None, tree)


def tree_unflatten(leaves: Iterable[Any], treespec: Any) -> Any:
    """The inverse of `tree_flatten`."""
    items = list(leaves)[::-1]
    if len(items) != (count := len(tree_leaves(treespec))):
        raise ValueError(f"tree_unflatten: got {len(items)} items, expected {count}")
    return tree_map(lambda _: items.pop(), treespec)
