"""What an edit in place means for the nodes that were made before it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from nnlite.core.tensor_base import TensorBase

if TYPE_CHECKING:
    from nnlite.core.apply import Node


def check(node: Node, saved: dict[Any, Any]) -> None:
    """Raise if a saved tensor has changed. If another operand has, drop the node's shortcut."""
    for x in saved.values():
        if isinstance(x, TensorBase):
            time, editor = max(x._memory.last_edit_of(x.array), x._last_swap)
            if time > node.born:
                raise RuntimeError(
                    f"backward: {node.op.name} needs a tensor of shape {x.array.shape} that was "
                    f"changed in place by {editor} after the forward pass. Call backward first, "
                    "or change a clone()"
                )
    if node.shortcut and any(memory.last_edit[0] > node.born for memory in node.watched):
        node.shortcut = None
