"""Optimizers. The host works out each rule's coefficients, and one launch applies them."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from nnlite_kernels import Array, Update
from nnlite_kernels.cuda import flag
from nnlite_kernels.cuda.launcher import Module
from nnlite_kernels.cuda.layout import address, dense
from nnlite_kernels.cuda.tables import tables

Options: TypeAlias = Mapping[str, Any]
#: The fields of a rule's struct, from the parameter group and the number of the step.
Rule: TypeAlias = Callable[[Options, int], dict[str, Any]]


def can_edit(arrays: Sequence[Array]) -> bool:
    """Whether one launch may write them all: plain float32 memory, with no two overlapping."""
    if not all(x.dtype == np.float32 and x.flags.c_contiguous for x in arrays):
        return False
    spans = sorted((address(x), x.nbytes) for x in arrays if x.size)
    return all(start + size <= after for (start, size), (after, _) in itertools.pairwise(spans))


def _optimizer(struct: str, rule: Rule, *state: str) -> Update:
    kernels = Module("updates.cu", RULE=struct)

    def update(
        params: list[Array],
        grads: list[Array],
        slots: dict[str, list[Array]],
        steps: list[int],
        options: Options,
    ) -> bool:
        if not can_edit([*params, *itertools.chain(*slots.values())]):
            return False
        grads = [grad if grad.flags.c_contiguous else dense(grad) for grad in grads]
        columns = [params, grads, *(slots.get(name, [None] * len(params)) for name in state)]
        # A parameter that has missed some steps may need coefficients of its own.
        fields = {step: rule(options, step) for step in set(steps)}
        alike = defaultdict(list)
        for step, *arrays in zip(steps, *columns, strict=True):
            if arrays[0].size:
                alike[tuple(fields[step].items())].append(arrays)
        for coefficients, entries in alike.items():
            for table in tables(entries):
                kernels.update(table.grid, table.fields, dict(coefficients), flag.words())
        return True

    return update


def _descent(options: Options, decay: bool = True) -> tuple[float, float]:
    return -1 if options["maximize"] else 1, options["weight_decay"] if decay else 0


def _average(keep: float) -> tuple[float, float]:
    return keep, 1 - keep


def _sgd(options: Options, step: int) -> dict[str, Any]:
    return {
        "descent": _descent(options),
        "momentum": (options["momentum"], 1 - options["dampening"]),
        "lr": options["lr"],
        "first": step == 1,
        "nesterov": options["nesterov"],
    }


def _adam(options: Options, step: int) -> dict[str, Any]:
    lr, (beta1, beta2), eps = options["lr"], options["betas"], options["eps"]
    decoupled, correction = options["decoupled_weight_decay"], math.sqrt(1 - beta2**step)
    return {
        "descent": _descent(options, decay=not decoupled),
        "first": _average(beta1),
        "second": _average(beta2),
        "lr": lr / (1 - beta1**step),
        "eps": eps / correction if options["eps_before_correction"] else eps,
        "correction": correction,
        "shrink": 1 - lr * options["weight_decay"] if decoupled else 1,
        "amsgrad": options["amsgrad"],
    }


def _rmsprop(options: Options, step: int) -> dict[str, Any]:
    as_given = {
        name: options[name] for name in ("lr", "eps", "momentum", "centered", "eps_inside_root")
    }
    return {"descent": _descent(options), "average": _average(options["alpha"]), **as_given}


def _adagrad(options: Options, step: int) -> dict[str, Any]:
    lr = options["lr"] / (1 + (step - 1) * options["lr_decay"])
    return {"descent": _descent(options), "lr": lr, "eps": options["eps"]}


def _adadelta(options: Options, step: int) -> dict[str, Any]:
    as_given = {name: options[name] for name in ("lr", "eps")}
    return {"descent": _descent(options), "average": _average(options["rho"]), **as_given}


UPDATES = {
    "adadelta": _optimizer("Adadelta", _adadelta, "square_avg", "acc_delta"),
    "adagrad": _optimizer("Adagrad", _adagrad, "sum"),
    "adam": _optimizer("Adam", _adam, "exp_avg", "exp_avg_sq", "max_exp_avg_sq"),
    "rmsprop": _optimizer("Rmsprop", _rmsprop, "square_avg", "momentum_buffer", "grad_avg"),
    "sgd": _optimizer("Sgd", _sgd, "momentum_buffer"),
}
