"""NumPy forms of the commonest ops, for work too small to pay for a compiler.

A definition costs several nodes on the tape, and these cost one. Their products are also below the
size at which a BLAS wakes its own threads, which would fight ours.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from nnlite_kernels import Array, Result
from nnlite_kernels.cpu.layout import FLOAT32

Gradients = Sequence[Array | None]

#: An array with fewer elements than this is small. Parameters may have twice as many.
SIZE = 2048

_quiet = np.errstate(all="ignore")  # infinity and NaN are ordinary results
_ZERO = np.zeros((), np.float32)


@_quiet
def linear(x: Array, weight: Array, bias: Array | None) -> Result:
    y = x @ weight.T
    if bias is not None:
        y += bias
    return y, partial(_linear_backward, x, weight)


@_quiet
def _linear_backward(x: Array, weight: Array, needs: Sequence[bool], grad: Array) -> Gradients:
    return (
        grad @ weight if needs[0] else None,
        grad.T @ x if needs[1] else None,
        np.add.reduce(grad) if needs[2] else None,
    )


def relu(x: Array) -> Result:
    return np.maximum(x, _ZERO), lambda needs, grad: [np.where(x <= _ZERO, _ZERO, grad)]


def tanh(x: Array) -> Result:
    y = np.tanh(x)
    return y, partial(_tanh_backward, y)


@_quiet
def _tanh_backward(y: Array, needs: Sequence[bool], grad: Array) -> Gradients:
    return [grad * (1 - y * y)]


@_quiet
def mse_loss(x: Array, target: Array, share: float) -> Result:
    """`share` times the sum of squared errors."""
    error = x - target
    flat = error.ravel()
    return np.array(float(flat.dot(flat)) * share, FLOAT32), partial(_mse_backward, error, share)


@_quiet
def _mse_backward(error: Array, share: float, needs: Sequence[bool], grad: Array) -> Gradients:
    slope = error * (2 * share * grad.item())
    return slope if needs[0] else None, -slope if needs[1] else None


@_quiet
def cross_entropy(logits: Array, labels: Array, share: float) -> Result:
    """`share` times the sum of the losses, when every label counts and counts the same."""
    shifted, picked = logits - logits.max(1, keepdims=True), (np.arange(len(labels)), labels)
    powers = np.exp(shifted)
    totals = powers.sum(1, keepdims=True)
    loss = (np.log(totals[:, 0]) - shifted[picked]).sum() * share
    slope = powers / totals
    slope[picked] -= 1
    return loss, partial(_cross_entropy_backward, slope, share)


@_quiet
def _cross_entropy_backward(
    slope: Array, share: float, _: Sequence[bool], grad: Array
) -> Gradients:
    return slope * (share * grad.item()), None, None
