"""Optimizers and schedules by name."""

from argparse import Namespace
from collections.abc import Callable, Iterable

from nnlite import Tensor, optim
from nnlite.cli.messages import flag
from nnlite.optim import lr_scheduler
from nnlite.optim.lr_scheduler import LRScheduler

#: Each optimizer, and a rate at which it trains both models.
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


def fill_in_defaults(args: Namespace) -> None:
    """Set the options that depend on the optimizer or the schedule, and refuse idle ones."""
    args.lr = args.lr or OPTIMIZERS[args.optimizer][1]
    stepped = ("step", "exponential")
    for option, chooser, defaults in (
        ("momentum", "optimizer", {"sgd": MOMENTUM, "rmsprop": 0.0}),
        ("decay_steps", "schedule", dict.fromkeys(("inverse-time", *stepped), DECAY_STEPS)),
        ("gamma", "schedule", dict.fromkeys(stepped, GAMMA)),
    ):
        chosen = getattr(args, chooser)
        if getattr(args, option) is None:
            setattr(args, option, defaults.get(chosen))
        elif chosen not in defaults:
            raise ValueError(
                f"{flag(option)} goes with {flag(chooser)} {' or '.join(defaults)}, not {chosen}"
            )


def make_optimizer(args: Namespace, params: Iterable[Tensor]) -> optim.Optimizer:
    momentum = {} if args.momentum is None else {"momentum": args.momentum}
    kind = OPTIMIZERS[args.optimizer][0]
    return kind(params, lr=args.lr, weight_decay=args.weight_decay, **momentum)


def make_scheduler(
    args: Namespace, optimizer: optim.Optimizer, batches: int, stride: int = 1
) -> LRScheduler | None:
    """A scheduler that counts `batches` in an epoch, and `stride` in one of --decay-steps."""
    decay_steps = stride * (args.decay_steps or 0)
    steps = args.epochs * batches
    match args.schedule:
        case "sawtooth":
            # Every epoch ends on settled weights, so the run's length need not be known.
            return lr_scheduler.LambdaLR(
                optimizer, lambda t: (1 - t % batches / batches) / (1 + t // batches) ** 0.5
            )
        case "inverse-time":
            return lr_scheduler.InverseTimeLR(optimizer, 1 / decay_steps)
        case "step":
            return lr_scheduler.StepLR(optimizer, decay_steps, args.gamma)
        case "exponential":
            return lr_scheduler.ExponentialLR(optimizer, args.gamma ** (1 / decay_steps))
        case "cosine":
            return lr_scheduler.CosineAnnealingLR(optimizer, steps)
        case "one-cycle":
            return lr_scheduler.OneCycleLR(optimizer, args.lr, steps, cycle_momentum=False)
    return None
