"""Saying what went wrong: the worst element, and the usual mistake that would explain it."""

from __future__ import annotations

import ast
import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nnlite.core.device import Array
from nnlite.testing.differences import Comparison, attempt
from nnlite.testing.subject import Subject, cut_like, on_host

SECOND = "second derivative"
NOT_LINEAR = "backward is not linear in the upstream gradient: it depends on that gradient's sign"
NEEDS = "backward goes wrong when the other inputs need no gradient. Check needs_input_grad"
GRAPH = "backward gives another gradient with create_graph=True"
ONLY_HERE = (
    "a special point. Backward is right nearby but not at this very value, "
    "as happens with 0/0, 0·inf, or pieces that meet here"
)
CLOSURE = (
    "gradcheck runs on float64 copies of the inputs. If the function closes over a module or a "
    "tensor, pass that as an input too: gradcheck(lambda net, x: net(x), (net, x))"
)
_TRANSPOSED = "a transposition. Axes of the gradient, or of a matrix in backward, are swapped"
_MISSED_SUM = "a missed sum over a broadcast axis"


def report(what: str, name: str, found: Comparison, wrong: Array, cause: str) -> str:
    """The text of a failure."""
    gaps = np.nan_to_num(abs(found.analytic - found.numeric), nan=np.inf)
    worst = np.unravel_index(np.where(wrong, gaps, -1).argmax(), wrong.shape)
    return (
        f"gradcheck: the {what} for {name}, of shape {wrong.shape}, is wrong in "
        f"{wrong.sum()} of {np.isfinite(found.tolerance).sum()} elements.\n"
        f"  Worst element: {[int(i) for i in worst]}, where the value is {found.point[worst]:.6g}\n"
        f"    backward gives     {found.analytic[worst]: .8g}\n"
        f"    differences give   {found.numeric[worst]: .8g} ± {found.tolerance[worst]:.1g}\n"
        f"  Likely cause: {cause}."
    )


def crash(error: BaseException | None) -> str:
    """The text for a backward pass that raised."""
    text = f"gradcheck: backward raised {type(error).__name__}: {error}"
    shapes = re.search(r"gradient of shape (\(.*?\)) for an input of shape (\(.*?\))", text)
    if shapes is None:
        return text
    got, expected = map(ast.literal_eval, shapes.groups())
    if sorted(got) == sorted(expected):
        return f"{text}\n  Likely cause: {_TRANSPOSED}."
    if math.prod(got) < math.prod(expected):
        return f"{text}\n  Likely cause: a reduction that backward does not expand again."
    return f"{text}\n  Likely cause: {_MISSED_SUM}, or a sum over the wrong one."


def likely(
    subject: Subject,
    upstream: Array,
    leaf: int,
    found: list[Comparison],
    nearby: list[Comparison],
    what: str,
) -> str:
    """The first of the usual mistakes that would give the wrong gradient of that leaf."""
    return next(_Evidence(subject, upstream, leaf, found, nearby).causes(what))


@dataclass
class _Evidence:
    subject: Subject
    upstream: Array
    leaf: int
    found: list[Comparison]
    #: The same leaf at other points. A single element cannot show that a factor is constant.
    nearby: list[Comparison]

    def causes(self, what: str) -> Iterator[str]:
        own = self.found[self.leaf]
        if not np.isfinite(own.analytic[own.wrong]).all():
            yield "backward gives NaN or infinity where the slope is finite. Look for 0/0 or 0·inf"
        if what == SECOND:
            if not own.analytic.any() or not self._gradients_follow_upstream():
                yield "backward leaves the tape. Write it in nnlite's ops, not on arrays"
        elif not own.analytic.any():
            yield "no gradient arrives. Backward returns None or zeros, or the input was detached"
        if self._unchanged_by(2 * self.upstream):
            yield "an ignored upstream gradient. Multiply by the gradient that backward is given"
        if not own.numeric.any() and own.wrong.all():
            yield "a flat function. Forward rounds this input, or does not use it here"
        if self._off_by(-1):
            yield "a wrong sign"
        if (axis := self._axis_not_summed()) is not None:
            yield f"{_MISSED_SUM}. Backward uses only one slice along axis {axis} of its gradient"
        if np.isfinite(factor := self._factor()) and self._off_by(factor):
            if any(np.isclose(factor * count, 1) for count in self._broadcast_counts()):
                yield f"{_MISSED_SUM}. A constant factor of {factor:.6g} suggests a mean instead"
            yield f"a constant factor. Backward gives {factor:.6g} times the true gradient"
        if self._is_transposed():
            yield _TRANSPOSED
        for name, other in zip(self.subject.leaves, self.found, strict=True):
            if other.point.shape == own.point.shape and not other.rejects(own.analytic).any():
                yield f"gradients in the wrong order. This one belongs to {name}"
        if own.wrong.sum() <= 0.75 * np.isfinite(own.tolerance).sum():
            yield "a wrong branch, edge or repeated index, since the other elements are right"
        yield "a wrong formula. No sign, constant factor or transposition explains it"

    def _gradients_follow_upstream(self) -> bool:
        """Whether a backward pass's results are on the tape of the gradient that it was given."""
        return bool(self.found[-1].analytic.any() or not self.found[-1].wrong.any())

    def _unchanged_by(self, upstream: Array) -> bool:
        again = self.subject.gradients(upstream)[self.leaf]
        return np.allclose(again, self.found[self.leaf].analytic, rtol=1e-9, atol=0)

    def _factor(self) -> float:
        own = self.found[self.leaf]
        clearest = np.where(own.wrong, abs(own.numeric), -1).argmax()
        return float(own.analytic.flat[clearest] / own.numeric.flat[clearest])

    def _off_by(self, factor: float) -> bool:
        places = [self.found[self.leaf], *self.nearby]
        return not any(c.rejects(c.analytic / factor).any() for c in places)

    def _broadcast_counts(self) -> list[int]:
        """How often each element of the leaf would be used, if it was broadcast to a result."""
        size = self.found[self.leaf].point.size
        return [y.numel() // size for y in self.subject.run() if y.numel() > size]

    def _axis_not_summed(self) -> int | None:
        """An axis of a result along which backward reads the first or the last slice alone."""
        seeds = [on_host(seed) for seed in cut_like(self.upstream, self.subject.run())]
        for i, seed in enumerate(seeds):
            if seed.size <= self.found[self.leaf].point.size:
                continue
            for axis, kept in itertools.product(range(seed.ndim), (0, -1)):
                sliced = np.zeros_like(seed)
                np.moveaxis(sliced, axis, 0)[kept] = seed.take(kept, axis)
                parts = [*seeds[:i], sliced, *seeds[i + 1 :]]
                if seed.shape[axis] > 1 and self._unchanged_by(np.concatenate(parts, axis=None)):
                    return axis
        return None

    def _is_transposed(self) -> bool:
        own = self.found[self.leaf]
        shape = own.point.shape
        for axes in itertools.islice(itertools.permutations(range(len(shape))), 1, 720):
            unshuffled = own.analytic.reshape([shape[i] for i in axes]).transpose(np.argsort(axes))
            if not own.rejects(unshuffled).any():
                return True
        if self.upstream.size != own.point.size:
            return False
        # Backward is Jᵀ·upstream. J·upstream is the change when the leaf moves along upstream.
        values = []
        for step in (1e-6, -1e-6):
            point = self.subject.point()
            point[self.leaf] = own.point + step * self.upstream.reshape(shape)
            with self.subject.moved_to(point):
                values.append(attempt(self.subject.values, self.upstream))
        forward = (values[0] - values[1]) / 2e-6
        return np.allclose(own.analytic.ravel(), forward, 1e-4, 1e-6 * abs(forward).max())
