"""Each optimizer's rule on one vector. The equations are those of `nnlite.optim`.

Whatever is the same for a whole parameter is worked out beforehand, in double precision.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from nnlite_kernels.cpu.runtime import Floats, Vec, helper, maximum, sqrt
from nnlite_kernels.cpu.updates.sweep import Place, keep, recall, sweep

Group = Mapping[str, Any]


@helper
def _average(state: Floats, place: Place, memory: float, value: Vec) -> Vec:
    """Update a running average, and return it."""
    return keep(state, place, memory * recall(state, place) + (1 - memory) * value)


class _Sgd(NamedTuple):
    lr: float
    momentum: float
    undamped: float
    first_step: bool
    nesterov: bool


def _sgd_numbers(group: Group, step: int) -> tuple[Any, ...]:
    return group["lr"], group["momentum"], 1 - group["dampening"], step == 1, group["nesterov"]


@helper
def _sgd(param: Vec, grad: Vec, place: Place, n: _Sgd) -> Vec:
    if not place.first:
        return param - n.lr * grad
    moved = grad if n.first_step else n.momentum * recall(place.first, place) + n.undamped * grad
    keep(place.first, place, moved)
    return param - n.lr * (grad + n.momentum * moved if n.nesterov else moved)


class _Adam(NamedTuple):
    rate: float
    beta1: float
    beta2: float
    eps: float
    shrink: float


def _adam_numbers(group: Group, step: int) -> tuple[Any, ...]:
    lr, (beta1, beta2) = group["lr"], group["betas"]
    correction = math.sqrt(1 - beta2**step)
    eps = group["eps"] * (1 if group["eps_before_correction"] else correction)
    shrink = 1 - lr * group["weight_decay"] if group["decoupled_weight_decay"] else 1
    return lr * correction / (1 - beta1**step), beta1, beta2, eps, shrink


@helper
def _adam(param: Vec, grad: Vec, place: Place, n: _Adam) -> Vec:
    m = _average(place.first, place, n.beta1, grad)
    v = _average(place.second, place, n.beta2, grad * grad)
    if place.third:
        v = keep(place.third, place, maximum(recall(place.third, place), v))
    return n.shrink * param - n.rate * (m / (sqrt(v) + n.eps))


class _Adagrad(NamedTuple):
    lr: float
    eps: float


def _adagrad_numbers(group: Group, step: int) -> tuple[Any, ...]:
    return group["lr"] / (1 + (step - 1) * group["lr_decay"]), group["eps"]


@helper
def _adagrad(param: Vec, grad: Vec, place: Place, n: _Adagrad) -> Vec:
    total = keep(place.first, place, recall(place.first, place) + grad * grad)
    return param - n.lr * (grad / (sqrt(total) + n.eps))


class _Adadelta(NamedTuple):
    lr: float
    rho: float
    eps: float


def _adadelta_numbers(group: Group, step: int) -> tuple[Any, ...]:
    return group["lr"], group["rho"], group["eps"]


@helper
def _adadelta(param: Vec, grad: Vec, place: Place, n: _Adadelta) -> Vec:
    v = _average(place.first, place, n.rho, grad * grad)
    delta = grad * sqrt(recall(place.second, place) + n.eps) / sqrt(v + n.eps)
    _average(place.second, place, n.rho, delta * delta)
    return param - n.lr * delta


class _Rmsprop(NamedTuple):
    lr: float
    alpha: float
    eps: float
    eps_inside_root: bool
    momentum: float


def _rmsprop_numbers(group: Group, step: int) -> tuple[Any, ...]:
    return tuple(group[name] for name in _Rmsprop._fields)


@helper
def _rmsprop(param: Vec, grad: Vec, place: Place, n: _Rmsprop) -> Vec:
    v = _average(place.first, place, n.alpha, grad * grad)
    if place.second:
        mean = _average(place.second, place, n.alpha, grad)
        v -= mean * mean
    direction = grad / (sqrt(v + n.eps) if n.eps_inside_root else sqrt(v) + n.eps)
    if place.third:
        direction = keep(place.third, place, n.momentum * recall(place.third, place) + direction)
    return param - n.lr * direction


UPDATES = {
    "sgd": sweep(_sgd, ("momentum_buffer",), _Sgd, _sgd_numbers),
    "adam": sweep(
        _adam, ("exp_avg", "exp_avg_sq", "max_exp_avg_sq"), _Adam, _adam_numbers, may_decouple=True
    ),
    "adagrad": sweep(_adagrad, ("sum",), _Adagrad, _adagrad_numbers),
    "adadelta": sweep(_adadelta, ("square_avg", "acc_delta"), _Adadelta, _adadelta_numbers),
    "rmsprop": sweep(
        _rmsprop, ("square_avg", "grad_avg", "momentum_buffer"), _Rmsprop, _rmsprop_numbers
    ),
}
