"""Do forward mode and `vmap` agree with the backward pass, once differences have confirmed that?"""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from nnlite import autograd, func
from nnlite.core.device import Array
from nnlite.core.tensor import Tensor
from nnlite.testing.subject import Subject, cut_like, on_host


@contextlib.contextmanager
def _holding(leaves: Sequence[Tensor], values: Sequence[Tensor]) -> Iterator[None]:
    """The leaves stand for a transform's inputs, which it knows by their arrays."""
    before = [leaf.detach() for leaf in leaves]
    try:
        for leaf, x in zip(leaves, values, strict=True):
            x._memory.shared = True  # As `leaf.data = x` would, which refuses a batch.
            leaf.array, leaf._memory, leaf._view = x.array, x._memory, None
        yield
    finally:
        for leaf, x in zip(leaves, before, strict=True):
            leaf.data = x


def check_forward_mode(
    subject: Subject, upstream: Array, rng: np.random.Generator, rtol: float, atol: float
) -> None:
    """upstream · (J·t) must be (Jᵀ·upstream) · t, for a random tangent t of each leaf in turn."""
    __tracebackhide__ = True
    pairs = zip(subject.leaves.items(), subject.gradients(upstream), strict=True)
    for (name, leaf), gradient in pairs:

        def run(x: Tensor, leaf: Tensor = leaf) -> list[Tensor]:
            with _holding([leaf], [x]):
                return [y.clone() for y in subject.run()]

        direction = np.asarray(rng.uniform(1, 2, leaf.shape) * rng.choice([-1, 1], leaf.shape))
        _, tangents = func.jvp(run, (leaf.detach(),), (leaf.new_tensor(direction),))
        moved = np.concatenate([on_host(t).ravel() for t in tangents])
        terms = np.where(upstream == 0, 0, moved * upstream), gradient * direction
        forward, backward = (float(np.sum(part)) for part in terms)
        tolerance = atol + 1e-14 + rtol * sum(float(np.sum(abs(part))) for part in terms)
        if np.isfinite(backward) and not abs(forward - backward) <= tolerance:
            raise AssertionError(
                f"gradcheck: forward mode is wrong for {name}. In a random direction it gives the "
                f"slope {forward:.6g}, and backward gives {backward:.6g}. Check the Function's "
                "jvp, or that an Op of the kind 'elementwise' really is"
            )


def check_vmap(
    subject: Subject, upstream: Array, rng: np.random.Generator, rtol: float, atol: float
) -> None:
    """On a batch of this point and two nearby, results and gradients must be each one's own."""
    __tracebackhide__ = True
    leaves, here = list(subject.leaves.values()), subject.point()
    points = [here, *[[x * rng.uniform(0.9, 1) for x in here] for _ in range(2)]]
    seeds = cut_like(upstream, subject.run())

    def run(*samples: Tensor) -> list[Tensor]:
        with _holding(leaves, samples):
            results = subject.run()
            total = sum((y * seed).sum() for y, seed in zip(results, seeds, strict=True))
            grads = autograd.grad(total + 0 * leaves[0].sum(), leaves, materialize_grads=True)
            return [y.detach().clone() for y in [*results, *grads]]

    def as_tensors(arrays: Sequence[Array]) -> list[Tensor]:
        return [leaf.new_tensor(np.asarray(x)) for leaf, x in zip(leaves, arrays, strict=True)]

    stacked = as_tensors([np.stack(values) for values in zip(*points, strict=True)])
    batches = func.vmap(run, randomness="same")(*stacked)
    names = [f"result {i}" for i in range(len(seeds))]
    names += [f"the gradient of {name}" for name in subject.leaves]
    for i, point in enumerate(points):
        for name, batch, alone in zip(names, batches, run(*as_tensors(point)), strict=True):
            actual, expected = on_host(batch[i]), on_host(alone)
            floor = atol + 1e-12 * abs(expected[np.isfinite(expected)]).max(initial=1)
            if actual.shape != expected.shape or not np.allclose(
                actual, expected, rtol, floor, True
            ):
                raise AssertionError(
                    f"gradcheck: vmap is wrong for {name}, which in a batch is not what the sample "
                    "gives alone. Check each Op's kind, and that nothing computes on .array"
                )
