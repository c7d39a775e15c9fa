"""Limited-memory BFGS (Liu and Nocedal, 1989)."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from nnlite.core.device import Array
from nnlite.core.grad_mode import enable_grad
from nnlite.core.tensor import Tensor
from nnlite.ops.creation import tensor
from nnlite.optim.groups import Group, ParamsT, in_plain_numbers
from nnlite.optim.line_search import Point, strong_wolfe
from nnlite.optim.optimizer import Optimizer
from nnlite.optim.options import require, require_sizes
from nnlite.optim.states import widened


class LBFGS(Optimizer):
    """Newton's method, with the curvature estimated from the last `history_size` moves.

    One `step(closure)` makes up to `max_iter` moves. The closure clears the gradients, computes
    the loss, calls `backward` and returns the loss. All parameters are one group, on one device.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
        }
        super().__init__(params, defaults)

    def _check_options(self, group: Group) -> None:
        require_sizes(self, group, "lr", "max_iter", "max_eval", "history_size")
        known = group["line_search_fn"] in (None, "strong_wolfe")
        require(self, group, "line_search_fn", known, "None or 'strong_wolfe'")

    def add_param_group(self, param_group: Group) -> None:
        if self.param_groups:
            raise ValueError("LBFGS: got a second group of parameters, expected only one")
        super().add_param_group(param_group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Minimise the closure's loss, and return the one that it gave first."""
        if closure is None:
            raise TypeError("LBFGS.step: got no closure, expected one that computes the loss")
        group = in_plain_numbers(self.param_groups[0])
        objective = _Objective(group["params"], enable_grad()(closure))
        state = self.state[group["params"][0]]
        state.setdefault("n_iter", 0)
        first_loss, grad = objective.evaluate()
        self._descend(objective, float(first_loss), grad, state, group)
        state["func_evals"] = state.get("func_evals", 0) + objective.evaluations
        return first_loss

    def _descend(
        self, objective: "_Objective", loss: float, grad: Array, state: dict[str, Any], group: Group
    ) -> None:
        least_change = group["tolerance_change"]
        for move in range(1, int(group["max_iter"]) + 1):
            if _largest(grad) <= group["tolerance_grad"]:
                return
            if state["n_iter"]:
                _remember(state, grad, group["history_size"])
                t = group["lr"]
            else:
                state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1.0)
                t = group["lr"] / max(1.0, float(abs(grad).sum()))
            direction = _direction(state, grad)
            state["n_iter"] += 1
            state.update(d=tensor(direction), t=t, prev_flat_grad=tensor(grad), prev_loss=loss)
            start = Point(0.0, loss, float(grad @ direction), grad)
            if start.slope > -least_change:
                return

            origin = objective.position()
            probe = functools.partial(objective.probe, origin, direction)
            if group["line_search_fn"]:
                resolution = 1e-9 / _largest(direction)
                retries = int(group["max_eval"]) - objective.evaluations
                t, loss, _, grad = strong_wolfe(probe, start, t, resolution, retries)
                state["t"] = t
                objective.move(origin, t * direction)
            elif move < group["max_iter"]:
                _, loss, _, grad = probe(t)
            else:  # The next step begins by evaluating here.
                objective.move(origin, t * direction)
            if (
                objective.evaluations >= group["max_eval"]
                or t * _largest(direction) <= least_change
                or abs(loss - start.loss) < least_change
            ):
                return


class _Objective:
    """The loss, with the gradients and the moves of all the parameters as one vector each."""

    def __init__(self, params: list[Tensor], closure: Callable[[], Any]) -> None:
        self.params, self.closure, self.evaluations = params, closure, 0

    def position(self) -> list[Tensor]:
        return [param.detach().clone() for param in self.params]

    def move(self, origin: list[Tensor], change: Array) -> None:
        """Each parameter adds its own part, so those that share memory move by the sum."""
        for param, value in zip(self.params, origin, strict=True):
            param.detach().copy_(value)
        end = 0
        for param in self.params:
            start, end = end, end + param.numel()
            param.detach().add_(tensor(change[start:end].reshape(param.shape)))

    def evaluate(self) -> tuple[Any, Array]:
        loss = self.closure()
        self.evaluations += 1
        grads = [p.new_zeros(p.shape) if p.grad is None else p.grad for p in self.params]
        return loss, np.concatenate([widened(grad.array).ravel() for grad in grads])

    def probe(self, origin: list[Tensor], direction: Array, t: float) -> Point:
        self.move(origin, t * direction)
        loss, grad = self.evaluate()
        return Point(t, float(loss), float(grad @ direction), grad)


def _remember(state: dict[str, Any], grad: Array, history_size: int) -> None:
    """Keep the last move s and the change y of the gradient, if the loss curved up along it."""
    y, s = grad - state["prev_flat_grad"].array, state["d"].array * float(state["t"])
    if (curvature := float(y @ s)) > 1e-10:
        for name, latest in ("old_dirs", tensor(y)), ("old_stps", tensor(s)), ("ro", 1 / curvature):
            state[name].append(latest)
            del state[name][: max(0, len(state[name]) - history_size)]
        state["H_diag"] = curvature / float(y @ y)


def _direction(state: dict[str, Any], grad: Array) -> Array:
    """−H·g, where H estimates the inverse Hessian, by two loops over the remembered moves."""
    history = list(zip(state["old_dirs"], state["old_stps"], map(float, state["ro"]), strict=True))
    direction, shares = -grad, []
    for y, s, rho in reversed(history):
        shares.append(rho * (s.array @ direction))
        direction -= shares[-1] * y.array
    direction *= float(state["H_diag"])
    for y, s, rho in history:
        direction += (shares.pop() - rho * (y.array @ direction)) * s.array
    return direction


def _largest(x: Array) -> float:
    return float(abs(x).max()) if x.size else 0.0
