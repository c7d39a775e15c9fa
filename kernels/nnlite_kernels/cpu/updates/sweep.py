"""An optimizer's step as one pass over all parameters, in one launch.

In NumPy each line of an update is a pass over memory. Here a vector of weights, of gradients and of
state is loaded once, goes through the whole rule in registers, and is stored once.
"""

from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any, NamedTuple

from nnlite_kernels import Array, Update, settings
from nnlite_kernels.cpu.layout import FLOAT32, GRAIN, gapless, laid_like
from nnlite_kernels.cpu.overlap import overlap
from nnlite_kernels.cpu.runtime import (
    LANES,
    PAGE,
    Flat,
    Floats,
    Vec,
    count_tasks,
    helper,
    kernel,
    load,
    missing,
    prefetch_to_write,
    span,
    store,
    stream,
    where,
)
from nnlite_kernels.cpu.runtime.buffers import count_request

SMALLEST_NORMAL = 2.0**-126


class Place(NamedTuple):
    """Where the current vector's state lies. A piece that the options leave out is missing."""

    first: Floats
    second: Floats
    third: Floats
    at: int
    lanes: int


@helper
def recall(state: Floats, place: Place) -> Vec:
    """Load a vector that will be stored again. Asking early to own its line saves a second trip."""
    prefetch_to_write(state, place.at + PAGE // 2)
    return load(state, place.at, place.lanes)


@helper
def keep(state: Floats, place: Place, value: Vec) -> Vec:
    """Store `value`. A dead unit's state would decay into denormals, which are slow, and stay."""
    store(state, place.at, where(abs(value) < SMALLEST_NORMAL, 0.0, value), place.lanes)
    return value


class _State(NamedTuple):
    first: list[Flat]
    second: list[Flat]
    third: list[Flat]


@helper
def _at(pieces: list[Flat], n: int) -> Floats:
    return pieces[n].data if pieces else missing(Floats)


def sweep(
    rule: Callable[[Vec, Vec, Place, Any], Vec],
    pieces: tuple[str, ...],
    numbers: Any,
    numbers_at: Callable[[Mapping[str, Any], int], tuple[Any, ...]],
    may_decouple: bool = False,
) -> Update:
    """The update whose new weights are `rule(weights, gradient, place, numbers)`.

    `pieces` names its state, and `numbers_at(group, step)` gives the fields of the `NamedTuple`
    called `numbers`. The rule's gradient already includes `maximize` and weight decay, unless the
    rule `may_decouple` that and the group asks it to.
    """

    @kernel
    def update(
        task: int,
        n_tasks: int,
        count: int,
        params: list[Flat],
        grads: list[Flat],
        state: _State,
        own_numbers: list[numbers],
        sign: float,
        decay: float,
    ) -> None:
        for n in range(count):
            param, grad, own = params[n].data, grads[n].data, own_numbers[n]
            first, second, third = _at(state.first, n), _at(state.second, n), _at(state.third, n)
            start, stop = span(task, n_tasks, params[n].size, LANES)
            for i in range(start, stop, LANES):
                place = Place(first, second, third, i, stop - i)
                weights, gradient = recall(param, place), sign * stream(grad, i, stop - i)
                if decay:
                    gradient += decay * weights
                store(param, i, rule(weights, gradient, place, own), stop - i)

    names = (*pieces, "", "")[:3]

    def step(
        params: list[Array],
        grads: list[Array],
        slots: dict[str, list[Array]],
        steps: list[int],
        group: Mapping[str, Any],
    ) -> bool:
        count_request()
        total, count = 0, len(params)
        for param in params:
            total += param.size
        if param.dtype != FLOAT32 or (total < 2 * settings.SMALL and not settings.forced):
            return False
        if overlap(params):
            return False
        if steps.count(steps[0]) == count:
            own = [numbers_at(group, steps[0])] * count
        else:
            own = [numbers_at(group, step) for step in steps]
        sign = -1 if group["maximize"] else 1
        decay = 0 if may_decouple and group["decoupled_weight_decay"] else group["weight_decay"]
        n_tasks, state = count_tasks(total, GRAIN), tuple(map(slots.get, names))
        try:
            update.launch(n_tasks, count, params, grads, state, own, sign, decay)
        except BufferError:
            return _step_flattened(step, params, grads, slots, steps, group)
        return True

    return step


def _step_flattened(
    step: Update,
    params: list[Array],
    grads: list[Array],
    slots: dict[str, list[Array]],
    steps: list[int],
    group: Mapping[str, Any],
) -> bool:
    """Step arrays of any layout, in each parameter's memory order, through copies where needed."""
    edited = [params, *slots.values()]
    if not all(array.flags.writeable for arrays in edited for array in arrays):
        return False
    models = list(map(gapless, params))
    grads = [grad if grad.flags.writeable else grad.copy("K") for grad in grads]
    stand_ins = [list(map(laid_like, arrays, models)) for arrays in (grads, models, *edited[1:])]
    flat_grads, flat_params, *state = ([x.ravel("K") for x in arrays] for arrays in stand_ins)
    step(flat_params, flat_grads, dict(zip(slots, state, strict=True)), steps, group)
    for array, stand_in in zip(chain(*edited), chain(*stand_ins[1:]), strict=True):
        if stand_in is not array:
            array[...] = stand_in
    return True
