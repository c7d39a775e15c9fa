"""Whether nnlite's step time holds up: late in training, at ten times the batch, and beside load.

python bench/steadiness.py --mnist FOLDER
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from cpu import initial_weights
from engines import make_step
from rounds import Worker, alternate, median_seconds, ratio
from workloads import WORKLOADS, Step, make_batches, read_digits

import nnlite


def worker(name: str, batches: Any) -> Worker:
    threads = nnlite.get_num_threads()
    return Worker(
        threads, make_step, "nnlite", name, initial_weights(WORKLOADS[name]), batches, threads
    )


def train(step: Step, count: int) -> None:
    for _ in range(count):
        step()


def late_over_early(name: str, options: argparse.Namespace) -> dict[str, float]:
    """Step 3,000 over step 30. By then, the moments of dead units have decayed to denormals."""
    images, labels = read_digits(options.mnist)
    shape = WORKLOADS[name].shape
    count = len(images) // shape[0]
    used = count * shape[0]
    batches = list(
        zip(images[:used].reshape(count, *shape), labels[:used].reshape(count, -1), strict=True)
    )
    with worker(name, batches) as early, worker(name, batches) as late:
        late.apply(train, 3000)
        early.apply(train, 20)
        times = alternate({"early": early, "late": late}, rounds=7, seconds=0)
    return ratio(times["late"], times["early"])


def tenfold_over_usual(name: str, options: argparse.Namespace) -> dict[str, float]:
    """Ten times the batch over the usual one. Linear growth is 10 or less."""
    usual, tenfold = (make_batches(WORKLOADS[name], options.mnist, scale) for scale in (1, 10))
    with worker(name, usual) as small, worker(name, tenfold) as large:
        times = alternate({"usual": small, "tenfold": large}, rounds=5, seconds=0.1)
    return ratio(times["tenfold"], times["usual"])


def busy_over_alone(name: str, options: argparse.Namespace) -> dict[str, float]:
    """Beside another process that keeps a core busy, over alone."""
    alone, busy = [], []
    with worker(name, make_batches(WORKLOADS[name], options.mnist)) as subject:
        for _ in range(5):
            alone.append(subject.apply(median_seconds, 0.15))
            spin = [sys.executable, "-c", "print(flush=True)\nwhile True: pass"]
            with subprocess.Popen(spin, stdout=subprocess.PIPE) as neighbour:
                try:
                    assert neighbour.stdout and neighbour.stdout.readline()
                    busy.append(subject.apply(median_seconds, 0.15))
                finally:
                    neighbour.kill()
    return ratio(busy, alone)


TRAINED = [name for name in WORKLOADS if not name.startswith("resnet")]
CHECKS = {
    "late": (late_over_early, [name for name in TRAINED if WORKLOADS[name].inputs == "digits"]),
    "tenfold": (tenfold_over_usual, TRAINED),
    "busy": (busy_over_alone, TRAINED),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=list(CHECKS))
    parser.add_argument("--mnist", help="a folder of IDX files, in place of the packaged images")
    parser.add_argument("--out", type=Path, default=Path("runs/bench"))
    options = parser.parse_args()
    results: dict[str, dict[str, Any]] = {}
    for check in options.checks:
        measure, names = CHECKS[check]
        print(measure.__doc__)
        for name in names:
            found = results.setdefault(check, {})[name] = measure(name, options)
            print("  {:8}{median:6.2f} ({low:.2f} to {high:.2f})".format(name, **found), flush=True)
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "steadiness.json").write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
