"""Time single layers, forward and backward, beside PyTorch in whichever layout suits it best.

python bench/sweep.py                  every layer
python bench/sweep.py conv pool        those with one of these words in their name
"""

import argparse
import contextlib
import json
import statistics
import sys
from pathlib import Path
from typing import Any

import numpy as np
from rounds import Worker, alternate, median_seconds, ratio
from sweep_layers import LAYERS

#: How far the two engines' results may lie apart, relative to their norm.
TOLERANCE = 1e-4
SAMPLES = 4096


class Engine:
    """Holds one layer at a time. Calling it runs the layer forward and backward."""

    def __init__(self, name: str, threads: int) -> None:
        self.lib: Any = __import__(name)
        self.lib.set_num_threads(threads)
        if name == "torch":
            self.lib.set_flush_denormal(True)

    def prepare(self, name: str, channels_last: bool) -> None:
        """Build a layer, with the same weights, input and output gradient in either engine."""
        lib, (build, shape) = self.lib, LAYERS[name]
        random = np.random.default_rng(0)

        def noise(shape: tuple[int, ...], scale: float = 1.0, last: bool = False) -> Any:
            values = (random.random(tuple(shape), np.float32) - 0.5) * np.float32(3 * scale)
            if last and len(shape) == 4:
                values = values.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2)
            return lib.from_numpy(values)

        self.layer = build(lib)
        self.weights = list(self.layer.parameters())
        with lib.no_grad():
            for weight in self.weights:
                weight.copy_(noise(weight.shape, (len(weight) / weight.numel()) ** 0.5))
        if channels_last and lib.__name__ == "torch":
            self.layer.to(memory_format=lib.channels_last)
        self.x = noise(shape, last=channels_last).requires_grad_()
        self.grad = noise(self.forward().shape, last=channels_last)

    def forward(self) -> Any:
        y = self.layer(self.x)
        return y[0] if isinstance(y, tuple) else y

    def __call__(self) -> tuple[Any, ...]:
        y = self.forward()
        return y, *self.lib.autograd.grad(y, [self.x, *self.weights], self.grad)

    def choose_layout(self, name: str) -> bool:
        """Prepare the layer in its faster layout, and tell whether that is channels-last.

        nnlite has no choice to make: its image layers hand each other channels-last memory.
        """
        images = len(LAYERS[name][1]) == 4
        self.prepare(name, images)
        if images and self.lib.__name__ == "torch":
            last, state = median_seconds(self, 0.01), dict(vars(self))
            self.prepare(name, False)
            if median_seconds(self, 0.01) < last:
                return False
            vars(self).update(state)
        return images

    def sample_results(self) -> list[np.ndarray]:
        """The same few thousand elements of the output and of each gradient."""
        arrays, random = [each.detach().numpy() for each in self()], np.random.default_rng(1)
        return [each.flat[random.integers(0, each.size, SAMPLES)] for each in arrays]


def measure(name: str, workers: dict[str, Worker], rounds: int, seconds: float) -> dict[str, Any]:
    layouts = {key: worker.apply(Engine.choose_layout, name) for key, worker in workers.items()}
    ours, theirs = (worker.apply(Engine.sample_results) for worker in workers.values())
    error = np.max(
        [np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(ours, theirs, strict=True)]
    )
    if not error <= TOLERANCE:
        sys.exit(f"{name}: the results differ by {error:.1e}, expected at most {TOLERANCE}")
    times = alternate(workers, rounds, seconds)
    return {
        **{f"{key}_ms": 1e3 * statistics.median(each) for key, each in times.items()},
        "torch_channels_last": layouts["torch"],
        "difference": float(error),
        "ratio": ratio(times["torch"], times["nnlite"]),
    }


def main() -> None:
    import machine

    import nnlite

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("words", nargs="*")
    parser.add_argument("--threads", type=int, default=nnlite.get_num_threads())
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=0.04, help="for one engine in one round")
    parser.add_argument("--out", type=Path, default=Path("runs/bench"))
    options = parser.parse_args()
    names = [name for name in LAYERS if any(word in name for word in options.words or [""])]
    if not names:
        parser.error(f"got the words {options.words}, expected a part of one of {list(LAYERS)}")

    facts, results = machine.describe(options.threads), {}
    print(", ".join(f"{key} {value}" for key, value in facts.items()))
    print(f"\n{'':44}{'nnlite ms':>10}{'torch ms':>10}  torch / nnlite")
    with contextlib.ExitStack() as stack:
        workers = {
            key: stack.enter_context(Worker(options.threads, Engine, key, options.threads))
            for key in ("nnlite", "torch")
        }
        for name in names:
            row = results[name] = measure(name, workers, options.rounds, options.seconds)
            spread = "{median:.2f} ({low:.2f} to {high:.2f})".format(**row["ratio"])
            print(f"{name:44}{row['nnlite_ms']:10.3f}{row['torch_ms']:10.3f}  {spread}", flush=True)

    ratios = {name: row["ratio"]["median"] for name, row in results.items()}
    mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
    print(f"\nGeometric mean {mean:.2f} over {len(ratios)}; lowest {ratios[worst]:.2f} ({worst})")
    options.out.mkdir(parents=True, exist_ok=True)
    summary = {"machine": facts, "geometric_mean": mean, "layers": results}
    (options.out / "sweep.json").write_text(json.dumps(summary, indent=1))
    print(f"Results are in {options.out}")


if __name__ == "__main__":
    main()
