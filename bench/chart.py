"""The picture of `cpu.py`'s results."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

COLOURS = {
    "nnlite": "#0072b2",
    "nnlite-captured": "#003f63",
    "nnlite-plain": "#9ecae1",
    "jax": "#009e73",
}
PYTORCH_COLOUR = "#d55e00"


def draw_steps(results: dict[str, Any], machine: dict[str, Any], path: Path) -> None:
    """One panel a workload, with a bar for each engine's step time."""
    columns = min(3, len(results))
    rows = -(-len(results) // columns)
    figure = Figure(figsize=(4 * columns, 2.1 * rows + 0.4), layout="constrained")
    figure.suptitle(f"Milliseconds a step, on {machine['threads']} threads. Shorter is faster.")
    for number, (name, result) in enumerate(results.items(), 1):
        axes = figure.add_subplot(rows, columns, number)
        times = {engine: each["step_ms"] for engine, each in result["engines"].items()}
        colours = [COLOURS.get(engine, PYTORCH_COLOUR) for engine in times]
        labels = [f"{ms:.3g}" if ms < 100 else f"{ms:,.0f}" for ms in times.values()]
        bars = axes.barh(list(times), list(times.values()), color=colours)
        axes.bar_label(bars, labels, padding=3)
        lead = result["against_fastest"]
        axes.set_title(
            name if lead is None else f"{name}: {lead['median']:.1f}× the fastest peer", fontsize=10
        )
        axes.set(xticks=[], xlim=(0, 1.2 * max(times.values())))
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=100)
