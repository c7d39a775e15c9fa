"""The data loader's time, as a ratio of PyTorch's: python bench/loading.py"""

import statistics
from functools import partial

import numpy as np
import torch
from rounds import median_seconds

import nnlite

ROUNDS, SECONDS = 5, 0.05


def samples(engine, count, *shape):
    return [(engine.ones(shape), i) for i in range(count)]


def collating(engine, *shape):
    return partial(engine.utils.data.default_collate, samples(engine, 64, *shape))


def one_pass(dataset, engine, **options):
    loader = engine.utils.data.DataLoader(dataset, shuffle=True, **options)
    return lambda: sum(1 for _ in loader)


class Noise:
    """Samples that take about a millisecond each, as a small photograph does."""

    def __len__(self):
        return 256

    def __getitem__(self, index):
        return np.random.standard_normal((3, 128, 128)).astype(np.float32)


CASES = {
    "collate 64 of (10,)": lambda engine: collating(engine, 10),
    "collate 64 of (3, 32, 32)": lambda engine: collating(engine, 3, 32, 32),
    "a pass, batches of 64": lambda e: one_pass(samples(e, 2048, 1, 28, 28), e, batch_size=64),
    "a pass, batches of 1": lambda e: one_pass(samples(e, 128, 1, 28, 28), e),
    "slow samples": lambda e: one_pass(Noise(), e, batch_size=16),
    "slow samples, 2 workers": lambda e: one_pass(Noise(), e, batch_size=16, num_workers=2),
}

if __name__ == "__main__":
    for name, make in CASES.items():
        calls = make(nnlite), make(torch)
        times = [[median_seconds(call, SECONDS) for call in calls] for _ in range(ROUNDS)]
        ours = statistics.median(a for a, _ in times)
        ratio = statistics.median(b / a for a, b in times)
        print(f"{name:28} {ours * 1e3:8.3f} ms   PyTorch's time over nnlite's: {ratio:.2f}")
