"""Einstein summation, as a chain of batched matrix products. Those bring their derivatives."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from nnlite.ops.exporting import export
from nnlite.ops.operands import same_dtype
from nnlite.ops.precision import widened

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor

_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"


@export
def einsum(equation: str, *operands: Any) -> Tensor:
    """Multiply the operands and sum over the labels that the result lacks, as in "bij,bjk->bik"."""
    if len(operands) == 1 and isinstance(operands[0], Sequence):
        operands = tuple(operands[0])
    if not operands:
        raise ValueError("einsum: got no operands, expected at least one")
    return _einsum(*same_dtype("einsum", *operands, kinds="fiu"), equation=equation)


@widened
def _einsum(*tensors: Tensor, equation: str) -> Tensor:
    terms, output = _parse(equation, tensors)
    size: dict[str, int] = {}
    for x, labels in zip(tensors, terms, strict=True):
        for label, n in zip(labels, x.shape, strict=True):
            if size.setdefault(label, n) == 1:
                size[label] = n
            elif n not in (1, size[label]):
                shapes = [x.shape for x in tensors]
                raise ValueError(
                    f"einsum: got shapes {shapes}, expected sizes that agree with {equation!r}"
                )
    factors = [
        _diagonals(x.expand([size[i] for i in labels]), labels)
        for x, labels in zip(tensors, terms, strict=True)
    ]
    x, labels = factors.pop(0)
    while factors:
        y, others = factors.pop(0)
        needed = set(output).union(*(later for _, later in factors))
        x, labels = _contract(
            *_sum_out(x, labels, needed | set(others)),
            *_sum_out(y, others, needed | set(labels)),
            needed,
            size,
        )
    x, labels = _sum_out(x, labels, set(output))
    return x.permute([labels.index(i) for i in output])


def _parse(equation: str, tensors: Sequence[Tensor]) -> tuple[list[list[str]], list[str]]:
    """One label for each axis of each operand, and of the result. `...` becomes numbered labels."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    if len(texts) != len(tensors) or not all(re.fullmatch(_TERM, t) for t in [*texts, right]):
        raise ValueError(
            f"einsum: got {equation!r}, expected {len(tensors)} terms of letters, as in 'ij,jk->ik'"
        )

    def spell(text: str, hidden: int) -> list[str]:
        before, dots, after = text.partition("...")
        return [*before, *(str(i) for i in range(-hidden, 0) if dots), *after]

    spare = [x.ndim - len(text.replace("...", "")) for x, text in zip(tensors, texts, strict=True)]
    for x, text, count in zip(tensors, texts, spare, strict=True):
        if count < 0 or (count and "..." not in text):
            raise ValueError(f"einsum: got shape {x.shape} for {text!r}, expected one axis a label")
    counts = Counter(filter(str.isalpha, left))
    if not arrow:
        right = "..." + "".join(sorted(label for label, count in counts.items() if count == 1))
    if any(right.count(i) > 1 or i not in counts for i in filter(str.isalpha, right)):
        raise ValueError(
            f"einsum: got the result {right!r}, expected distinct labels from {left!r}"
        )
    return list(map(spell, texts, spare)), spell(right, max(spare))


def _diagonals(x: Tensor, labels: list[str]) -> tuple[Tensor, list[str]]:
    """A label that one operand repeats selects a diagonal."""
    for first, label in enumerate(labels):
        if labels.count(label) > 1:
            second = labels.index(label, first + 1)
            rest = [other for i, other in enumerate(labels) if i not in (first, second)]
            return _diagonals(x.diagonal(0, first, second), [*rest, label])
    return x, labels


def _sum_out(x: Tensor, labels: list[str], needed: set[str]) -> tuple[Tensor, list[str]]:
    dims = [i for i, label in enumerate(labels) if label not in needed]
    return x.sum(dims, dtype=x.dtype) if dims else x, [i for i in labels if i in needed]


def _contract(
    a: Tensor, left: list[str], b: Tensor, right: list[str], needed: set[str], size: dict[str, int]
) -> tuple[Tensor, list[str]]:
    """Two operands as (batch, rows, inner) @ (batch, inner, columns)."""
    batch = [i for i in left if i in right and i in needed]
    inner = [i for i in left if i in right and i not in needed]
    rows, columns = [i for i in left if i not in right], [i for i in right if i not in left]

    def grouped(x: Tensor, labels: list[str], *groups: list[str]) -> Tensor:
        x = x.permute([labels.index(i) for group in groups for i in group])
        return x.reshape([math.prod(size[i] for i in group) for group in groups])

    product = grouped(a, left, batch, rows, inner) @ grouped(b, right, batch, inner, columns)
    labels = batch + rows + columns
    return product.reshape([size[i] for i in labels]), labels
