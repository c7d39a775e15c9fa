"""What the Trainer costs: its step against a bare loop's, and its memory over many steps.

python bench/trainer_overhead.py [--model mlp] [--rounds 700] [--memory-steps 10000]
"""

import argparse
import itertools
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rounds import peak_memory
from workloads import WORKLOADS, make_batches

import nnlite
from nnlite import nn, optim, train

STEPS_A_ROUND = 5


def set_up(name: str, out: str) -> tuple[train.Trainer, Any, Iterator[Any]]:
    """A Trainer as one would use it, with a metric and its logs; its loss; and endless batches."""
    nnlite.manual_seed(0)
    workload = WORKLOADS[name]
    model, loss = workload.build(nn), workload.loss(nn)
    metric = train.Accuracy() if isinstance(workload.target, int) else train.MSE()
    optimizer = workload.make_optimizer(optim, model.parameters())
    batches = [tuple(map(nnlite.from_numpy, batch)) for batch in make_batches(workload)]
    return train.Trainer(model, loss, optimizer, [metric], out=out), loss, itertools.cycle(batches)


def overhead(name: str, rounds: int, out: str) -> None:
    """Both take turns on one model. The bare loop runs while the Trainer waits for a batch."""
    trainer, loss, batches = set_up(name, out)
    model, optimizer, params = trainer.model, trainer.optimizer, list(trainer.model.parameters())
    assert optimizer is not None
    bare: list[float] = []
    trained: list[float] = []

    def bare_step(x: nnlite.Tensor, y: nnlite.Tensor) -> None:
        optimizer.zero_grad()
        loss(model(x), y).backward()
        nn.utils.get_total_norm([param.grad for param in params]).item()
        optimizer.step()

    def in_turns() -> Iterator[Any]:
        for _ in range(1 + rounds):
            start = time.perf_counter()
            for batch in itertools.islice(batches, STEPS_A_ROUND):
                bare_step(*batch)
            middle = time.perf_counter()
            yield from itertools.islice(batches, STEPS_A_ROUND)
            bare.append((middle - start) / STEPS_A_ROUND)
            trained.append((time.perf_counter() - middle) / STEPS_A_ROUND)

    trainer.fit(in_turns(), epochs=1)
    del bare[0], trained[0]  # The first round loads the kernels.
    added = [100 * (ours / theirs - 1) for ours, theirs in zip(trained, bare, strict=True)]
    low, middle, high = statistics.quantiles(added, n=4)
    print(
        f"{name}: bare loop {statistics.median(bare) * 1e3:.3f} ms, "
        f"Trainer {statistics.median(trained) * 1e3:.3f} ms a step. It adds {middle:.1f}% "
        f"(the middle half of {rounds} rounds: {low:.1f}% to {high:.1f}%), "
        f"and {100 * (sum(trained) / sum(bare) - 1):.1f}% to the total"
    )
    start = time.perf_counter()
    trainer.save(path := Path(out, "timed.safetensors"))
    seconds, size = time.perf_counter() - start, path.stat().st_size
    print(f"{name}: a checkpoint of {size / 1e6:.1f} MB takes {seconds * 1e3:.0f} ms")


def memory(steps: int, out: str) -> None:
    """Epochs of 500 steps on the small model, each with a validation and a checkpoint."""
    trainer, _, batches = set_up("small", out)
    epoch, peaks = list(itertools.islice(batches, 500)), []
    for share in (0.1, 0.5, 1):
        trainer.fit(epoch, epoch[:10], steps=round(share * steps))
        peaks.append(f"{peak_memory() / 1e6:.1f} MB after step {trainer.progress.step}")
    print("small: peak memory is", ", ".join(peaks))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    trainable = [name for name, workload in WORKLOADS.items() if workload.optimizer]
    parser.add_argument("--model", choices=trainable, default="mlp")
    parser.add_argument("--rounds", type=int, default=700, help="of 5 steps each; 0 skips them")
    parser.add_argument("--memory-steps", type=int, default=10_000, help="0 skips this part")
    options = parser.parse_args()
    if options.rounds == 1:
        parser.error("--rounds: got 1, expected 0, or at least 2")
    with tempfile.TemporaryDirectory() as folder:
        if options.memory_steps:  # First, or the larger model would set the peak.
            memory(options.memory_steps, f"{folder}/memory")
        if options.rounds:
            overhead(options.model, options.rounds, f"{folder}/overhead")


if __name__ == "__main__":
    main()
