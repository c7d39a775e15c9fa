"""Measure data parallelism on this machine.

    python bench/scaling.py            needs mpi4py and mpiexec, and two cores

Two ranks of one thread each take turns: rank 0 trains alone while rank 1 sleeps, both train apart
with no communication, which is the most that the machine allows, and both train together.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from rounds import ratio
from workloads import WORKLOADS, make_batches

import nnlite
from nnlite import distributed, nn, optim, train
from nnlite.distributed.world import world


def measure(name: str, options: argparse.Namespace) -> dict[str, Any]:
    workload = WORKLOADS[name]
    batches = [
        tuple(map(nnlite.from_numpy, batch))
        for batch in make_batches(workload, options.mnist, options.scale)
    ]

    def trainer(team: Any) -> train.Trainer:
        nnlite.manual_seed(0)
        model = workload.build(nn)
        optimizer = workload.make_optimizer(optim, model.parameters())
        return train.Trainer(model, workload.loss(nn), optimizer, distributed=team, verbose=False)

    class Stopwatch(train.Callback):
        def on_step(self, trainer: train.Trainer) -> None:
            ticks.append(time.perf_counter())

    def step_seconds(run: train.Trainer) -> float:
        ticks.clear()
        run.callbacks = (*run.callbacks, Stopwatch())
        run.fit(batches[: len(batches) // 2 * 2], steps=run.progress.step + options.steps)
        run.callbacks = run.callbacks[:-1]
        return float(np.median(np.diff(ticks)))

    ticks: list[float] = []
    alone, together = trainer(None), trainer(distributed.DataParallel())
    gradient = distributed.get_parameters(alone.model).numpy() * 0
    times: dict[str, list[float]] = {"alone": [], "apart": [], "together": [], "sum": []}
    for _ in range(options.rounds):
        times["alone"].append(step_seconds(alone) if distributed.get_rank() == 0 else 1)
        world().gather_plain("a turn")
        times["apart"].append(max(world().gather_plain("a turn", step_seconds(alone))))
        times["together"].append(step_seconds(together))
        world().gather_plain("a turn")
        start = time.perf_counter()
        world().sum(gradient)
        times["sum"].append(time.perf_counter() - start)
    return {
        **{f"{key}_ms": 1e3 * statistics.median(each) for key, each in times.items()},
        "gradient_bytes": gradient.nbytes,
        "ceiling": ratio([2 * each for each in times["alone"]], times["apart"]),
        "speed_up": ratio([2 * each for each in times["alone"]], times["together"]),
    }


def report(name: str, result: dict[str, Any]) -> None:
    print(
        f"{name}: a step takes {result['alone_ms']:.1f} ms alone and "
        f"{result['together_ms']:.1f} ms on two ranks"
    )
    print(f"  summing {result['gradient_bytes'] / 1e6:.1f} MB takes {result['sum_ms']:.1f} ms")
    print(
        "  samples a second: {median:.2f} times one rank's ({low:.2f} to {high:.2f})".format(
            **result["speed_up"]
        )
    )
    print(
        "  with no communication: {median:.2f} ({low:.2f} to {high:.2f})".format(
            **result["ceiling"]
        )
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=["cnn", "mlp"])
    parser.add_argument("--mnist", help="a folder of IDX files, in place of the packaged images")
    parser.add_argument("--scale", type=int, default=1, help="times the usual batch, for each rank")
    parser.add_argument("--rounds", type=int, default=31)
    parser.add_argument("--steps", type=int, default=8, help="in one turn")
    parser.add_argument("--out", type=Path, default=Path("runs/bench"))
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.as_rank:
        launcher = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which(
            "mpiexec"
        )
        if launcher is None:
            sys.exit("scaling.py needs mpiexec: pip install mpi4py mpich")
        sys.exit(subprocess.call([launcher, "-n", "2", sys.executable, *sys.argv, "--as-rank"]))

    leads = distributed.get_rank() == 0
    nnlite.set_num_threads(1)
    results = {name: measure(name, options) for name in options.workloads}
    if leads:
        for name, result in results.items():
            report(name, result)
        options.out.mkdir(parents=True, exist_ok=True)
        (options.out / "scaling.json").write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
