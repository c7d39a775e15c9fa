"""Time whole training steps beside PyTorch and JAX.

python bench/cpu.py                              every workload and engine
python bench/cpu.py cnn --engines torch-tuned    one workload against one peer
"""

import argparse
import contextlib
import importlib.util
import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from engines import EAGER, ENGINES, PEERS, PYTORCH, make_step
from rounds import Worker, alternate, peak_memory, ratio
from workloads import EVERY_WORKLOAD, PROGRAMS, Step, Weights, Workload, make_batches

#: Engines and workloads that do not go together, and why.
LEFT_OUT = {
    **{
        ("jax", name): "no JAX version of this model"
        for name in ("resnet18", "resnet18-infer", *PROGRAMS)
    },
    ("torch-compile", "pinn"): "torch.compile does not take second derivatives",
    ("torch-compile", "lstm"): "torch.compile does not trace nn.LSTM",
}


def first_losses(step: Step) -> list[float]:
    return [step(dropout=False).item() for _ in range(3)]


def warm_up(step: Step) -> None:
    """A captured step is recorded three times, and then replayed."""
    for _ in range(4):
        step()


def memory(step: Step) -> int:
    return peak_memory()


def initial_weights(workload: Workload) -> Weights:
    import nnlite

    nnlite.manual_seed(0)
    return {key: x.numpy() for key, x in workload.build(nnlite.nn).state_dict().items()}


def multiply_adds(workload: Workload, x: np.ndarray) -> int:
    """The multiply-adds in one step's dense products, with no saving from any trick."""
    import nnlite

    counts = []

    def count(layer: Any, inputs: Any, output: Any) -> None:
        y = output[0] if isinstance(output, tuple) else output
        uses = y.numel() // y.shape[1 if isinstance(layer, nnlite.nn.Conv2d) else -1]
        passes = 1 if workload.optimizer is None else 2 + inputs[0].requires_grad
        counts.append(passes * uses * sum(w.numel() for w in layer.parameters() if w.ndim > 1))

    model = workload.build(nnlite.nn)
    for layer in model.modules():
        if type(layer).__name__ in ("Linear", "Conv2d", "LSTM"):
            layer.register_forward_hook(count)
    model(nnlite.from_numpy(x))
    return sum(counts)


def measure(name: str, engines: list[str], options: argparse.Namespace) -> dict[str, Any]:
    """One workload on each engine, from the same weights and batches."""
    workload = EVERY_WORKLOAD[name]
    weights, batches = initial_weights(workload), make_batches(workload, options.mnist)
    results: dict[str, dict[str, Any]] = {}
    with contextlib.ExitStack() as stack:
        workers = {}
        for engine in engines:
            start = time.perf_counter()
            job = engine, name, weights, batches, options.threads, options.autocast
            worker = Worker(options.threads, make_step, *job)
            workers[engine] = stack.enter_context(worker)
            losses = worker.apply(first_losses)
            worker.apply(warm_up)
            results[engine] = {"losses": losses, "start_up_s": time.perf_counter() - start}
            if not np.allclose(
                losses, results["nnlite"]["losses"], rtol=2e-2 if options.autocast else 2e-3
            ):
                sys.exit(
                    f"{name}: {engine}'s losses are {losses}, "
                    f"nnlite's {results['nnlite']['losses']}"
                )
        # With its kernels off a step can take seconds, and no ratio rests on it.
        slow = {engine: each for engine, each in workers.items() if engine == "nnlite-plain"}
        rivals = {engine: each for engine, each in workers.items() if engine not in slow}
        times = alternate(rivals, options.rounds, options.seconds) | alternate(slow, 1, 1)
        for engine, worker in workers.items():
            results[engine]["step_ms"] = 1e3 * statistics.median(times[engine])
            results[engine]["peak_memory_mb"] = worker.apply(memory) / 2**20

    def against(peers: tuple[str, ...], ours: str = "nnlite") -> dict[str, Any] | None:
        fastest = min(
            (p for p in peers if p in times), key=lambda p: results[p]["step_ms"], default=None
        )
        if fastest is None or ours not in times:
            return None
        return {"peer": fastest, **ratio(times[fastest], times[ours])}

    return {
        "engines": results,
        "against_fastest": against(PEERS),
        "against_pytorch": against(PYTORCH),
        "against_eager": against(EAGER),
        "captured": [against(peers, "nnlite-captured") for peers in (("nnlite",), PEERS)],
        "multiply_adds": multiply_adds(workload, batches[0][0]),
    }


def report(name: str, result: dict[str, Any]) -> None:
    print(f"\n{name}")
    for engine, each in result["engines"].items():
        print(
            f"  {engine:16}{each['step_ms']:10.3f} ms a step{each['peak_memory_mb']:7.0f} MB"
            f"{each['start_up_s']:7.1f} s to start"
        )
    comparisons = filter(
        None, [result[f"against_{who}"] for who in ("fastest", "pytorch", "eager")]
    )
    for peer, each in {each["peer"]: each for each in comparisons}.items():
        print(f"  {peer} / nnlite = {each['median']:.2f} ({each['low']:.2f} to {each['high']:.2f})")
    for each in filter(None, result["captured"]):
        spread = f"{each['low']:.2f} to {each['high']:.2f}"
        print(f"  {each['peer']} / nnlite-captured = {each['median']:.2f} ({spread})")
    sys.stdout.flush()


def main() -> None:
    import machine

    import nnlite

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", help=" ".join(EVERY_WORKLOAD))
    parser.add_argument(
        "--engines",
        nargs="*",
        choices=ENGINES,
        default=ENGINES,
        help="nnlite-plain has its kernels off, and nnlite-captured replays its step",
    )
    parser.add_argument("--autocast", action="store_true", help="in bfloat16, and without JAX")
    parser.add_argument("--mnist", help="a folder of IDX files, in place of the packaged images")
    parser.add_argument("--threads", type=int, default=nnlite.get_num_threads())
    parser.add_argument("--rounds", type=int, default=31)
    parser.add_argument("--seconds", type=float, default=0.1, help="for one engine in one round")
    parser.add_argument("--out", type=Path, default=Path("runs/bench"))
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(EVERY_WORKLOAD):
        parser.error(f"got the workloads {sorted(unknown)}, expected some of {[*EVERY_WORKLOAD]}")

    engines = []
    for engine in dict.fromkeys(["nnlite", *options.engines]):
        if options.autocast and engine == "jax":
            continue
        if importlib.util.find_spec(package := engine.partition("-")[0]):
            engines.append(engine)
        else:
            print(f"{engine}: left out, because {package} is not installed")
    peak = machine.peak_multiply_adds(options.threads)
    facts = machine.describe(options.threads)
    print(", ".join(f"{key} {value}" for key, value in facts.items()))

    results = {}
    for name in options.workloads or EVERY_WORKLOAD:
        results[name] = measure(name, [e for e in engines if (e, name) not in LEFT_OUT], options)
        # The best of several tries, because a shared machine is not always at its peak.
        peak = max(peak, machine.peak_multiply_adds(options.threads))
        report(name, results[name])
        for engine in engines:
            if (engine, name) in LEFT_OUT:
                print(f"  {engine}: {LEFT_OUT[engine, name]}")

    facts["peak_gflops"] = round(2 * peak / 1e9)
    print(f"\nDense multiply-adds, as a share of the peak of {facts['peak_gflops']} GFLOP/s")
    for name, result in results.items():
        seconds = result["engines"]["nnlite"]["step_ms"] / 1e3
        result["share_of_peak"] = result["multiply_adds"] / seconds / peak
        print(f"  {name:16}{result['share_of_peak']:5.0%}")

    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "cpu.json").write_text(
        json.dumps({"machine": facts, "workloads": results}, indent=1)
    )
    if importlib.util.find_spec("matplotlib"):
        from chart import draw_steps

        draw_steps(results, facts, options.out / "cpu.png")
    print(f"\nResults are in {options.out}")


if __name__ == "__main__":
    main()
