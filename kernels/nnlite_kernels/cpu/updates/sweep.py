"""An optimizer's step as one pass over all parameters, in one launch.

In NumPy each line of an update is a pass over memory. Here a vector of weights, of gradients and of
state is loaded once, goes through the whole rule in registers, and is stored once.
"""

import itertools
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from nnlite_kernels import Array, Update, settings
from nnlite_kernels.cpu import small
from nnlite_kernels.cpu.layout import FLOAT32, GRAIN, gapless, laid_like
from nnlite_kernels.cpu.runtime import (
    LANES,
    Floats,
    Vec,
    count_tasks,
    helper,
    kernel,
    load,
    span,
    store,
    where,
)

SMALLEST_NORMAL = 2.0**-126
_IS_PLAIN = operator.attrgetter("flags.carray")  # writable, and in C order


class Place(NamedTuple):
    """Where the current vector's state lies. A piece that the options leave out is missing."""

    first: Floats
    second: Floats
    third: Floats
    at: int
    lanes: int


@helper
def recall(state: Floats, place: Place) -> Vec:
    return load(state, place.at, place.lanes)


@helper
def keep(state: Floats, place: Place, value: Vec) -> Vec:
    """Store `value`. A dead unit's state would decay into denormals, which are slow, and stay."""
    store(state, place.at, where(abs(value) < SMALLEST_NORMAL, 0.0, value), place.lanes)
    return value


def sweep(
    rule: Callable[[Vec, Vec, Place, Any], Vec],
    pieces: tuple[str, ...],
    numbers: Any,
    numbers_at: Callable[[Mapping[str, Any], int], tuple[Any, ...]],
) -> Update:
    """The update whose new weights are `rule(weights, gradient, place, numbers)`.

    `pieces` names its state, and `numbers_at(group, step)` gives the fields of the `NamedTuple`
    called `numbers`. The rule's gradient already includes `maximize` and weight decay.
    """

    @kernel
    def update(
        task: int,
        n_tasks: int,
        count: int,
        sizes: list[int],
        params: list[Floats],
        grads: list[Floats],
        firsts: list[Floats],
        seconds: list[Floats],
        thirds: list[Floats],
        own_numbers: list[numbers],
        sign: float,
        decay: float,
    ) -> None:
        for n in range(count):
            param, grad, own = params[n], grads[n], own_numbers[n]
            first, second, third = firsts[n], seconds[n], thirds[n]
            start, stop = span(task, n_tasks, sizes[n], LANES)
            for i in range(start, stop, LANES):
                weights, gradient = load(param, i, stop - i), sign * load(grad, i, stop - i)
                if decay:
                    gradient += decay * weights
                place = Place(first, second, third, i, stop - i)
                store(param, i, rule(weights, gradient, place, own), stop - i)

    def step(
        params: list[Array],
        grads: list[Array],
        slots: dict[str, list[Array]],
        steps: list[int],
        group: Mapping[str, Any],
    ) -> bool:
        sizes = [param.size for param in params]
        total, count = sum(sizes), len(sizes)
        if params[0].dtype != FLOAT32 or (total < 2 * small.SIZE and not settings.forced):
            return False
        edited, stand_ins = [params, *slots.values()], []
        if not all(map(_IS_PLAIN, itertools.chain(grads, *edited))):
            if not all(array.flags.writeable for arrays in edited for array in arrays):
                return False
            params = [gapless(param) for param in params]
            grads = list(map(laid_like, grads, params))
            slots = {name: list(map(laid_like, slots[name], params)) for name in slots}
            stand_ins = [params, *slots.values()]
        absent = [None] * count
        state = [slots.get(name, absent) for name in (*pieces, "", "")[:3]]
        at_step = {step: numbers_at(group, step) for step in set(steps)}
        own = [at_step[step] for step in steps]
        sign = -1 if group["maximize"] else 1
        decay = 0 if group.get("decoupled_weight_decay") else group["weight_decay"]
        update.launch(
            count_tasks(total, GRAIN), count, sizes, params, grads, *state, own, sign, decay
        )
        for arrays, copies in zip(edited, stand_ins, strict=False):
            for array, copy in zip(arrays, copies, strict=True):
                if copy is not array:
                    array[...] = copy
        return True

    return step
