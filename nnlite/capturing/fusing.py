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
#: An array of this many bytes has left the cache by the time that a later loop reads it.
_BEYOND_CACHE = 1 << 18

Group = list[Step]


def fused(steps: Sequence[Step], outputs: Sequence[Value]) -> list[Step]:
    items = _grouped(steps, outputs)
    makers = {step.writes[0]: (item, step) for item in items if type(item) is list for step in item}
    live, done = set(outputs), []
    for item in reversed(items):
        if isinstance(item, Step):
            done.append(item)
        elif results := [step.writes[0] for step in item if step.writes[0] in live]:
            group = _with_recomputed(item, len(results), makers)
            done.append(_loop(group, _inputs(group), results))
        else:
            continue
        live.update(done[-1].reads)
    return done[::-1]


def _grouped(steps: Sequence[Step], outputs: Sequence[Value]) -> list[Step | Group]:
    uses = Counter([*outputs, *[x for step in steps for x in step.reads]])
    waiting: dict[Any, Group] = {}
    group_of: dict[Value, Group] = {}
    done: list[Step | Group] = []

    def let_out(shape: Any) -> None:
        group = waiting.pop(shape)
        done.append(group)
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
        if len(longer) > _MOST_STEPS or _arrays(longer, uses) > MOST_ARRAYS:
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


def _inputs(group: Group) -> list[Value]:
    made = {step.writes[0] for step in group}
    return list(dict.fromkeys(x for step in group for x in step.reads if x not in made))


def _arrays(group: Group, uses: Counter[Value]) -> int:
    """What a group reads from outside, and what it makes that is used outside."""
    reads = Counter(x for step in group for x in step.reads)
    return len(_inputs(group)) + sum(uses[s.writes[0]] > reads[s.writes[0]] for s in group)


def _with_recomputed(group: Group, results: int, makers: dict[Value, tuple[Group, Step]]) -> Group:
    """The group, after the steps of earlier loops that it is quicker to repeat than to read.

    A GELU by its formula saves four arrays for its gradient, and all follow from one.
    """
    for earlier in {id(makers[x][0]): makers[x][0] for x in _inputs(group) if x in makers}.values():
        wanted, repeated = {x for x in _inputs(group) if x.nbytes >= _BEYOND_CACHE}, []
        for step in reversed(earlier):
            if step.writes[0] in wanted:
                repeated.append(step)
                wanted.update(step.reads)
        longer = [*reversed(repeated), *group]
        before, after = _inputs(group), _inputs(longer)
        values = [x for step in repeated for x in step.reads + step.writes]
        if (
            sum(x.nbytes for x in after) < sum(x.nbytes for x in before)
            and len(longer) <= 2 * _MOST_STEPS
            and len(after) + results <= MOST_ARRAYS
            and not any(x.root.is_edited for x in values)
            and not any(step in group for step in repeated)
        ):
            group = sorted(longer, key=lambda step: step.writes[0].number)
    return group


def _loop(group: Group, inputs: list[Value], results: list[Value]) -> Step:
    def formula(*symbols: Any) -> list[Any]:
        known = dict(zip(inputs, symbols, strict=True))
        for step in group:
            assert step.op is not None
            operands = [known[x] if type(x) is Value else x for x in step.inputs]
            known[step.writes[0]] = step.op(*operands, **step.options)
        return [known[y] for y in results]

    loop = cpu.Loop(*expressions.trace(formula, [x.dtype for x in inputs], tracing.Symbol))
    return Step("loop", loop, inputs, {}, results, parts=group)
