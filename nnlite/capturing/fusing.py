"""Joining elementwise steps into loops, which keep what passes between them in registers.

An elementwise step waits in the group of its shape. A group is let out, as one step, when anything
else needs one of its results, before an effect, or when its loop has no room for another array.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from nnlite.capturing.steps import Step, Value
from nnlite.core import tracing
from nnlite_kernels import cpu, expressions
from nnlite_kernels.cpu.strided import MOST_ARRAYS

#: A longer loop would run out of registers, and be slow to compile.
_MOST_STEPS = 32


def fused(steps: Sequence[Step], outputs: Sequence[Value]) -> list[Step]:
    uses = Counter([*outputs, *[x for step in steps for x in step.reads]])
    waiting: dict[Any, list[Step]] = {}
    group_of: dict[Value, list[Step]] = {}
    done: list[Step] = []

    def let_out(shape: Any) -> None:
        group = waiting.pop(shape)
        done.append(_loop(group, *_edges(group, uses)))
        for step in group:
            del group_of[step.writes[0]]

    for step in steps:
        shape = step.writes[0].shape if _has_loop(step) else None
        needed = waiting if step.is_effect else [x.shape for x in step.reads if x in group_of]
        for other in [each for each in dict.fromkeys(needed) if each != shape]:
            let_out(other)
        if shape is None:
            done.append(step)
            continue
        longer = [*waiting.get(shape, ()), step]
        if len(longer) > _MOST_STEPS or sum(map(len, _edges(longer, uses))) > MOST_ARRAYS:
            let_out(shape)
        group_of[step.writes[0]] = waiting.setdefault(shape, [])
        waiting[shape].append(step)
    for shape in list(waiting):
        let_out(shape)
    return done


def _has_loop(step: Step) -> bool:
    op, reads = step.op, step.reads
    if op is None or op.kind != "elementwise" or len(step.writes) != 1:
        return False
    if not (0 < len(reads) < MOST_ARRAYS and all(x.on_host and x.nbytes for x in reads)):
        return False
    operands = [*step.inputs, *step.options.values()]
    signature = [x.dtype if type(x) is Value else tracing.split([x])[1][0] for x in operands]
    try:
        loop = tracing.value(cpu, op, tuple(signature), tuple(step.options))
    except TypeError:  # An option that cannot be hashed.
        return False
    return loop is not None and loop.dtypes == (step.writes[0].dtype,)


def _edges(group: Sequence[Step], uses: Counter[Value]) -> tuple[list[Value], list[Value]]:
    """What a group reads from outside, and what it makes that is used outside."""
    reads, made = Counter(x for step in group for x in step.reads), [s.writes[0] for s in group]
    return [x for x in reads if x not in made], [y for y in made if uses[y] > reads[y]]


def _loop(group: Sequence[Step], inputs: list[Value], results: list[Value]) -> Step:
    def formula(*symbols: Any) -> list[Any]:
        known = dict(zip(inputs, symbols, strict=True))
        for step in group:
            assert step.op is not None
            operands = [known[x] if type(x) is Value else x for x in step.inputs]
            known[step.writes[0]] = step.op(*operands, **step.options)
        return [known[y] for y in results]

    loop = cpu.Loop(*expressions.trace(formula, [x.dtype for x in inputs], tracing.Symbol))
    return Step("loop", loop, inputs, {}, results, parts=group)
