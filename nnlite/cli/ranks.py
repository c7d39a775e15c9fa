"""`--distributed`: the same run on every process that `mpiexec` starts."""

from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from nnlite.cli.messages import flag
from nnlite.distributed import DataParallel, ParameterServer, get_rank, get_world_size
from nnlite.distributed.world import world

BATCHES_PER_PUSH, WARM_UP = 5, 20


def leads(args: Namespace) -> bool:
    """Whether this process is the one that talks and writes. It joins the job, if there is one."""
    for option in ("batches_per_push", "max_age", "warm_up"):
        if getattr(args, option) is not None and args.distributed != "async":
            raise ValueError(f"{flag(option)} goes with --distributed async")
    return args.distributed is None or get_rank() == 0


def from_leader(args: Namespace, value: Any) -> Any:
    """Rank 0's plain value, since only that one reads the run's folder."""
    if args.distributed is None:
        return value
    return world().gather_plain("the start of the command", value)[0]


def make_team(
    args: Namespace, saved: Mapping[str, Any]
) -> tuple[DataParallel | ParameterServer | None, int]:
    """The Trainer's `distributed`, and the number of batches in one update.

    `saved` holds the settings of the run that is resumed.
    """
    if args.distributed is None:
        return None, 1
    if args.distributed == "async":
        count = args.batches_per_push or BATCHES_PER_PUSH
        warm_up = WARM_UP if args.warm_up is None else args.warm_up
        return ParameterServer(count, args.max_age, warm_up), count
    # A resumed run keeps the size of its updates, and so its schedule, on any number of ranks.
    count = saved.get("batches_per_update") or get_world_size()
    return DataParallel(count), count


def facts(team: DataParallel | ParameterServer | None) -> dict[str, Any]:
    """What the summary says about the team."""
    if isinstance(team, ParameterServer):
        return {
            "ranks": get_world_size(),
            "pushes_applied": team.applied,
            "pushes_dropped": team.dropped,
        }
    return {} if team is None else {"ranks": get_world_size()}
