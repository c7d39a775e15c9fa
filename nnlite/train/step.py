"""One update: the backward passes, the checks and the clipping, and then the optimizer's step."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from nnlite.core.device import Array
from nnlite.core.grad_mode import no_grad
from nnlite.nn.utils import clip_grad
from nnlite.train import finite
from nnlite.train.batches import Indexed
from nnlite.train.logs import Step
from nnlite.train.metrics import RunningMetrics
from nnlite.train.objective import nonzero
from nnlite.train.state import TrainState


def backward(
    state: TrainState, batches: Sequence[Indexed], on_batch: Callable[..., Any], scale: float = 1
) -> RunningMetrics:
    """Give the parameters `scale` times the gradient of the batches as one, and measure them."""
    if not state.model.training:
        state.model.train()
    state.require_optimizer().zero_grad()
    figures = RunningMetrics(state.metrics)
    weighted = len(batches) > 1 and not state.objective.sums
    for indices, batch in batches:
        figures.samples += int(state.count_samples(batch))
        outcome = state.objective.backward(batch, scale, weighted, state.captured)
        figures.add(outcome)
        state.first_batch = state.first_batch or (batch, outcome.total / nonzero(outcome.weight))
        on_batch(indices, outcome.sample_losses)
    if weighted:
        for param in state.trained_parameters():
            if param.grad is not None:
                param.grad.div_(nonzero(figures.sums["loss"][1]))
    return figures


def check_and_clip(state: TrainState, figures: RunningMetrics) -> Array:
    """The last part of a step that can be taken back. Returns the norm before clipping."""
    params, step = state.trained_parameters(), state.progress.step + 1
    grads = [grad for param in params if (grad := param.grad) is not None]
    if not grads and step == 1:
        raise ValueError(
            "Trainer: none of the optimizer's parameters got a gradient. "
            "Make it from this model's parameters()"
        )
    norm = clip_grad.get_total_norm(grads)
    finite.check_step(step, figures.sums["loss"][0], norm.array)
    state.buffers.check(step, only_changed=True)

    each_value, each_tensor, total = state.clipping.values()
    if each_value:
        clip_grad.clip_grad_value_(params, each_value)
    if each_tensor:
        clip_grad.clip_grad_norm_per_tensor_(params, each_tensor)
    if total:
        left = clip_grad.get_total_norm(grads) if each_value or each_tensor else norm
        clip_grad.clip_grads_with_norm_(params, total, left)
    state.hooks.call("on_gradients", state)
    return norm.array


def update(state: TrainState, figures: RunningMetrics, norm: Array, started: float) -> None:
    """Step the optimizer, count and log the step, and move the schedule on."""
    progress, rate = state.progress, state.learning_rate()
    state.require_optimizer().step()
    progress.step += 1
    progress.samples += figures.samples
    place = progress.step, progress.epoch + 1, progress.samples
    seconds = time.perf_counter() - started
    if state.steps.add(Step(place, figures.sums["loss"], rate, norm, figures.samples, seconds)):
        state.log_steps()
    state.hooks.holding(state.schedule.after_step, figures.samples)


@no_grad()
def diverged(state: TrainState) -> bool:
    """Whether the weights now do far worse on the first batch than they did at the start.

    If so, they are the cause of a value that is not finite, and if not, the data is.
    """
    if state.first_batch is None:
        return True
    batch, before = state.first_batch
    bar = 10 * max(abs(x) for x in [before, *(row["loss"] for row in state.progress.epochs[:1])])
    outcome = state.objective(batch)
    return not outcome.total / nonzero(outcome.weight) <= bar
