"""Running the model again, on other values and at other sizes, to see what its graph depends on."""

from __future__ import annotations

import collections
import contextlib
import copy
import dataclasses
import itertools
import pickle
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from onnx.reference import ReferenceEvaluator

from nnlite.core.device import Array, move, to_host
from nnlite.core.grad_mode import no_grad
from nnlite.core.nested import leaves, map_nested
from nnlite.core.random import default_generator
from nnlite.core.tensor import Tensor
from nnlite.core.tensor_base import wrap
from nnlite.nn import Module
from nnlite.onnx import ExportError, thresholds, writing
from nnlite.onnx.graph import Graph
from nnlite.onnx.sizes import generalize
from nnlite.onnx.tracing import Tracer, same

#: The size of each dynamic axis, by its name.
Sizes: TypeAlias = dict[str, int]
#: One run is at a size far beyond the example's: this one, or less if its ops would make more
#: elements than the budget.
_FAR, _BUDGET = 1031, 2**24
#: The most elements for a run at a size that the model's code names.
_MOST = 2**26


@dataclasses.dataclass(eq=False)
class Run:
    sizes: Sizes
    inputs: list[Array]
    outputs: list[Array]
    graph: Graph
    elements: int


class Prober:
    def __init__(
        self,
        model: Callable[..., Any],
        arguments: tuple[Sequence[Any], dict[str, Any]],
        axes: Sequence[dict[int, str]],
        opset: int,
    ) -> None:
        """`axes` names the dynamic axes of each tensor among the arguments."""
        self._model, self._arguments, self._axes, self._opset = model, arguments, axes, opset
        self._values = [to_host(x.array) for x in leaves(arguments, Tensor)]
        self._copies: dict[int, Array] = {}
        self._failure: Exception | None = None
        self._thresholds: set[int] = set()
        self.example: Sizes = {}
        for x, named in zip(self._values, axes, strict=True):
            for dim, name in named.items():
                if self.example.setdefault(name, x.shape[dim]) != x.shape[dim]:
                    raise ValueError(
                        f"onnx.export: got sizes {self.example[name]} and {x.shape[dim]} for the "
                        f"dynamic axis {name!r}, expected one"
                    )

    def graph(self) -> tuple[Graph, list[Run]]:
        """The graph for all sizes, and the runs that it was made from."""
        first, given = self._run(self.example), self._values
        self._values = [_varied(x, seed) for seed, x in enumerate(given)]
        if not (second := self._try(self.example)):
            self._values = given
            second = self._run(self.example)
        _check_same(first.graph, second.graph)
        if not self.example:
            return first.graph, [first]

        # At small sizes ops take shortcuts, and `squeeze()` drops a batch of one. Such runs give
        # no formulas. The finished graph is run on their inputs instead.
        usual = {name: max(size, 2) for name, size in self.example.items()}
        runs = [second, *self._runs_around(usual)]
        groups = collections.defaultdict(list)
        for run in runs:
            groups[tuple(run.graph.outline())].append(run)
        alike = max(groups.values(), key=len)
        for run in runs:
            is_larger = run.sizes != usual and all(run.sizes[n] >= usual[n] for n in usual)
            if is_larger and run not in alike:
                raise _other_ops(run, alike[0])
        try:
            graph = generalize([run.graph for run in alike])
        except ExportError:
            alike = [run for run in alike if min(run.sizes.values()) > 1] or alike
            graph = generalize([run.graph for run in alike])
        for run in runs:
            if run not in alike and not _agrees(graph, run):
                raise _other_ops(run, alike[0])
        return graph, alike

    def _runs_around(self, usual: Sizes) -> Iterator[Run]:
        """Each axis by itself, at whichever sizes the model takes, and then all of them at once."""
        with thresholds.noting(self._thresholds):
            start = self._try(usual)
        yield from [start] if start else []
        cost = start.elements + 1 if start else _BUDGET
        taken: dict[tuple[str, ...], list[int]] = {}
        for name, n in usual.items():
            if any(name in names for names in taken):
                continue
            near = [n + 1, n + 2, n + 3, n + 5, n + 11, 2 * n, 3 * n, n - 1, n // 2, n // 4, 2, 1]
            near = [size for size in dict.fromkeys(near) if size not in (0, n)]
            # Axes that have different names may yet have to be equal.
            for names in ((name,), tuple(other for other in usual if usual[other] == n)):
                runs = [self._try(usual | dict.fromkeys(names, size)) for size in near]
                if len(found := [run for run in runs if run and run.sizes[name] > 1]) > 1:
                    break
            else:
                raise ExportError(
                    f"onnx.export: the dynamic axis {name!r} has size {self.example[name]}, and "
                    f"the model fails at the others that were tried: {self._failure}"
                ) from self._failure
            taken[names] = [run.sizes[name] for run in found]
            far = min(_FAR, n * _BUDGET // cost)
            while far > max(near):  # It stays a multiple of n if the model wants that.
                size = far if n + 1 in taken[names] else far // n * n
                if run := self._try(usual | dict.fromkeys(names, size)):
                    runs.append(run)
                    break
                far //= 2
            made = [run for run in runs if run]
            yield from made + self._runs_at_thresholds(usual, names, made)
        for turn in range(4 * (len(taken) > 1)):
            sizes = {
                name: choices[(turn * (i + 1) + i) % min(len(choices), 5)]
                for i, (names, choices) in enumerate(taken.items())
                for name in names
            }
            yield from filter(None, [self._try(sizes)])

    def _runs_at_thresholds(self, usual: Sizes, names: Sequence[str], made: list[Run]) -> list[Run]:
        """At each number that the code may hold these axes against, and beyond it."""
        n, runs = usual[names[0]], list(made)
        tried = {n, *(run.sizes[names[0]] for run in made)}
        goals = {x for t in self._thresholds for x in (t, t + 1, (t // n + 1) * n, 2 * t + 2)}
        goals |= {2 * t - 1 for t in self._thresholds}  # Tells rounding to t from rounding to t/2.
        for goal in sorted(goals):
            while goal not in tried:
                largest = max(runs, key=lambda run: run.elements)
                size, room = largest.sizes[names[0]], _MOST / (largest.elements + 1)
                if goal > size * room or sum(run.elements for run in runs) > 2 * _MOST:
                    break
                # The cost may grow as the square, as attention's does, so go there in safe steps.
                if (step := min(goal, int(size * room**0.5) // n * n)) in tried:
                    break
                tried.add(step)
                if not (run := self._try(usual | dict.fromkeys(names, step))):
                    break
                runs.append(run)
                if run.elements <= largest.elements:
                    break
        return runs[len(made) :]

    def _try(self, sizes: Sizes) -> Run | None:
        """None if the model itself does not take such inputs."""
        try:
            return self._run(sizes)
        except ExportError:
            raise
        except Exception as error:
            self._failure = error
            return None

    def _run(self, sizes: Sizes) -> Run:
        arrays = [_resized(x, a, sizes) for x, a in zip(self._values, self._axes, strict=True)]
        fresh = iter(arrays)
        args, kwargs = map_nested(
            lambda x: wrap(move(next(fresh).copy(), x.device)) if isinstance(x, Tensor) else x,
            self._arguments,
        )
        model, weights = self._model, dict[str, Tensor]()
        if isinstance(model, Module):
            weights = dict(itertools.chain(model.named_parameters(), model.named_buffers()))
        draws = _draws()
        tracer = Tracer(self._opset, weights, self._copies)
        tracer.begin(leaves((args, kwargs), Tensor))
        with _restored(
            [*(model.modules() if isinstance(model, Module) else ()), *weights.values()]
        ):
            try:
                with no_grad(), tracer:
                    result = model(*args, **kwargs)
                outputs = _tensors_of(result)
                graph = tracer.finish(outputs)
                values = [to_host(y.array).copy() for y in outputs]
            finally:
                tracer.undo_edits()
        if _draws() != draws:
            raise ExportError("onnx.export: the model draws random numbers. Pass them in as inputs")
        return Run(sizes, arrays, values, graph, tracer.elements)


@contextlib.contextmanager
def _restored(objects: Sequence[Any]) -> Iterator[None]:
    """Put back the attributes of modules and weights, and the contents of their lists and dicts."""
    held = [x for each in objects for x in (vars(each), *vars(each).values())]
    saved = [(x, copy.copy(x)) for x in held if isinstance(x, dict | list)]
    try:
        yield
    finally:
        for container, contents in saved:
            if isinstance(container, list):
                container[:] = contents
            else:
                container.clear()
                container.update(contents)


def _draws() -> bytes:
    return pickle.dumps((default_generator.get_state(), random.getstate(), np.random.get_state()))


def _tensors_of(result: Any) -> list[Tensor]:
    if dataclasses.is_dataclass(result) and not isinstance(result, dict):
        result = vars(result)
    items = [x for x in leaves(result) if x is not None]
    if not items or not all(isinstance(x, Tensor) for x in items):
        got = ", ".join(type(x).__name__ for x in items) or "nothing"
        raise ExportError(f"onnx.export: got {got} from the model, expected tensors")
    return items


def _varied(x: Array, seed: int) -> Array:
    """Other values in the same range, so that indices and probabilities are likely still valid."""
    rng = np.random.default_rng(seed)
    if x.dtype.kind != "f" or not x.size or not np.isfinite(x).all():
        return np.roll(x, 1) if x.ndim else x
    low, high = (x.min(), x.max()) if x.min() < x.max() else (0, 1)
    return np.asarray(rng.uniform(low, high, x.shape), x.dtype)


def _resized(x: Array, axes: dict[int, str], sizes: Sizes) -> Array:
    for dim, name in axes.items():
        if x.shape[dim]:
            x = x.take(np.arange(sizes[name]) % x.shape[dim], dim)
        else:
            x = np.zeros((*x.shape[:dim], sizes[name], *x.shape[dim + 1 :]), x.dtype)
    return x


def _first_difference(a: Graph, b: Graph) -> str | None:
    pairs = zip(a.nodes, a.outline(), b.outline(), strict=False)
    found = next((node.origin for node, ours, theirs in pairs if ours != theirs), None)
    return found or (None if len(a.nodes) == len(b.nodes) else "the model's result")


def _check_same(a: Graph, b: Graph) -> None:
    """A net under the refusals: whatever gets past the interceptor shows as a changed constant."""
    changed = (
        ours.origin
        for ours, theirs in zip(a.nodes, b.nodes, strict=True)
        for x, y in zip(ours.inputs, theirs.inputs, strict=True)
        if x and y and x.array is not None and not same(x.array, y.array)
    )
    if origin := _first_difference(a, b) or next(changed, None):
        raise ExportError(
            f"onnx.export: {origin} differs from one run to the next. It depends on random "
            "numbers, on state outside the model, or on values that were computed outside nnlite"
        )


def _other_ops(run: Run, usual: Run) -> ExportError:
    origin = _first_difference(run.graph, usual.graph) or "the model"
    return ExportError(
        f"onnx.export: {origin} is not the same for {run.sizes} as for {usual.sizes}. A graph "
        "cannot follow a loop, a branch or a window that depends on a size. Make that axis fixed"
    )


def _agrees(graph: Graph, run: Run) -> bool:
    """Whether the graph gives the run's outputs, apart from axes of size 1."""
    names = [f"input{i}" for i in range(len(graph.inputs))]
    results = [f"output{i}" for i in range(len(graph.outputs))]
    model = writing.model(graph, dict.fromkeys(names), dict.fromkeys(results))
    try:
        with np.errstate(all="ignore"):
            found: Any = ReferenceEvaluator(model).run(
                None, dict(zip(names, run.inputs, strict=True))
            )
    except Exception:  # A graph that cannot run does not agree.
        return False
    return len(found) == len(run.outputs) and all(
        np.squeeze(a).shape == b.squeeze().shape
        and np.allclose(np.squeeze(a), b.squeeze(), 1e-3, 1e-5 * _scale(b), equal_nan=True)
        for a, b in zip(found, run.outputs, strict=True)
    )


def _scale(x: Array) -> float:
    return float(abs(x[np.isfinite(x)]).max(initial=0)) if x.dtype.kind == "f" else 0
