"""Optimizers and schedules by name, and how long to train."""

import math
from collections.abc import Callable, Iterable

from nnlite import Tensor, optim
from nnlite.optim import lr_scheduler
from nnlite.optim.lr_scheduler import LRScheduler
from nnlite.runs.options import Options

#: Each optimizer, and a rate at which it trains all the models.
OPTIMIZERS: dict[str, tuple[Callable[..., optim.Optimizer], float]] = {
    "adam": (optim.Adam, 2e-3),
    "adamw": (optim.AdamW, 2e-3),
    "sgd": (optim.SGD, 0.05),
    "adagrad": (optim.Adagrad, 5e-3),
    "adadelta": (optim.Adadelta, 1.0),
    "rmsprop": (optim.RMSprop, 5e-4),
}
#: These are laid out over the whole run, so its length cannot change on the way.
FITTED_SCHEDULES = ("cosine", "one-cycle")
SCHEDULES = ("sawtooth", "constant", "inverse-time", "step", "exponential", *FITTED_SCHEDULES)
DECAY_STEPS, GAMMA, MOMENTUM = 500, 0.5, 0.9


def fill_in_defaults(options: Options) -> None:
    """Set the options that depend on the optimizer or the schedule, and refuse idle ones."""
    options.require("optimizer", list(OPTIMIZERS))
    options.require("schedule", SCHEDULES)
    options.lr = options.lr or OPTIMIZERS[options.optimizer][1]
    stepped = ("step", "exponential")
    for option, chooser, defaults in (
        ("momentum", "optimizer", {"sgd": MOMENTUM, "rmsprop": 0.0}),
        ("decay_steps", "schedule", dict.fromkeys(("inverse-time", *stepped), DECAY_STEPS)),
        ("gamma", "schedule", dict.fromkeys(stepped, GAMMA)),
    ):
        chosen = getattr(options, chooser)
        if getattr(options, option) is None:
            setattr(options, option, defaults.get(chosen))
        elif chosen not in defaults:
            raise ValueError(
                f"`{option}=` goes with `{chooser}=` {' or '.join(defaults)}, not {chosen}"
            )


def usual_length(model: str, samples: int, classifies: bool) -> tuple[int, int]:
    """A batch size and a number of epochs. A small table needs many passes, and a large one few."""
    if model != "tabular":
        return 64, 3
    batch_size = min(max(2 ** round(math.log2(samples) / 2), 16), 1024)
    # Classes overfit sooner than amounts do.
    return batch_size, min(max(round(200 / samples**0.25), 5), 25 if classifies else 50)


def make_optimizer(options: Options, params: Iterable[Tensor]) -> optim.Optimizer:
    momentum = {} if options.momentum is None else {"momentum": options.momentum}
    kind = OPTIMIZERS[options.optimizer][0]
    return kind(params, lr=options.lr, weight_decay=options.weight_decay, **momentum)


def make_scheduler(
    options: Options, optimizer: optim.Optimizer, epochs: int, batches: int, stride: int
) -> LRScheduler | None:
    """A scheduler that counts `batches` in an epoch, and `stride` in one of `decay_steps`."""
    decay_steps = stride * (options.decay_steps or 0)
    steps, gamma, lr = epochs * batches, options.gamma or GAMMA, optimizer.defaults["lr"]
    match options.schedule:
        case "sawtooth":
            # Every epoch ends on settled weights, so the run's length need not be known.
            return lr_scheduler.LambdaLR(
                optimizer, lambda t: (1 - t % batches / batches) / (1 + t // batches) ** 0.5
            )
        case "inverse-time":
            return lr_scheduler.InverseTimeLR(optimizer, 1 / decay_steps)
        case "step":
            return lr_scheduler.StepLR(optimizer, decay_steps, gamma)
        case "exponential":
            return lr_scheduler.ExponentialLR(optimizer, gamma ** (1 / decay_steps))
        case "cosine":
            return lr_scheduler.CosineAnnealingLR(optimizer, steps)
        case "one-cycle":
            return lr_scheduler.OneCycleLR(optimizer, lr, steps, cycle_momentum=False)
    return None
