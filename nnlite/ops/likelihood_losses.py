"""Negative log-likelihoods of counts, of measurements and of transcripts."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from nnlite.core.events import event
from nnlite.core.value_checks import check_range
from nnlite.ops.arithmetic import where
from nnlite.ops.creation import arange, as_tensor
from nnlite.ops.cross_entropy import checked_labels, checked_scores
from nnlite.ops.exporting import export
from nnlite.ops.fusion import fused
from nnlite.ops.indexing import take_along
from nnlite.ops.joining import stack
from nnlite.ops.losses import (
    as_rows,
    broadcasting_to,
    check_reduction,
    chosen_reduction,
    matched,
    reduced,
)
from nnlite.ops.operands import (
    TensorLike,
    promoted,
    read,
    same_dtype,
)
from nnlite.ops.padding import pad
from nnlite.ops.precision import widened
from nnlite.ops.recurrent import Lengths, checked_lengths
from nnlite.ops.similarity import at_least

if TYPE_CHECKING:
    from nnlite.core.tensor import Tensor

#: Stands for log 0 in sums of paths, where −∞ would give a gradient of NaN.
_NEVER = -1e30


@export
@widened
def poisson_nll_loss(
    input: TensorLike,
    target: TensorLike,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """rate − k·log(rate), for counts k. The input is the rate's logarithm, or else the rate.

    `full` adds Stirling's approximation of log k!.
    """
    reduction = chosen_reduction(size_average, reduce, reduction)
    x, k = matched("poisson_nll_loss", input, target, reduction)
    losses = x.exp() - k * x if log_input else x - k * (x + eps).log()
    if full:
        n = where(k <= 1, 1, k)
        losses = losses + where(k <= 1, 0, n * n.log() - n + (2 * math.pi * n).log() / 2)
    return reduced(losses, reduction)


@export
@widened
def gaussian_nll_loss(
    input: TensorLike,
    target: TensorLike,
    var: TensorLike | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """(log var + (input − target)² / var) / 2, where var is at least `eps`.

    `var` broadcasts to the input, or lacks its last axis. `full` adds the constant log(2π) / 2.
    """
    op = "gaussian_nll_loss"
    check_reduction(op, reduction)
    x, y, spread = promoted(op, input, target, var, to_float=True)
    y = broadcasting_to(op, "target", y, x)
    if x.ndim and spread.shape == x.shape[:-1]:
        spread = spread.unsqueeze(-1)
    spread = broadcasting_to(op, "var", spread, x)
    _check_variance(op, spread)
    spread = at_least(spread, eps)
    losses = (spread.log() + (x - y).square() / spread) / 2
    return reduced(losses + math.log(2 * math.pi) / 2 if full else losses, reduction)


@event("check")
def _check_variance(op: str, var: Tensor) -> None:
    if (var < 0).any():
        raise ValueError(f"{op}: got a var of {var.amin().item():g}, expected 0 or more")


@export
@widened
def ctc_loss(
    log_probs: TensorLike,
    targets: TensorLike,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Connectionist temporal classification (Graves et al., 2006), for (T, N, C) log-probabilities.

    It sums the probability of every way to spell a target, with repeats and blanks, in its frames.
    Targets are padded to (N, S), or joined in one vector. The "mean" is of losses per label. As in
    PyTorch, the gradient is only right for the result of a `log_softmax`.
    """
    op = "ctc_loss"
    check_reduction(op, reduction)
    given: Tensor = same_dtype(op, log_probs)[0]
    if given.ndim not in (2, 3) or not 0 <= blank < given.shape[-1]:
        raise ValueError(
            f"{op}: got shape {given.shape} and blank={blank}, expected (T, N, C) and a class"
        )
    x, labels = given if given.ndim == 3 else given.unsqueeze(1), read(op, targets).long()
    steps, batch, classes = x.shape
    frames, counts = (
        checked_lengths(op, as_tensor(lengths).reshape(-1), most, batch).to(x.device)
        for lengths, most in ((input_lengths, steps), (target_lengths, (0, *labels.shape)[-1]))
    )
    states = _spelled_out(op, labels.to(x.device), counts, blank)
    check_range(op, "label", states.array, 0, classes)
    x = where(arange(steps, device=x.device)[:, None, None] < frames[:, None], x, 0)
    may_skip = states != pad(states, (2, 0), value=-1)[:, :-2]  # Not between equal labels.
    emitted = x.gather(2, states.expand(len(x), -1, -1)).clamp(min=_NEVER)
    likelihood = _all_paths(emitted, may_skip, frames, counts)
    # This term is 0. Its gradient is PyTorch's extra one, which `log_softmax` cancels.
    mass = x.exp().sum((0, 2))
    losses = mass - mass.detach() - likelihood
    losses = where(likelihood < _NEVER / 2, 0 if zero_infinity else math.inf, losses)
    if reduction == "mean":
        return (losses / counts.clamp(min=1)).mean()
    return reduced(losses.reshape(given.shape[1:-1]), reduction)


def _spelled_out(op: str, labels: Tensor, counts: Tensor, blank: int) -> Tensor:
    """Each target with blanks before, between and after its labels, as (N, 2·longest + 1)."""
    lengths = counts.tolist()
    if labels.shape != (sum(lengths),) and labels.shape[:-1] != (len(lengths),):
        if labels.ndim != 1 or len(lengths) != 1:
            raise ValueError(
                f"{op}: got targets of shape {labels.shape}, "
                f"expected ({len(lengths)}, S) or ({sum(lengths)},)"
            )
        labels = labels[None]
    longest = max(lengths, default=0)
    is_real = arange(longest, device=counts.device) < counts[:, None]
    states = labels.new_full((len(lengths), 2 * longest + 1), blank)
    states[:, 1::2][is_real] = labels if labels.ndim == 1 else labels[:, :longest][is_real]
    return states


@fused("ctc_paths", saves_result=False)
def _all_paths(emitted: Tensor, may_skip: Tensor, frames: Tensor, counts: Tensor) -> Tensor:
    """The forward algorithm. At each frame a path stays, moves on, or skips a blank."""
    batch, states = may_skip.shape
    history = [pad(emitted.new_zeros(batch, 1), (0, states - 1), value=_NEVER)]
    for frame in emitted.unbind():
        before = pad(history[-1], (2, 0), value=_NEVER)
        ways = stack([history[-1], before[:, 1:-1], where(may_skip, before[:, :-2], _NEVER)])
        history.append(ways.logsumexp(0) + frame)
    last = pad(stack(history)[frames, arange(batch, device=frames.device)], (1, 0), value=_NEVER)
    # A path ends on the last label, or on the blank after it.
    return last.gather(1, stack([2 * counts, 2 * counts + 1], 1)).logsumexp(1)


@export
@widened
def nll_loss(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """−input[label], for an input that holds log-probabilities already."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    log_q, weight = checked_scores("nll_loss", input, weight, reduction)
    labels = checked_labels("nll_loss", log_q, target, ignore_index)
    counted = labels != ignore_index
    labels = where(counted, labels, 0)
    shares = counted.to(log_q.dtype)
    if weight is not None:
        shares = shares * take_along(weight, 0, labels)
    picked = take_along(as_rows(log_q), 1, labels[:, None]).squeeze(1)
    losses = -where(counted, picked, 0) * shares
    if reduction != "mean":
        return reduced(losses.reshape(target.shape), reduction)
    total = shares.sum()
    return losses.sum() / (total + (total == 0))
