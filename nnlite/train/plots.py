"""Pictures of a run: its curves, and a confusion matrix. They need matplotlib, but no display."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nnlite.core.device import Array
from nnlite.core.files import PathLike, atomic_write
from nnlite.core.value_checks import check_range
from nnlite.ops.creation import as_tensor
from nnlite.ops.operands import integers
from nnlite.train.logs import FILES, read_log
from nnlite.train.progress import PLACE, Row

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_NOT_FIGURES = (*PLACE, "lr")
_MOST_POINTS, _MOST_NUMBERED_CLASSES, _MOST_NAMED_CLASSES = 1000, 20, 60
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}  # A name with $ is no formula.


def plot_curves(folder: PathLike, path: PathLike | None = None) -> Figure:
    """Draw the loss, the metrics, the rate and the gradient's norm from the logs in `folder`.

    The picture goes to `path`, by default curves.png in that folder.
    """
    files = [Path(folder, name) for name in FILES]
    steps, epochs, validations = (read_log(file) if file.exists() else [] for file in files)
    if not steps:
        raise ValueError(f"plot_curves: {folder} has no rows in {FILES[0]}, expected a run's logs")
    logged = [name for row in epochs + validations for name in row if not name.startswith("val_")]
    names = [*dict.fromkeys(["loss", *(x for x in logged if x not in _NOT_FIGURES)])]
    names += ["lr", "grad_norm"]
    columns = 2 if len(names) == 4 else 3
    rows = math.ceil(len(names) / columns)
    figure = _figure(4.2 * columns, 3 * rows)
    for place, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, columns, place)
        _curve(axes, steps, name, label="steps", color="C0", alpha=0.35 if name == "loss" else 1)
        if name != "lr":
            _curve(axes, epochs, name, label="training, by epoch", color="C0", marker=".")
            _curve(axes, validations, f"val_{name}", label="validation", color="C1", marker=".")
        heights = np.concatenate([line.get_ydata() for line in axes.lines])
        heights = heights[np.isfinite(heights)]
        if name in ("loss", "grad_norm") and 0 < 30 * heights.min(initial=np.inf) < heights.max(
            initial=0
        ):
            axes.set_yscale("log")
        axes.set_title(name, **_PLAIN)
        axes.set_xlabel("step")
        axes.set_xlim(0, 1.02 * steps[-1]["step"])
        axes.grid(alpha=0.3)
        if name not in ("lr", "grad_norm"):
            axes.legend(frameon=False)
    return _saved(figure, path or Path(folder, "curves.png"))


def _curve(axes: Axes, rows: list[Row], name: str, **style: Any) -> None:
    """A long series is drawn as the means of short runs."""
    points = np.array([(row["step"], row[name]) for row in rows if name in row])
    if len(points):
        runs = np.array_split(points, min(len(points), _MOST_POINTS))
        axes.plot(*np.transpose([run.mean(0) for run in runs]), linewidth=1.2, **style)


def confusion_matrix(output: Any, target: Any, classes: int | None = None) -> Array:
    """How often each true class (a row) was taken for each class (a column).

    `output` holds classes, or scores with the classes on axis 1. A target below 0 is padding.
    """
    op = "confusion_matrix"
    guesses = as_tensor(output).cpu()
    labels = integers(op, "targets", as_tensor(target).cpu()).array
    if guesses.ndim == labels.ndim + 1 and guesses.ndim > 1:
        classes, guesses = classes or guesses.shape[1], guesses.argmax(1)
    if guesses.shape != labels.shape:
        raise ValueError(
            f"{op}: got {guesses.shape} predictions and {labels.shape} targets, expected one each"
        )
    pairs = np.stack([labels, integers(op, "predictions", guesses).array])[:, labels >= 0]
    classes = classes or int(pairs.max(initial=0)) + 1
    check_range(op, "class", pairs, 0, classes)
    counts = np.bincount(pairs[0] * classes + pairs[1], minlength=classes * classes)
    return counts.reshape(classes, classes)


def plot_confusion_matrix(
    matrix: Any, path: PathLike, labels: Sequence[object] | None = None
) -> Figure:
    """Draw a `confusion_matrix`. Colour shows each cell's share of its true class."""
    counts = np.asarray(matrix)
    size = len(counts) if labels is None else len(labels)
    if counts.shape != (size, size):
        raise ValueError(
            f"plot_confusion_matrix: got shape {counts.shape}, expected {size} by {size} classes"
        )
    names = [_shortened(str(label)) for label in (range(size) if labels is None else labels)]
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    side = min(max(4.0, 0.45 * size), 11) + 0.07 * max(map(len, names))
    figure = _figure(side + 1.2, side)
    axes = figure.add_subplot()
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, label="share of the true class", shrink=0.8)
    ticks = range(0, size, math.ceil(size / _MOST_NAMED_CLASSES))
    shown = [names[i] for i in ticks]
    slant: dict[str, Any] = {"rotation": 60, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(ticks, shown, **_PLAIN, **(slant if max(map(len, shown)) > 2 else {}))
    axes.set_yticks(ticks, shown, **_PLAIN)
    axes.set(xlabel="predicted", ylabel="true")
    if size <= _MOST_NUMBERED_CLASSES:
        for row, column in np.argwhere(counts):
            color = "white" if shares[row, column] > 0.5 else "black"
            text = str(counts[row, column])
            axes.text(column, row, text, color=color, ha="center", va="center", fontsize=8)
    return _saved(figure, path)


def _shortened(label: str) -> str:
    label = "".join(c if c.isprintable() else " " for c in label)
    return label if len(label) <= 30 else label[:29] + "…"


def _figure(width: float, height: float) -> Figure:
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise ImportError("Plots need matplotlib: pip install matplotlib") from error
    return Figure((width, height), layout="constrained")


def _saved(figure: Figure, path: PathLike) -> Figure:
    with atomic_write(path) as file:
        figure.savefig(file, format=Path(path).suffix[1:] or "png", dpi=110)
    return figure
