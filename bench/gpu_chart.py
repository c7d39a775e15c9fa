"""The picture of `cpu_vs_gpu.py`'s results."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

STYLES = {
    "NumPy": {"color": "#0072b2", "linestyle": ":"},
    "CPU kernels": {"color": "#0072b2"},
    "CuPy": {"color": "#009e73", "linestyle": ":"},
    "CUDA kernels": {"color": "#009e73"},
    "CUDA implicit": {"color": "#009e73", "linestyle": "--"},
    "PyTorch GPU": {"color": "#d55e00"},
    "PyTorch TF32": {"color": "#d55e00", "linestyle": "--"},
}


def draw(report: dict[str, Any], path: Path) -> None:
    """One panel a case: time against batch size, shaded where the GPU is ahead."""
    cases, machine, lines = report["cases"], report["machine"], {}
    columns = min(5, len(cases))
    rows = -(-len(cases) // columns)
    figure = Figure(figsize=(max(3 * columns, 8), 2.6 * rows + 1), layout="constrained")
    figure.suptitle(
        f"Milliseconds against batch size. Lower is faster.\n"
        f"CPU: {machine['cpu']}. GPU: {machine['gpu']}."
    )
    for number, (name, case) in enumerate(cases.items(), 1):
        axes, batches = figure.add_subplot(rows, columns, number), list(case["ms"])
        for engine, style in STYLES.items():
            times = {n: ms for n in batches if isinstance(ms := case["ms"][n].get(engine), float)}
            if times:
                (lines[engine],) = axes.loglog(
                    list(times), list(times.values()), marker="o", **style
                )
        if first := case["gpu_ahead_from_batch"]:
            axes.axvspan(first, batches[-1], color="#009e73", alpha=0.1)
        axes.set_title(f"{name}: GPU ahead from {first}" if first else name, fontsize=10)
        axes.set_xticks(batches, map(str, batches))
        axes.set_xticks([], minor=True)
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.set_yticks([], minor=True)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=len(STYLES))
    figure.savefig(path, dpi=100)
