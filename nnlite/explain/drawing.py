"""A picture of the tape."""

from __future__ import annotations

import itertools
import math
import sys
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from nnlite.core.tensor import Tensor
from nnlite.explain.folding import fold
from nnlite.explain.graph import Graph, Op, Place
from nnlite.explain.names import alive, parameter_names
from nnlite.explain.text import SMALL, Report, printable, values
from nnlite.nn.module import Module
from nnlite.ops.operands import read

_STYLES = {
    "leaf": 'fillcolor="#dbeafe"',
    "op": 'fillcolor="#f3f4f6"',
    "folded": 'fillcolor="#fef3c7"',
}


class NoGraphviz(RuntimeError):
    """The dot program is not installed."""


@dataclass(eq=False)
class Box:
    kind: str
    #: The user's name for its result, if any.
    name: str
    op: str
    facts: list[str]
    inputs: list[Box] = field(default_factory=list)


class Drawing(Report):
    """Print it for text. In a notebook it shows as a picture."""

    def __init__(self, boxes: list[Box], note: str = "") -> None:
        self._boxes, self._note = boxes, note

    def __str__(self) -> str:
        numbers = itertools.count(1)
        names = {box: box.name or f"%{next(numbers)}" for box in self._boxes}
        heads = [
            names[box]
            + (f" = {box.op}({', '.join(map(names.__getitem__, box.inputs))})" if box.op else "")
            for box in self._boxes
        ]
        width = min(max(map(len, heads)), 60)
        lines = [
            f"{head:{width}}  {'  '.join(box.facts)}"
            for head, box in zip(heads, self._boxes, strict=True)
        ]
        return "\n".join([*lines, self._note] if self._note else lines)

    def dot(self) -> str:
        """The graph in Graphviz's language."""
        number = {box: i for i, box in enumerate(self._boxes)}
        lines = [
            "digraph tape {",
            '  node [shape=box, style="rounded,filled", fontname="Helvetica", fontsize=11];',
        ]
        if self._note:
            lines.append(f'  label="{_escaped(self._note)}"; fontcolor="#b91c1c";')
        for box, i in number.items():
            title = " = ".join(filter(None, [box.name, box.op]))
            label = "\\n".join(
                map(_escaped, (line for line in [title, *box.facts] if line not in ("", "()")))
            )
            lines.append(f'  n{i} [label="{label}", {_STYLES[box.kind]}];')
            lines += [f"  n{number[source]} -> n{i};" for source in box.inputs]
        return "\n".join([*lines, "}\n"])

    def svg(self) -> str:
        """The graph as a picture. It needs Graphviz."""
        try:
            import graphviz
        except ImportError as error:
            raise ImportError("draw: SVG needs graphviz: pip install graphviz") from error
        try:
            return str(graphviz.Source(self.dot()).pipe(format="svg", encoding="utf-8"))
        except graphviz.ExecutableNotFound as error:
            raise NoGraphviz(
                "draw: SVG needs Graphviz's dot program: apt install graphviz, "
                "or brew install graphviz"
            ) from error

    def save(self, path: str | Path) -> None:
        """Write a .svg, .dot or .txt file."""
        writers = {".svg": self.svg, ".dot": self.dot, ".txt": self.__str__}
        if (suffix := Path(path).suffix.lower()) not in writers:
            raise ValueError(
                f"draw: got {str(path)!r}, expected a name that ends in .svg, .dot or .txt"
            )
        Path(path).write_text(writers[suffix](), encoding="utf-8")

    def _repr_svg_(self) -> str | None:
        try:
            return self.svg()
        except (ImportError, NoGraphviz) as missing:
            warnings.warn(f"{missing}. Showing text instead", stacklevel=1)
            return None


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")


def draw(
    tensor: Tensor,
    model: Module | None = None,
    *,
    names: Mapping[str, Tensor] | None = None,
    expand: bool = False,
    max_boxes: int = 40,
) -> Drawing:
    """The ops and leaves that `tensor` came from, with shapes, and small values and gradients.

    Parameters are named as in their model, and other tensors after the caller's variables, or by
    `names`. `expand` opens fused ops into their definitions. A graph with more than
    `max_boxes` is folded by module. Inputs that need no gradient are not on the tape.
    """
    if max_boxes < 3:
        raise ValueError(f"draw: got max_boxes={max_boxes}, expected at least 3")
    if not isinstance(model, Module | None):
        raise TypeError(
            f"draw: got {type(model).__name__}, expected a Module. A dict goes in names="
        )
    graph, caller = Graph(read("draw", tensor), expand), sys._getframe(1)
    of_parameters = parameter_names(graph.leaves, model)
    variables = {
        name: x for name, x in {**caller.f_globals, **caller.f_locals}.items() if name[0].isalpha()
    }
    known = {x: name for name, x in reversed(variables.items()) if issubclass(type(x), Tensor)}
    known |= of_parameters | {x: name for name, x in (names or {}).items()}
    layout = _Layout(graph, known, fold(graph, of_parameters, max_boxes))
    return Drawing(layout.boxes, layout.note)


class _Layout:
    """Turns runs of ops into boxes."""

    def __init__(
        self, graph: Graph, names: dict[Tensor, str], runs: list[tuple[str, list[Op]]]
    ) -> None:
        self.names = {graph.place(x): printable(str(name)) for x, name in names.items()}
        self.tensors = {graph.place(x): x for x in alive(Tensor) if x.grad_fn is not None}
        shapes = [x.shape for x in graph.leaves] + [
            s for op in graph.ops for s in op.shapes.values()
        ]
        worth_a_pass = len(runs) == len(graph.ops) and any(
            _is_small(shape) for shape in shapes[:-1] or shapes
        )
        self.grads: dict[Place, Tensor] = {}
        self.note = ""
        try:
            self.grads = (worth_a_pass and graph.gradients(keep_inner=True)) or {}
        except Exception as error:  # A graph is most worth seeing when its backward is broken.
            self.note = printable(f"No gradients: backward raised {type(error).__name__}: {error}")
        self.box_of: dict[Op | Tensor, Box] = {}
        self.boxes: list[Box] = []
        for title, ops in runs:
            self._add(title, ops)
        if not runs:
            self._leaf(graph.root)

    def _leaf(self, x: Tensor) -> Box:
        if x not in self.box_of:
            self.tensors[x, 0] = x
            self.box_of[x] = Box(
                "leaf", self.names.get((x, 0), ""), "", self._facts((x, 0), x.shape)
            )
            self.boxes.append(self.box_of[x])
        return self.box_of[x]

    def _add(self, title: str, ops: list[Op]) -> None:
        (place, shape), *others = sorted(ops[-1].shapes.items(), key=lambda item: item[0][1])
        facts = (
            [f"{len(others) + 1} results, the first {shape}"]
            if others
            else self._facts(place, shape)
        )
        name = "" if others else self.names.get(place, "")
        box = Box("folded" if title else "op", name, printable(title) or ops[0].name, facts)
        if title:
            weights = sum(x.numel() for x in {x for op in ops for x in op.leaves})
            facts.append(
                f"{len(ops)} op{'s' * (len(ops) > 1)}" + f", {weights:,} parameters" * bool(weights)
            )
        self.box_of |= dict.fromkeys(ops, box)
        for source in (source for op in ops for source in op.inputs):
            if isinstance(source, Op):
                box.inputs.append(self.box_of[source])
            elif not title:
                box.inputs.append(self._leaf(source))
        box.inputs = [source for source in dict.fromkeys(box.inputs) if source is not box]
        self.boxes.append(box)

    def _facts(self, place: Place, shape: tuple[int, ...]) -> list[str]:
        facts, x = [str(tuple(shape))], self.tensors.get(place)
        if _is_small(shape):
            grad = self.grads.get(place, None if x is None else x.grad)
            facts += [
                f"{what} {values(y)}" for what, y in (("value", x), ("grad", grad)) if y is not None
            ]
        return facts


def _is_small(shape: tuple[int, ...]) -> bool:
    return math.prod(shape) <= SMALL
