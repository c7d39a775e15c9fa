"""From a recording to a program: buffers that are chosen once, and launches with their arguments.

A value has a *home* if its array is the same at every replay. A step whose inputs all have homes
gets homes for its results too, and becomes launches that need nothing more from Python. A view of
a home is taken once, here. Every other step calls what eager execution calls, so a kernel that
chooses its technique from the values still does.
"""

from __future__ import annotations

import math
import operator
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from itertools import groupby, starmap
from typing import Any

import numpy as np

from nnlite.capturing import fusing, replaying
from nnlite.capturing.recording import Recording
from nnlite.capturing.steps import CaptureError, Step, Value, declared, without_dead
from nnlite.core.numerics import without_warnings
from nnlite_kernels import cpu, settings
from nnlite_kernels.cpu import plans

#: The most bytes that are worth copying into a home: for any value, and for an argument.
_SMALL, _SMALL_ARGUMENT = 1 << 16, 1 << 18
#: Beside a pass over more bytes than this, Python's time is nothing.
_LARGEST_HOME = 1 << 21

Instruction = Callable[[list[Any]], None]


class Program:
    """Call it with an array for each of `inputs`. It returns a new array for each output."""

    def __init__(self, recording: Recording) -> None:
        steps, self._outputs = recording.steps, recording.outputs
        self.inputs = [x for x in recording.sources if x.array is None]
        self._homes = {x: x.array for x in recording.sources if x.array is not None}
        for value, (array, copy) in recording.constants.items():
            if value.is_edited:
                steps = [Step("copy", replaying.copied, [copy], {}, [value]), *steps]
            else:
                self._homes[value] = array
        self._given = [*self.inputs, *self._homes]
        steps = without_dead(steps, self._outputs)
        self._lowers = settings.enabled and not recording.exact and not cpu.problem()
        if self._lowers:
            steps = fusing.fused([s for s in steps if not self._fold(s)], self._outputs)

        #: Each step with its launches, or with None if Python runs it.
        self._listing: list[tuple[Step, list[plans.Launch] | None]] = []
        self._free: defaultdict[int, list[Any]] = defaultdict(list)
        self._buffers: dict[Value, Any] = {}
        self._copies: dict[Value, Value] = {}
        self._plan(steps, [x for x in self.inputs if recording.sources[x][0] == "argument"])

        every = [*self._given, *(y for step, _ in self._listing for y in step.writes)]
        self._places = {value: place for place, value in enumerate(every)}
        self._start: list[Any] = [self._homes.get(value) for value in every]
        self._instructions = self._assemble()
        roots = [y.root for y in self._outputs]
        kept = {x.root for x in (*self._homes, *self._given)}
        #: Each output's place, and whether the caller must get a copy of it.
        self._leaving = [
            (self._places[y], y.root in kept or y.root in roots[:i])
            for i, y in enumerate(self._outputs)
        ]

    def __call__(self, arrays: Sequence[Any]) -> list[Any]:
        values = self._start.copy()
        values[: len(arrays)] = arrays
        without_warnings().run(self._run, values)
        return [values[i].copy("K") if copies else values[i] for i, copies in self._leaving]

    def _run(self, values: list[Any]) -> None:
        for instruction in self._instructions:
            instruction(values)

    # Homes and launches.

    def _fold(self, step: Step) -> bool:
        """Compute a step now, if it follows from constants alone."""
        known = all(x.is_constant and x in self._homes for x in step.reads)
        fits = all(y.shape is not None and y.nbytes <= _SMALL for y in step.writes)
        if not (step.op and known and fits) or any(y.root.keeps_layout for y in step.writes):
            return False
        given = [self._homes[x] if type(x) is Value else x for x in step.inputs]
        found = without_warnings().run(step.function, *given, **step.options)
        for value, y in zip(step.writes, found, strict=False):
            self._homes[value] = np.asarray(y) if isinstance(y, np.generic) else y
        self._given += step.writes
        return True

    def _plan(self, steps: Sequence[Step], arguments: Sequence[Value]) -> None:
        ends = defaultdict(list)
        for value, end in _last_needed(steps, self._outputs).items():
            ends[end].append(value)
        for i, step in enumerate(steps):
            launches = self._launches(step, arguments) if self._lowers else None
            self._listing.append((step, launches))
            for value in ends[i]:
                if (buffer := self._buffers.pop(self._copies.get(value, value), None)) is not None:
                    self._free[buffer.size].append(buffer)

    def _launches(self, step: Step, arguments: Sequence[Value]) -> list[plans.Launch] | None:
        is_view = step.op is not None and step.op.kind == "view"
        plan = plans.loop if step.parts else step.op and plans.PLANS.get(step.op.name)
        if not (plan or is_view) or not all(
            x.on_host and x.nbytes for x in step.reads + step.writes
        ):
            return None
        away = [x for x in step.reads if x not in self._homes]
        for x in away:
            most = _SMALL_ARGUMENT if is_view or x in arguments else _SMALL
            if is_view and x not in arguments and x not in self._copies:
                return None
            if (
                (x.nbytes > most and x not in self._copies)
                or x.root.keeps_layout
                or not x.in_c_order
            ):
                return None
        if is_view:
            return self._view(step, away)
        for y in step.writes:
            if y in self._outputs and y.nbytes > _SMALL:  # The caller would need a copy.
                return None
            if y.nbytes > _LARGEST_HOME or not (
                y.in_c_order or (y.nbytes <= _SMALL and not y.keeps_layout)
            ):
                return None
        if not (step.parts or plans.suits(step.name, step.inputs, step.writes[0], step.options)):
            return None
        given = [self._home_of(x) if type(x) is Value else x for x in step.inputs]
        made = [self._new_home(y) for y in step.writes]
        if step.parts:
            return plans.loop(step.function, made, given)
        return plans.PLANS[step.name](*made, *given, **step.options)

    def _view(self, step: Step, away: Sequence[Value]) -> list[plans.Launch] | None:
        assert step.op is not None
        if away and any(y in self._outputs for y in step.writes):
            return None
        source = self._home_of(step.inputs[0])
        found = step.op.value(source, *step.inputs[1:], **step.options)
        views = found if type(found) is tuple else (found,)
        if all(np.may_share_memory(view, source) for view in views):
            self._homes.update(zip(step.writes, views, strict=True))
            return []
        if step.name != "reshape":
            return None
        return plans.copy(self._new_home(step.writes[0]).reshape(source.shape), source)

    def _home_of(self, x: Value) -> Any:
        """A small array from Python is copied into a home, when a launch first needs it."""
        if x not in self._homes and x not in self._copies:
            self._copies[x] = copy = Value(x.number, np.empty(x.shape, x.dtype))
            step = Step("copy_in", _copy_in, [self._new_home(copy, x in self.inputs), x], {})
            # An input is copied at the start, where that breaks no run of launches.
            self._listing.insert(0 if x in self.inputs else len(self._listing), (step, None))
        return self._homes[self._copies.get(x, x)]

    def _new_home(self, value: Value, unused: bool = False) -> Any:
        """The buffer that was freed last is the likeliest to be in the cache."""
        if not (free := self._free[value.nbytes]) or unused:
            free.append(plans.buffer(value.nbytes))
        self._buffers[value] = buffer = free.pop()
        self._homes[value] = home = buffer.view(value.dtype).reshape(value.shape)
        return home

    # Instructions.

    def _assemble(self) -> list[Instruction]:
        in_python = [step for step, launches in self._listing if launches is None]
        last = {x: step for step in in_python for x in step.writes + step.reads}
        instructions: list[Instruction] = []
        for is_run, pairs in groupby(self._working(), lambda pair: pair[1] is not None):
            if is_run:
                instructions.append(_run_of([x for _, launches in pairs for x in launches or ()]))
                continue
            for step, _ in pairs:
                done = [x for x in step.writes + step.reads if last[x] is step]
                freed = [self._places[x] for x in done if x not in self._outputs]
                instructions.append(_instruction(step, self._places, freed))
        return instructions

    def _working(self) -> list[tuple[Step, list[plans.Launch] | None]]:
        return [(step, launches) for step, launches in self._listing if launches != []]

    def __str__(self) -> str:
        """Steps with a bar beside them run one after another, with no Python between them."""
        lines = [f"{'input' if x in self.inputs else 'given'} {declared(x)}" for x in self._given]
        for step, launches in self._listing:
            bar = "  " if launches is None else "| "
            if step.function is _copy_in:
                lines.append(f"{bar}copy_in({step.inputs[1]})")
            elif step.parts:
                lines.append(f"{bar}loop for {', '.join(map(str, step.writes))}:")
                lines += [f"{bar}    {part}" for part in step.parts]
            else:
                lines.append(f"{bar}{step}")
        return "\n".join([*lines, f"output {', '.join(map(str, self._outputs))}"])


def _last_needed(steps: Sequence[Step], outputs: Sequence[Value]) -> dict[Value, float]:
    """The last step that reads each value's memory: itself, or by a view or a kernel's shortcut."""
    ends: dict[Value, float] = dict.fromkeys(outputs, math.inf)
    for i, step in reversed(list(enumerate(steps))):
        for y in step.writes:
            ends.setdefault(y, i)
        end = max([i, *(ends[y] for y in step.writes if y.base or y.shape is None)])
        keeps_results = any(y.shape is None for y in step.writes)
        for x in step.reads + step.writes * keeps_results:
            ends[x] = max(ends.get(x, i), end)
    return ends


def _copy_in(home: Any, array: Any) -> Sequence[Any]:
    home[...] = array
    return ()


def _run_of(launches: list[plans.Launch]) -> Instruction:
    """Launches are built-in functions, and so are all three that call them here."""
    exhaust = deque[Any](maxlen=0).extend
    return lambda values: exhaust(starmap(operator.call, launches))


def _instruction(step: Step, places: dict[Value, int], freed: Sequence[int]) -> Instruction:
    function, fixed, options = step.function, list(step.inputs), step.options
    inputs = [(i, places[x]) for i, x in enumerate(fixed) if type(x) is Value]
    keys = [(name, places[x]) for name, x in options.items() if type(x) is Value]
    results = [(i, places[y], y) for i, y in enumerate(step.results) if y is not None]
    if function is _copy_in:
        fill, source = fixed[0].__setitem__, inputs[0][1]
        return lambda values: fill(..., values[source])

    def run(values: list[Any]) -> None:
        given = fixed.copy()
        for i, place in inputs:
            given[i] = values[place]
        found = function(*given, **(options | {n: values[i] for n, i in keys} if keys else options))
        for i, place, value in results:
            y = found[i]
            if value.shape is not None:
                if y.shape != value.shape:  # Later kernels check no bounds.
                    raise CaptureError(
                        f"capture: got shape {y.shape} from {step.name}, expected {value.shape}. "
                        "An op whose result's shape depends on values cannot be replayed"
                    )
                if not y.shape and isinstance(y, np.generic):
                    y = np.asarray(y)
                elif value.keeps_layout:
                    y = replaying.laid_out(y, value)
            values[place] = y
        for place in freed:
            values[place] = None

    return run
