"""One step of each recurrent cell, on one vector of hidden units, forward and backward."""

from typing import NamedTuple

from nnlite_kernels.cpu.runtime import (
    LANES,
    Floats,
    Vec,
    helper,
    load,
    sigmoid,
    splat,
    store,
    tanh,
    where,
)


class Units(NamedTuple):
    """Where some hidden units of one sequence keep what belongs to one step.

    `gates` arrives with the input's share of each gate, `hidden` apart, and leaves with the gates
    themselves. The memory is an LSTM's cell state, and the state's share of a GRU's candidate.
    """

    gates: Floats
    old_h: Floats
    old_memory: Floats
    memory: Floats
    hidden: int
    lanes: int


class Slopes(NamedTuple):
    """Where the gradients of the input's and the state's shares go, and that of the memory lies."""

    inputs: Floats
    states: Floats
    memory: Floats


@helper
def _get(u: Units, source: Floats, gate: int) -> Vec:
    return load(source, gate * u.hidden, u.lanes)


@helper
def _put(u: Units, target: Floats, gate: int, value: Vec) -> Vec:
    store(target, gate * u.hidden, value, u.lanes)
    return value


@helper
def _state_share(u: Units, products: Floats, bias: Floats, gate: int) -> Vec:
    return load(products, gate * LANES) + _get(u, bias, gate)


@helper
def _total(u: Units, products: Floats, bias: Floats, gate: int) -> Vec:
    return _get(u, u.gates, gate) + _state_share(u, products, bias, gate)


@helper
def tanh_step(u: Units, products: Floats, bias: Floats) -> Vec:
    """Each step returns the new h, given old h·weight, with gates side by side, and its bias."""
    return _put(u, u.gates, 0, tanh(_total(u, products, bias, 0)))


@helper
def tanh_back(u: Units, dh: Vec, d: Slopes) -> Vec:
    """Each step back returns the part of old h's gradient that does not go through the weight."""
    h = _get(u, u.gates, 0)
    _put(u, d.inputs, 0, dh * (1 - h * h))
    return splat(0.0)


@helper
def relu_step(u: Units, products: Floats, bias: Floats) -> Vec:
    total = _total(u, products, bias, 0)
    return _put(u, u.gates, 0, where(total <= 0, 0.0, total))


@helper
def relu_back(u: Units, dh: Vec, d: Slopes) -> Vec:
    _put(u, d.inputs, 0, where(_get(u, u.gates, 0) <= 0, 0.0, dh))
    return splat(0.0)


@helper
def gru_step(u: Units, products: Floats, bias: Floats) -> Vec:
    reset = _put(u, u.gates, 0, sigmoid(_total(u, products, bias, 0)))
    update = _put(u, u.gates, 1, sigmoid(_total(u, products, bias, 1)))
    recalled = _put(u, u.memory, 0, _state_share(u, products, bias, 2))
    new = _put(u, u.gates, 2, tanh(_get(u, u.gates, 2) + reset * recalled))
    return (1 - update) * new + update * _get(u, u.old_h, 0)


@helper
def gru_back(u: Units, dh: Vec, d: Slopes) -> Vec:
    reset, update, new = _get(u, u.gates, 0), _get(u, u.gates, 1), _get(u, u.gates, 2)
    d_new = _put(u, d.inputs, 2, dh * (1 - update) * (1 - new * new))
    d_update = _put(u, d.inputs, 1, dh * (_get(u, u.old_h, 0) - new) * update * (1 - update))
    d_reset = _put(u, d.inputs, 0, d_new * _get(u, u.memory, 0) * reset * (1 - reset))
    _put(u, d.states, 0, d_reset)
    _put(u, d.states, 1, d_update)
    _put(u, d.states, 2, d_new * reset)
    return dh * update


@helper
def lstm_step(u: Units, products: Floats, bias: Floats) -> Vec:
    write = _put(u, u.gates, 0, sigmoid(_total(u, products, bias, 0)))
    forget = _put(u, u.gates, 1, sigmoid(_total(u, products, bias, 1)))
    new = _put(u, u.gates, 2, tanh(_total(u, products, bias, 2)))
    read = _put(u, u.gates, 3, sigmoid(_total(u, products, bias, 3)))
    return read * tanh(_put(u, u.memory, 0, forget * _get(u, u.old_memory, 0) + write * new))


@helper
def lstm_back(u: Units, dh: Vec, d: Slopes) -> Vec:
    write, forget = _get(u, u.gates, 0), _get(u, u.gates, 1)
    new, read, shown = _get(u, u.gates, 2), _get(u, u.gates, 3), tanh(_get(u, u.memory, 0))
    dc = _get(u, d.memory, 0) + dh * read * (1 - shown * shown)
    _put(u, d.inputs, 0, dc * new * write * (1 - write))
    _put(u, d.inputs, 1, dc * _get(u, u.old_memory, 0) * forget * (1 - forget))
    _put(u, d.inputs, 2, dc * write * (1 - new * new))
    _put(u, d.inputs, 3, dh * shown * read * (1 - read))
    _put(u, d.memory, 0, dc * forget)
    return splat(0.0)
