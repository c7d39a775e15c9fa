"""Per-sample gradients of the MNIST CNN: `vmap(grad(loss))` in nnlite and in PyTorch, in turns.

python bench/per_sample.py
"""

import argparse
import statistics
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from workloads import cnn

import nnlite


def gradients_in(library: ModuleType, weights: Any, images: Any, labels: Any) -> Any:
    """A function that finds each image's gradients. It takes whether dropout is on."""
    func, model = library.func, cnn(library.nn)
    params = {name: library.tensor(array) for name, array in weights.items()}
    batch = library.tensor(images), library.tensor(labels)

    def loss(params: Any, image: Any, label: Any) -> Any:
        scores = func.functional_call(model, params, (image[None],))
        return library.nn.functional.cross_entropy(scores, label[None])

    def run(training: bool = True) -> Any:
        model.train(training)
        return func.vmap(func.grad(loss), (None, 0, 0), randomness="different")(params, *batch)

    return run


def seconds(run: Callable[[], Any]) -> float:
    time.sleep(0.1)  # Lets the other library's threads stop spinning.
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def main() -> None:
    import torch

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=7)
    args, rng = parser.parse_args(), np.random.default_rng(0)
    nnlite.manual_seed(0)
    weights = {name: x.numpy() for name, x in cnn(nnlite.nn).state_dict().items()}
    data = rng.random((args.batch, 1, 28, 28), np.float32), rng.integers(10, size=args.batch)
    ours, theirs = (gradients_in(library, weights, *data) for library in (nnlite, torch))
    expected = theirs(False)
    for name, found in ours(False).items():
        # Rounding may move a ReLU's or a pool's choice in a sample, so the median one decides.
        pairs = zip(found.numpy(), expected.pop(name).numpy(), strict=True)
        error = statistics.median(abs(a - b).max() / abs(b).max() for a, b in pairs)
        if not error < 1e-4:
            raise SystemExit(f"{name}: the gradients differ from PyTorch's by {error:.1e}")
    del found, pairs
    times = [(seconds(ours), seconds(theirs)) for _ in range(args.rounds + 1)][1:]
    own, peer = map(statistics.median, zip(*times, strict=True))
    ratios = [b / a for a, b in times]
    print(f"nnlite {own * 1e3:.0f} ms, PyTorch {peer * 1e3:.0f} ms")
    print(f"speed ratio {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
