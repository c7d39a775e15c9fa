"""A table's stored columns as a model's inputs: filled, flagged, one-hot, and dates as waves."""

import logging
import math
from collections import Counter
from dataclasses import replace

import numpy as np

import nnlite
from nnlite import Tensor
from nnlite.core.device import Array
from nnlite.data.cells import folded
from nnlite.runs.samples import Column, Schema

MOST_CATEGORIES = 200
_CYCLES = {86_400.0: "day", 604_800.0: "week", 31_556_952.0: "year"}
_log = logging.getLogger("nnlite.runs")


def fit(column: Column, values: Array) -> Column:
    """What the training rows say about a column."""
    known = values[~np.isnan(values)]
    column = replace(column, has_gaps=len(known) < len(values))
    if column.kind == "category":
        counts = np.bincount(known.astype(np.int64), minlength=len(column.categories))
        commonest = np.argsort(-counts, kind="stable")[:MOST_CATEGORIES]
        kept = np.sort(commonest[counts[commonest] > 1])
        column.categories = [column.categories[i] for i in kept]
        column.has_others = bool(counts[kept].sum() < len(known))
    elif column.kind == "date" and len(steps := np.diff(np.unique(known))):
        # A place in the week is only noise in monthly figures.
        column.periods = [x for x in _CYCLES if steps.min() < 0.99 * x and x < steps.sum()]
    return column


def recode(x: Array, own: Schema, trained: Schema, tell: bool) -> Array:
    """The rows with each category's place among the trained ones, and not among their own."""
    x = x.copy() if any(column.kind == "category" for column in trained.columns) else x
    for i, column in enumerate(trained.columns):
        if column.kind != "category":
            continue
        exact = {name: place for place, name in enumerate(column.categories)}
        # Case is overlooked, unless it tells categories apart, as in AA, Aa and aa.
        namesakes = Counter(map(folded, exact))
        loose = {folded(k): place for k, place in exact.items() if namesakes[folded(k)] == 1}
        places = [exact.get(k, loose.get(folded(k), -1)) for k in own.columns[i].categories]
        x[:, i] = np.array([*places, np.nan])[np.nan_to_num(x[:, i], nan=-1).astype(np.int64)]
        if tell and (count := np.sum(x[:, i] == -1)):
            rows = f"{count:,} of {len(x):,} rows have a rare or new category"
            _log.info("%s: %s", trained.title(trained.features[i]), rows)
    return x


class Expansion:
    """The model's inputs for stored rows: amounts, flags for gaps, one-hot categories, waves."""

    def __init__(self, columns: list[Column]) -> None:
        each = list(enumerate(columns))
        self.amounts = [i for i, x in each if x.kind != "category"]
        self.gaps = [i for i, x in each if x.has_gaps]
        self.categories = [(i, k) for i, x in each for k in range(-x.has_others, len(x.categories))]
        self.waves = [(i, t, turn) for i, x in each for t in x.periods for turn in (0, 0.25)]
        self.width = len(self.amounts) + len(self.gaps) + len(self.categories) + len(self.waves)

    def __call__(self, x: Tensor, scaled: Tensor) -> Tensor:
        parts = []
        if self.amounts:
            parts.append(_filled(_take(scaled, self.amounts)))
        if self.gaps:
            parts.append(_take(x, self.gaps).isnan().float())
        if self.categories:
            sources, places = zip(*self.categories, strict=True)
            parts.append((_take(x.float(), list(sources)) == nnlite.tensor(places).float()).float())
        if self.waves:
            sources, periods, shifts = zip(*self.waves, strict=True)
            turns = _take(x, list(sources)) / nnlite.tensor(periods, dtype=x.dtype)
            phase = (turns - turns.floor()).float() + nnlite.tensor(shifts).float()
            parts.append(_filled((2 * math.pi * phase).sin()))
        return nnlite.cat(parts, 1)


def _take(x: Tensor, columns: list[int]) -> Tensor:
    return x if columns == list(range(x.shape[1])) else x.index_select(1, nnlite.tensor(columns))


def _filled(x: Tensor) -> Tensor:
    return x.masked_fill(x.isnan(), 0)


def describe(schema: Schema, fills: list[float]) -> list[str]:
    """What was made of each column. Plain numbers share a line."""
    lines, plain = [], []
    for position, column, fill in zip(schema.features, schema.columns, fills, strict=True):
        what, gaps = "numbers", f", gaps flagged and filled with {fill:.6g}"
        if column.kind == "category":
            what = f"{len(column.categories)} categories" + ", rare ones pooled" * column.has_others
        elif column.kind == "date":
            cycles = " and ".join(_CYCLES[period] for period in column.periods)
            what = "dates" + f", and their place in the {cycles}" * bool(cycles)
        if column.kind != "number":
            gaps = ", gaps flagged"
        if column.kind == "number" and not column.has_gaps:
            plain.append(schema.title(position))
        else:
            lines.append(f"{schema.title(position)}: {what}{gaps * column.has_gaps}")
    more = f" and {len(plain) - 40:,} more" * (len(plain) > 40)
    return [f"{', '.join(plain[:40])}{more}: numbers"] * bool(plain) + lines
