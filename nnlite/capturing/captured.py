"""A captured function: which calls are recorded, which are replayed, and which simply run."""

from __future__ import annotations

import functools
import inspect
import threading
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import Any, Generic, ParamSpec, TypeVar

from nnlite.capturing.planning import Program
from nnlite.capturing.recording import Recording
from nnlite.capturing.replaying import filled
from nnlite.capturing.steps import CaptureError, CaptureWarning
from nnlite.capturing.watching import PLAIN, Watch
from nnlite.core.device import is_array
from nnlite.core.grad_mode import mode
from nnlite.core.interception import Interceptor
from nnlite.core.tensor import Tensor
from nnlite.core.tensor_base import wrap

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

#: A program is compared with a fresh recording after this many replays, then after four times as
#: many each time, up to the second number.
FIRST_CHECK, RAREST_CHECK = 16, 1024
#: The recordings that may go to waste, as a first step's does, before any call goes unrecorded.
_PATIENCE = 4


def capture(
    function: Callable[Parameters, Result],
    *,
    strict: bool = False,
    exact: bool = False,
    limit: int = 8,
) -> Captured[Parameters, Result]:
    """`function`, recorded on its first calls and then replayed with no tape.

    What a recording cannot hold runs eagerly, with a warning, or with `strict` raises. With `exact`
    nothing is fused, and a call gives the same bits whether or not it is a replay. At most `limit`
    recordings are kept.
    """
    if not callable(function):
        raise TypeError(f"capture: got {type(function).__name__}, expected a function")
    if not (isinstance(limit, int) and limit > 0):
        raise ValueError(f"capture: got limit={limit!r}, expected a positive integer")
    return Captured(function, strict, exact, limit)


class _Call:
    """A call's arguments: its tensors, its other objects, and a key for all that is not values."""

    def __init__(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.tensors: list[Tensor] = []
        self.objects: list[Any] = []
        self.key: list[Any] = [mode.recording]
        self._add(args)
        if kwargs:
            self._add([kwargs])
        arrays = [id(x.array) for x in self.tensors]
        self.key += map(arrays.index, arrays)

    def contents(self) -> list[Any]:
        """What the function must leave as it is. It may give an argument a gradient."""
        return [x for x in self.key if type(x) is tuple] + [id(x.array) for x in self.tensors]

    def _add(self, items: Any) -> None:
        key = self.key
        for x in items:
            if isinstance(x, Tensor):
                self.tensors.append(x)
                a, alone = x.array, x._hooks is None and x.grad_fn is None
                key += (
                    type(a),
                    a.shape,
                    a.strides,
                    a.dtype,
                    alone,
                    x._requires_grad,
                    x._grad is None,
                )
            elif isinstance(x, PLAIN):
                key.append((type(x), repr(x)))
            elif isinstance(x, tuple | list | dict):
                key.append((type(x), len(x)))
                self._add(x.items() if isinstance(x, dict) else x)
            else:
                self.objects.append(x)
                key.append((object, id(x)))


class _Case:
    """One way of calling the function, in one state of all that it can reach."""

    def __init__(self, call: _Call, watch: Watch, recording: Recording) -> None:
        self.key, self.objects, self.watch, self.recording = (
            call.key,
            call.objects,
            watch,
            recording,
        )
        self.program: Program | None = None
        self.refusal = recording.refusal
        self.replays = self.next_check = 0
        held = {id(x.array) for x in watch.tensors}
        #: An argument that the function can also reach by itself must stay that one.
        self._pinned = [(i, x.array) for i, x in enumerate(call.tensors) if id(x.array) in held]
        self._marked = [i for i, x in enumerate(call.tensors) if x._requires_grad]
        self._grads = [(x, i) for x, (kind, i) in recording.sources.items() if kind == "grad"]
        self._changing = {
            *recording.edited,
            *(x._memory for x in watch.tensors if x._requires_grad),
        }

    def fits(self, call: _Call) -> bool:
        if call.key != self.key or not self.watch.holds():
            return False
        for i, array in self._pinned:
            if call.tensors[i].array is not array:
                return False
        count = len(call.tensors)
        for value, i in self._grads:
            grad: Any = (call.tensors[i] if i < count else self.watch.tensors[i - count])._grad
            layout = grad.array.shape, grad.array.strides, grad.array.dtype
            if grad._requires_grad or layout != (value.shape, value.strides, value.dtype):
                return False
        return True

    def shares_state(self, call: _Call) -> bool:
        """Whether an argument shows memory that the function changes, which a copy would miss."""
        for x in call.tensors:
            if x._memory in self._changing and not any(x.array is a for _, a in self._pinned):
                return True
        return False

    def compile(self) -> None:
        self.program = Program(self.recording)
        self._sources = [self.recording.sources[x] for x in self.program.inputs]

    def replay(self, call: _Call) -> Any:
        assert self.program is not None
        self.replays += 1
        recording = self.recording
        tensors: list[Any] = call.tensors + self.watch.tensors
        given = [
            (tensors[i]._grad if kind == "grad" else tensors[i]).array for kind, i in self._sources
        ]
        try:
            every = [*map(wrap, self.program(given)), *tensors]
        finally:  # So that a backward pass that needs the old values raises.
            for memory, array in recording.edited.items():
                memory.note_edit("a captured function", array)
        for value, i in self._grads:
            if value.is_edited:
                tensors[i]._grad._memory.note_edit("a captured function", tensors[i]._grad.array)
        for i in self._marked:
            tensors[i]._requires_grad = True
        for i, slot in recording.new_grads:
            tensors[i]._grad = slot and every[slot.position]
        return filled(recording.result, every)


class Captured(Generic[Parameters, Result]):
    """What `capture` returns. Printing it shows the program that was used last."""

    def __init__(
        self, function: Callable[Parameters, Result], strict: bool, exact: bool, limit: int
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function, self._strict, self._exact, self._limit = function, strict, exact, limit
        #: How many calls were replayed, and how many were recorded.
        self.replays = self.recordings = 0
        #: Why a call last had to run eagerly, if one had to.
        self.reason: str | None = None
        self._cases: list[_Case] = []  # The one that was used last comes first.
        self._wasted = self._resting = 0
        self._is_trusted = True
        self._running = threading.Lock()

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        if mode.interceptor is not None:  # Whoever that is must see every op.
            return self.function(*args, **kwargs)
        if not (self._is_trusted and self._running.acquire(blocking=False)):
            return self._eagerly(args, kwargs)
        try:
            result: Result = self._replay(args, kwargs)
        finally:
            self._running.release()
        return result

    def __get__(self, owner: Any, kind: Any = None) -> Any:
        """As a method, it gets its object for an argument."""
        return self if owner is None else functools.partial(self, owner)

    def _replay(self, args: Any, kwargs: Any) -> Any:
        call, cases = _Call(args, kwargs), self._cases
        for case in cases:
            if case.fits(call):
                break
        else:
            self._resting -= 1
            return (
                self._eagerly(args, kwargs)
                if self._resting >= 0
                else self._record(call, None, args, kwargs)
            )
        if case is not cases[0]:
            cases.insert(0, cases.pop(cases.index(case)))
        if case.refusal is not None:
            self._explain(case.refusal)
        if case.refusal is not None or case.shares_state(call):
            return self._eagerly(args, kwargs)
        if case.replays >= case.next_check:
            return self._record(call, case, args, kwargs)
        self.replays += 1
        return case.replay(call)

    def _eagerly(self, args: Any, kwargs: Any) -> Result:
        if not self._exact:
            return self.function(*args, **kwargs)
        with Interceptor():  # The tape then adds gradients into new arrays, as in a recording.
            return self.function(*args, **kwargs)

    def _record(self, call: _Call, case: _Case | None, args: Any, kwargs: Any) -> Any:
        try:
            watch = self._watch(call)
        except CaptureError as error:
            self._waste(str(error), at_once=True)
            return self._eagerly(args, kwargs)
        contents = call.contents()
        self.recordings += 1
        with Recording(watch.tensors, call.tensors, self._exact, self._strict) as recording:
            result = self.function(*args, **kwargs)
        if mode.recording != call.key[0]:
            recording.refuse("leaves gradients switched on or off", "")
        if _Call(args, kwargs).contents() != contents:
            recording.refuse("changes an argument", "")
        result = recording.finish(result)
        if (change := watch.change()) is not None:
            self._cases = [each for each in self._cases if each is not case]
            self._waste(recording.refusal or f"changes {change}", at_once=bool(recording.refusal))
        elif case is None:
            self._keep(_Case(call, watch, recording))
        else:
            self._check(case, recording)
        return result

    def _watch(self, call: _Call) -> Watch:
        if any(x.grad_fn is not None or x._hooks is not None for x in call.tensors):
            raise CaptureError("has an argument that is on the tape, or has hooks")
        if any(map(is_array, call.objects)):
            raise CaptureError("has an array for an argument, expected a tensor")
        roots = {f"an argument ({i + 1})": x for i, x in enumerate(call.objects)}
        return Watch({getattr(self, "__name__", "the function"): self.function, **roots})

    def _keep(self, case: _Case) -> None:
        self._cases.insert(0, case)
        if len(self._cases) > self._limit and self._cases.pop().replays < FIRST_CHECK:
            self._waste(
                f"is called in more than {self._limit} ways, or what it reads keeps changing"
            )
        if case.refusal is not None:
            self._explain(case.refusal)

    def _check(self, case: _Case, fresh: Recording) -> None:
        """Nothing is replayed until two recordings agree, and they must go on agreeing."""
        if fresh.refusal is None and fresh.agrees_with(case.recording):
            if case.program is None:
                case.compile()
            wait = min(max(3 * case.replays, FIRST_CHECK), RAREST_CHECK)
            case.next_check, self._wasted = case.replays + wait, max(self._wasted - 1, 0)
        elif case.program is None:
            self._cases.remove(case)
            self._waste(fresh.refusal or "does something different at each call")
        else:
            self._is_trusted, self._cases = False, []
            self._explain(
                "no longer does what was recorded, so it depends on something that is not "
                f"watched. Up to {min(case.replays, RAREST_CHECK)} of the last calls were stale"
            )

    def _waste(self, reason: str, at_once: bool = False) -> None:
        """Recording costs more than running, so the more are wasted, the fewer are made."""
        self._wasted += 1
        if self._wasted >= _PATIENCE:
            self._resting = 0 if self._strict else min(2**self._wasted, RAREST_CHECK)
        if at_once or self._wasted >= _PATIENCE:
            self._explain(reason)

    def _explain(self, reason: str) -> None:
        is_new, self.reason = reason != self.reason, reason
        if self._strict:
            raise CaptureError(f"capture: the function {reason}")
        if is_new:
            files = [
                frame.f_code.co_filename
                for frame, _ in traceback.walk_stack(inspect.currentframe())
            ]
            message = f"capture: running eagerly, since the function {reason}"
            inside = takewhile(__file__.__eq__, files)
            warnings.warn(message, CaptureWarning, stacklevel=len([*inside]) + 1)

    def __str__(self) -> str:
        program = next((case.program for case in self._cases if case.program), None)
        return str(program or f"No program: the function {self.reason or 'needs more calls'}")
