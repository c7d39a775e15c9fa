"""Time ops and whole training steps on the CPU and on the GPU, over a range of batch sizes.

python bench/cpu_vs_gpu.py                          everything
python bench/cpu_vs_gpu.py cnn op:conv2d --batches 64 512
"""

import argparse
import importlib
import importlib.util
import json
import math
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gpu_cases import OPS, STEPS, make_job, sample_size, uses_cudnn
from rounds import median_seconds
from workloads import WORKLOADS

import nnlite
from nnlite_kernels import cpu, settings

#: For each engine, its milliseconds, or the reason why there are none.
Row = dict[str, float | str]

MOST_INPUTS = 1 << 25
TOO_SLOW, WRONG, FAILED, NO_CLOCK = "too slow", "WRONG", "FAILED", "emulated"


class Engine(NamedTuple):
    library: str
    device: str
    kernels: bool = True
    #: Another way to convolve: our implicit product, or cuDNN in TF32, which is PyTorch's default.
    other_way: bool = False


ENGINES = {
    "NumPy": Engine("nnlite", "cpu", kernels=False),
    "CPU kernels": Engine("nnlite", "cpu"),
    "CuPy": Engine("nnlite", "cuda", kernels=False),
    "CUDA kernels": Engine("nnlite", "cuda"),
    "CUDA implicit": Engine("nnlite", "cuda", other_way=True),
    "PyTorch GPU": Engine("torch", "cuda"),
    "PyTorch TF32": Engine("torch", "cuda", other_way=True),
}


def absences() -> dict[str, str]:
    """The engines that cannot run here, each with its reason."""
    if not nnlite.cuda.is_available():
        reason = f"the GPU is {nnlite.cuda.describe()}"
        return {name: reason for name, engine in ENGINES.items() if engine.device == "cuda"}
    theirs = [name for name, engine in ENGINES.items() if engine.library == "torch"]
    if importlib.util.find_spec("torch") is None:
        return dict.fromkeys(theirs, "PyTorch is not installed")
    import torch

    torch.backends.cudnn.benchmark = True  # It may search for its fastest method.
    return {} if torch.cuda.is_available() else dict.fromkeys(theirs, "this PyTorch finds no GPU")


def gpu_seconds(call: Callable[[], object], seconds: float) -> float:
    """The median time of a call within a run of them, by events on the default stream.

    The host may run ahead, as it does in training, and a GPU that waits for it counts as busy.
    """
    import cupy

    def run(count: int) -> float:
        start, stop = cupy.cuda.Event(), cupy.cuda.Event()
        nnlite.cuda.synchronize()
        start.record()
        for _ in range(count):
            call()
        stop.record()
        stop.synchronize()
        return float(cupy.cuda.get_elapsed_time(start, stop)) / 1e3 / count

    run(2)  # Compiles what the check has not, and fills the memory pool.
    if math.isnan(once := run(1)):
        return once
    return statistics.median(run(math.ceil(seconds / 5 / once)) for _ in range(5))


def agree(found: list[Any], expected: list[Any]) -> bool:
    return all(
        a.shape == b.shape and np.linalg.norm(a - b) <= 2e-3 * np.linalg.norm(b)
        for a, b in zip(found, expected, strict=True)
    )


def measure(name: str, batch: int, engines: list[str], seconds: float) -> Row:
    """An engine is timed only once its results agree with those of the first one."""
    row: Row = {}
    expected = None
    for label in engines:
        engine = ENGINES[label]
        lib = importlib.import_module(engine.library)
        were_enabled, settings.enabled = settings.enabled, engine.kernels
        if engine.library == "torch":
            lib.backends.cudnn.allow_tf32 = engine.other_way
        was_implicit, settings.implicit_convolution = (
            settings.implicit_convolution,
            engine.other_way,
        )
        time.sleep(0.05)  # Lets the last engine's threads stop spinning.
        try:
            job = make_job(name, batch, lib, engine.device)
            found = [x.detach().cpu().numpy() for x in job.results()]
            if agree(found, expected := expected or found):
                taken = (median_seconds if engine.device == "cpu" else gpu_seconds)(
                    job.call, seconds
                )
                row[label] = NO_CLOCK if math.isnan(taken) else 1e3 * taken
            else:
                row[label] = WRONG
        except (MemoryError, getattr(lib, "OutOfMemoryError", MemoryError)):
            row[label] = "no memory"
        except Exception:  # The other cells are still worth having.
            traceback.print_exc()
            row[label] = FAILED
        finally:
            settings.enabled, settings.implicit_convolution, job = were_enabled, was_implicit, None
        if engine.device == "cuda":
            lib.cuda.empty_cache()  # Each library keeps a pool that the other cannot use.
    return row


def sweep(name: str, engines: list[str], options: argparse.Namespace) -> dict[int, Row]:
    """An engine drops out at the batch size where a call would outlast the limit."""
    rows: dict[int, Row] = {}
    engines = [e for e in engines if uses_cudnn(name) or not ENGINES[e].other_way]
    for batch in sorted(set(options.batches)):
        if batch * sample_size(name) > MOST_INPUTS:
            break
        on_cpu = (e for e in engines if ENGINES[e].device == "cpu")
        slow = [e for e in on_cpu if forecast(rows, e, batch) > 1e3 * options.limit]
        row = measure(name, batch, [e for e in engines if e not in slow], options.seconds)
        rows[batch] = row | dict.fromkeys(slow, TOO_SLOW)
    return rows


def forecast(rows: dict[int, Row], engine: str, batch: int) -> float:
    """The engine's milliseconds at this size, on the line through its last two times."""
    known = [(n, ms) for n, row in rows.items() if isinstance(ms := row[engine], float)]
    if len(known) < 2:
        return known[0][1] if known else 0
    (small, before), (large, after) = known[-2:]
    return after + max(after - before, 0) * (batch - large) / (large - small)


def overtaking(rows: dict[int, Row]) -> int | None:
    """The batch size from which our CUDA kernels beat our CPU kernels, wherever both were timed."""
    first = None
    for batch, row in rows.items():
        on_cpu, on_gpu = row.get("CPU kernels"), row.get("CUDA kernels")
        if isinstance(on_cpu, float) and isinstance(on_gpu, float):
            first = (first or batch) if on_gpu < on_cpu else None
    return first


def table(name: str, rows: dict[int, Row]) -> str:
    def cell(value: float | str) -> str:
        return f"{value:>14}" if isinstance(value, str) else f"{value:14.3f}"

    lines = [f"\n{name + ', ms':22}" + "".join(map(cell, ENGINES))]
    for batch, row in rows.items():
        lines.append(f"  batch {batch:<14}" + "".join(cell(row.get(e, "-")) for e in ENGINES))
    if first := overtaking(rows):
        lines.append(f"  The GPU is ahead from batch {first}.")
    return "\n".join(lines)


def parse(arguments: list[str] | None) -> argparse.Namespace:
    known = [*OPS, *(name for name, workload in WORKLOADS.items() if workload.optimizer)]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", default=[*STEPS, *OPS], help=" ".join(known))
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8, 64, 512, 4096])
    parser.add_argument("--seconds", type=float, default=0.1, help="for one cell of the table")
    parser.add_argument("--limit", type=float, default=1, help="seconds for one call on the CPU")
    parser.add_argument("--out", type=Path, default=Path("runs/bench"))
    options = parser.parse_args(arguments)
    if unknown := set(options.cases) - set(known):
        parser.error(f"got the cases {sorted(unknown)}, expected some of {known}")
    if min(options.batches) < 1 or not options.seconds > 0:
        parser.error("expected --batches and --seconds above 0")
    return options


def main(arguments: list[str] | None = None) -> int:
    options, absent, started = parse(arguments), absences(), time.perf_counter()
    host = cpu.describe()
    machine = {
        "cpu": f"{host['cpu']}, {host['threads']} threads",
        "gpu": nnlite.cuda.describe() if nnlite.cuda.is_available() else "none",
    }
    text = [f"CPU: {machine['cpu']}. GPU: {machine['gpu']}."]
    for reason in dict.fromkeys(absent.values()):
        text.append(f"{', '.join(e for e in absent if absent[e] == reason)}: empty, as {reason}.")
    print("\n".join(text))

    options.out.mkdir(parents=True, exist_ok=True)
    results: dict[str, Any] = {}
    report = {"machine": machine, "absent": absent, "cases": results}
    for name in options.cases:
        rows = sweep(name, [engine for engine in ENGINES if engine not in absent], options)
        results[name] = {"ms": rows, "gpu_ahead_from_batch": overtaking(rows)}
        text.append(table(name, rows))
        print(text[-1], flush=True)
        # After every case, so that a run that is cut short leaves what it has found.
        (options.out / "cpu_vs_gpu.txt").write_text("\n".join(text) + "\n", encoding="utf-8")
        (options.out / "cpu_vs_gpu.json").write_text(json.dumps(report, indent=1))
    if importlib.util.find_spec("matplotlib"):
        from gpu_chart import draw

        draw(report, options.out / "cpu_vs_gpu.png")
    print(f"\nResults are in {options.out}, after {time.perf_counter() - started:.0f} s")
    cells = {x for case in results.values() for row in case["ms"].values() for x in row.values()}
    return bool(cells & {WRONG, FAILED})


if __name__ == "__main__":
    sys.exit(main())
