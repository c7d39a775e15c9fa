"""Folding a large graph into its modules.

An op belongs to the module whose parameter it reads. An op with no parameters belongs to a module
if the ops with parameters on both sides of it do.
"""

import itertools
from typing import TypeAlias

from nnlite.core.tensor import Tensor
from nnlite.explain.graph import Graph, Op

#: Ops that ran in a row, and the title of their one box. An op that is not folded has no title.
Run: TypeAlias = tuple[str, list[Op]]


def fold(graph: Graph, names: dict[Tensor, str], max_boxes: int) -> list[Run]:
    """The finest runs that fit in `max_boxes`."""
    runs: list[Run] = [("", [op]) for op in graph.ops]
    if _boxes(runs) <= max_boxes:
        return runs
    paths = [
        next((names[x].split(".")[:-1] for x in op.leaves if x in names), []) for op in graph.ops
    ]
    for depth in range(max(map(len, paths)), 0, -1):
        runs = _by_module(graph.ops, [".".join(path[:depth]) for path in paths])
        if _boxes(runs) <= max_boxes:
            return runs
    # Still too many, as in a loop over time: keep both ends.
    keep = min(max_boxes, len(runs) - 1) // 2
    while True:
        head, tail = runs[:keep], runs[len(runs) - keep :]
        middle = [op for _, ops in runs[keep : len(runs) - keep] for op in ops]
        if _boxes(folded := [*head, ("…", middle), *tail]) <= max_boxes:
            return folded
        keep -= 1


def _by_module(ops: list[Op], owners: list[str]) -> list[Run]:
    owned = [i for i, owner in enumerate(owners) if owner]
    for before, after in itertools.pairwise(owned):
        if owners[before] == owners[after]:
            owners[before:after] = [owners[before]] * (after - before)
    runs: list[Run] = []
    for owner, op in zip(owners, ops, strict=True):
        if owner and runs and runs[-1][0] == owner:
            runs[-1][1].append(op)
        else:
            runs.append((owner, [op]))
    return runs


def _boxes(runs: list[Run]) -> int:
    return len(runs) + len({x for title, ops in runs if not title for x in ops[0].leaves})
