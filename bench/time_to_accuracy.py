"""Seconds of training until the `cnn` workload reaches 99% on MNIST's test set, beside PyTorch.

    python bench/time_to_accuracy.py FOLDER

Both engines start from the same weights and see the same batches. They take turns, a third of an
epoch at a time, and the tests between turns are not timed.
"""

import argparse
import contextlib
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
from cpu import initial_weights
from rounds import Worker
from workloads import WORKLOADS, Weights, cnn, read_digits

BATCH, TURN, RATE = 64, 312, 1e-3


class Run:
    def __init__(self, engine: str, weights: Weights, folder: str, threads: int, seed: int) -> None:
        self.lib = lib = __import__(engine)
        lib.set_num_threads(threads)
        lib.manual_seed(seed)
        self.model = cnn(lib.nn)
        self.model.load_state_dict({key: lib.from_numpy(value) for key, value in weights.items()})
        hints = {}
        if engine == "torch":
            lib.set_flush_denormal(True)
            self.model.to(memory_format=lib.channels_last)
            hints = {"fused": True}
        self.optimizer = lib.optim.Adam(self.model.parameters(), RATE, **hints)
        self.train, self.test = read_digits(folder), read_digits(folder, "t10k")

    def turn(self, rows: np.ndarray) -> tuple[float, float]:
        """Train on these batches of rows. Returns the seconds that took, and the test accuracy."""
        lib, (images, labels) = self.lib, self.train
        self.model.train()
        start = time.perf_counter()
        for batch in rows:
            self.optimizer.zero_grad()
            logits = self.model(lib.from_numpy(images[batch, None]))
            lib.nn.functional.cross_entropy(logits, lib.from_numpy(labels[batch])).backward()
            self.optimizer.step()
        seconds = time.perf_counter() - start
        self.model.eval()
        with lib.no_grad():
            parts = lib.from_numpy(self.test[0][:, None]).split(250)
            guesses = np.concatenate([self.model(part).argmax(1).numpy() for part in parts])
        return seconds, float((guesses == self.test[1]).mean())


def main() -> None:
    import nnlite

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", help="MNIST's four IDX files")
    parser.add_argument("--accuracy", type=float, default=0.99)
    parser.add_argument("--epochs", type=int, default=5, help="when to give up")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("runs/bench"))
    options = parser.parse_args()

    random, count = np.random.default_rng(options.seed), len(read_digits(options.folder)[1])
    order = np.concatenate([random.permutation(count) for _ in range(options.epochs)])
    turns = order[: len(order) - len(order) % (TURN * BATCH)].reshape(-1, TURN, BATCH)
    threads, weights = nnlite.get_num_threads(), initial_weights(WORKLOADS["cnn"])
    results: dict[str, Any] = {}
    with contextlib.ExitStack() as stack:
        workers = {
            engine: stack.enter_context(
                Worker(threads, Run, engine, weights, options.folder, threads, options.seed)
            )
            for engine in ("nnlite", "torch")
        }
        for worker in workers.values():
            worker.apply(Run.turn, turns[0, :0])  # Waits until it has started.
        for number, rows in enumerate(turns, 1):
            for engine, worker in workers.items():
                so_far = results.get(engine, {"seconds": 0, "reached": False})
                if not so_far["reached"]:
                    seconds, accuracy = worker.apply(Run.turn, rows)
                    results[engine] = {
                        "steps": number * TURN,
                        "seconds": so_far["seconds"] + seconds,
                        "accuracy": accuracy,
                        "reached": accuracy >= options.accuracy,
                    }
                    print(
                        "{:7}{steps:6} steps{seconds:7.1f} s  {accuracy:.2%}".format(
                            engine, **results[engine]
                        ),
                        flush=True,
                    )
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "time_to_accuracy.json").write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
