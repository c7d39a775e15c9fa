"""`gradcheck`: does backward agree with central differences?"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator
from typing import Any, Literal

import numpy as np

from nnlite.autograd import Function
from nnlite.core import nested
from nnlite.core.device import Array
from nnlite.core.gradients import nodes_behind
from nnlite.core.tensor import Tensor
from nnlite.nn.module import Module
from nnlite.testing import causes, transforms
from nnlite.testing.differences import Comparison, attempt, compare
from nnlite.testing.subject import BackwardFailed, Subject, as_callable, isolated


def gradcheck(
    fn: Callable[..., Any] | type[Function],
    inputs: Any,
    *,
    order: Literal[1, 2] = 1,
    wrt: Collection[int] | None = None,
    rtol: float = 1e-5,
    atol: float = 0.0,
    max_elements: int | None = 1000,
    seed: int = 0,
    forward_mode: bool = False,
    vmap: bool = False,
) -> bool:
    """Return True if the gradients of `fn(*inputs)` are right, or raise an AssertionError.

    `fn` is a function, a module or a `Function`. Every float tensor or array in `inputs` is checked
    (or those at the positions in `wrt`), and every trainable parameter, if `fn` or an input is a
    module. All work is on float64 copies, and random draws repeat, so nothing of yours changes.

    `order=2` checks second derivatives too. `rtol` and `atol` come on top of the measured error of
    the differences. Of a tensor with more than `max_elements`, a random sample is probed.
    `forward_mode` and `vmap` also check that `func.jvp` and `func.vmap` agree with the gradients.

    It borrows the process's default dtype and generators, so no other thread may train meanwhile.
    """
    __tracebackhide__ = True
    inputs = inputs if isinstance(inputs, tuple | list) else [inputs]
    if order not in (1, 2):
        raise ValueError(f"gradcheck: got order={order}, expected 1 or 2")
    if wrt is not None and not (
        isinstance(wrt, Collection) and set(wrt) <= set(range(len(inputs)))
    ):
        raise ValueError(
            f"gradcheck: got wrt={wrt}, expected a list of positions below {len(inputs)}"
        )
    call = as_callable("gradcheck", fn)
    check = _Check(np.random.default_rng(seed), rtol, atol, max_elements)
    wrt = range(len(inputs)) if wrt is None else wrt
    with isolated(call, inputs, wrt) as subject:
        if not subject.leaves:
            raise ValueError(
                "gradcheck: got nothing to check, expected a float tensor, array or parameter"
            )
        try:
            _require_repeatable(subject)
            _require_copies_used(subject, [getattr(fn, "__self__", fn), *(inputs[i] for i in wrt)])
            upstream = check.upstream_for(subject)
            found = check.derivative(subject, upstream, "gradient")
            _require_consistent(subject, upstream, found, order)
            if forward_mode:
                transforms.check_forward_mode(subject, upstream, check.rng, rtol, atol)
            if vmap:
                transforms.check_vmap(subject, upstream, check.rng, rtol, atol)
            if order == 2:
                backward = subject.derivative(upstream)
                if all((abs(c.numeric) <= c.tolerance).all() for c in found):
                    # Where terms cancel, the gradient is their rounding, which has slopes too.
                    check = _Check(check.rng, rtol, atol + 1e-15, max_elements)
                check.derivative(backward, check.upstream_for(backward), causes.SECOND)
        except BackwardFailed as failure:
            raise AssertionError(causes.crash(failure.__cause__)) from failure.__cause__
    return True


def _require_repeatable(subject: Subject) -> None:
    def require_unchanged(by: str) -> None:
        for name, old, new in zip(subject.leaves, before, subject.point(), strict=True):
            if not np.array_equal(old, new, equal_nan=True):
                raise AssertionError(f"gradcheck: {by} changed {name} in place. Edit a copy")

    before = subject.point()
    try:
        values = subject.values()
    except TypeError as error:
        error.add_note(causes.CLOSURE)
        raise
    require_unchanged("forward")
    subject.gradients(np.ones_like(values))
    require_unchanged("backward")
    if not np.array_equal(values, subject.values(), equal_nan=True):
        raise AssertionError(
            "gradcheck: two calls on the same inputs gave different results. Keep no state between "
            "calls, and draw random numbers from nnlite or from np.random's own functions"
        )
    if np.isnan(values).any() or (values.size and np.isinf(values).all()):
        raise ValueError(
            "gradcheck: got NaN or no finite result, expected inputs in the op's domain"
        )


def _require_copies_used(subject: Subject, originals: list[Any]) -> None:
    """A function that reads an original in place of its copy would pass with nothing checked."""
    weights = [list(x.parameters()) for x in originals if isinstance(x, Module)]
    nodes = nodes_behind([y.grad_fn or y for y in subject.run()])
    read = {edge[0] for node in nodes for edge in node.edges if edge}
    if not read.isdisjoint(nested.leaves([originals, weights], Tensor)):
        raise ValueError(
            f"gradcheck: the function reads an original, expected its argument. {causes.CLOSURE}"
        )


def _require_consistent(
    subject: Subject, upstream: Array, found: list[Comparison], order: int
) -> None:
    """Other ways to run backward must give the same gradients. They cost no new differences."""
    variants = {causes.NOT_LINEAR: [-grad for grad in subject.gradients(-upstream)]}
    if len(subject.leaves) > 1:
        # A function that takes gradients itself refuses to run on frozen inputs.
        with contextlib.suppress(RuntimeError):
            variants[causes.NEEDS] = subject.gradients(upstream, alone=True)
    if order == 2:
        variants[causes.GRAPH] = subject.gradients(upstream, create_graph=True)
    for cause, gradients in variants.items():
        for name, comparison, gradient in zip(subject.leaves, found, gradients, strict=True):
            wrong = comparison.rejects(gradient) & ~comparison.wrong
            if wrong.any():
                other = Comparison(**vars(comparison) | {"analytic": gradient})
                raise AssertionError(causes.report("gradient", name, other, wrong, cause))


class _Check:
    def __init__(
        self, rng: np.random.Generator, rtol: float, atol: float, max_elements: int | None
    ) -> None:
        self.rng = rng
        self.compare = functools.partial(compare, rtol=rtol, atol=atol, max_elements=max_elements)

    def upstream_for(self, subject: Subject) -> Array:
        """Random weights for the results. Equal ones would hide any error that sums to zero."""
        values = subject.values()
        return np.where(np.isfinite(values), self._signed(values, 1.1, 2), 0)

    def _signed(self, like: Array, low: float, high: float) -> Array:
        return np.asarray(
            self.rng.uniform(low, high, like.shape) * self.rng.choice([-1, 1], like.shape)
        )

    def derivative(self, subject: Subject, upstream: Array, what: str) -> list[Comparison]:
        """At a kink many gradients are defensible, so the points on either side of it decide."""
        __tracebackhide__ = True
        here = self.compare(subject, upstream)
        if not any(c.wrong.any() or c.kinked.any() for c in here):
            return here
        places = [(subject.point(), here)]
        for point in self._neighbours(subject, 1e-3):
            with subject.moved_to(point):
                places.append((point, self.compare(subject, upstream)))
        for i, name in enumerate(subject.leaves):
            if any(there[i].wrong.any() for _, there in places[1:] or places):
                # A place with no kink shows the fault best, and the user's own inputs come first.
                point, found = min(
                    (place for place in places if place[1][i].wrong.any()),
                    key=lambda place: bool(place[1][i].kinked.any()),
                )
                with subject.moved_to(point):
                    others = [there[i] for _, there in places if not there[i].kinked.any()]
                    cause = causes.likely(subject, upstream, i, found, others, what)
                raise AssertionError(causes.report(what, name, found[i], found[i].wrong, cause))
        if any(c.wrong.any() for c in here):
            self._require_hidden_kinks(subject, upstream, here, what)
        return here

    def _require_hidden_kinks(
        self, subject: Subject, upstream: Array, here: list[Comparison], what: str
    ) -> None:
        """Backward is right nearby but not here. That is fine only if the gradient jumps here.

        Moving one element at a time can miss a kink: no such move changes the median of three ties.
        """
        samples = []
        for _ in range(16):
            for point in self._neighbours(subject, 1e-9):
                with subject.moved_to(point):
                    samples.append(subject.gradients(upstream))
        for i, (name, c) in enumerate(zip(subject.leaves, here, strict=True)):
            nearby = np.array([c.numeric, *(sample[i] for sample in samples)])
            jumps = np.ptp(nearby, axis=0) > 1e-2 * abs(c.analytic - c.numeric)
            wrong = c.wrong & ~(jumps & (abs(c.analytic) <= 2 * abs(nearby).max(0)))
            if wrong.any():
                raise AssertionError(causes.report(what, name, c, wrong, causes.ONLY_HERE))

    def _neighbours(self, subject: Subject, distance: float) -> Iterator[list[Array]]:
        """Up to two opposite points near this one, where the function is still defined."""
        point, values = subject.point(), subject.values()
        sizes = [np.where(np.isfinite(x), abs(x), 0) for x in point]
        anywhere = [
            self._signed(size, 0.3, 1) * np.where(size > 0, size, size.max(initial=0) or 1)
            for size in sizes
        ]
        # Domains tend to end at 0 and at ±1.
        inward = [np.where(x > 0, -1, 1) * abs(d) for x, d in zip(point, anywhere, strict=True)]
        for moves in (anywhere, inward):
            usable = []
            for step in (distance, -distance):
                moved = [np.asarray(x + step * d) for x, d in zip(point, moves, strict=True)]
                with subject.moved_to(moved):
                    there = attempt(subject.values, values)
                if np.where(np.isfinite(values), np.isfinite(there), ~np.isnan(there)).all():
                    usable.append(moved)
            yield from usable
            if usable:
                return
