"""Functions that run around a module's forward pass, and around its backward pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from nnlite.autograd import Function, FunctionCtx
from nnlite.core.grad_mode import is_grad_enabled
from nnlite.core.hooks import Handle
from nnlite.core.tensor import Tensor
from nnlite.nn.base.registry import Registry

Hook: TypeAlias = Callable[..., Any]
Values: TypeAlias = tuple[Any, ...]


class _WithOptions(NamedTuple):
    """A hook that is not called the usual way. Others are stored bare, where programs seek them."""

    hook: Hook
    with_kwargs: bool = False
    always_call: bool = False
    before_backward: bool = False


def add_hook(hooks: dict[object, Any], hook: Hook, prepend: bool = False, **how: bool) -> Handle:
    handle = Handle(hooks, _WithOptions(hook, **how) if any(how.values()) else hook)
    for key in list(hooks)[:-1] if prepend else ():
        hooks[key] = hooks.pop(key)
    return handle


def _entries(hooks: dict[object, Any]) -> list[_WithOptions]:
    """A copy, because a hook may remove itself."""
    return [x if isinstance(x, _WithOptions) else _WithOptions(x) for x in hooks.values()]


class Hooks(Registry):
    def __init__(self) -> None:
        super().__init__()
        self._forward_pre_hooks: dict[object, Any] = {}
        self._forward_hooks: dict[object, Any] = {}
        self._backward_hooks: dict[object, Any] = {}

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> Handle:
        """Call `hook(module, args)` before `forward`. It may return other arguments.

        With `with_kwargs` it is `hook(module, args, kwargs)`, and may return (args, kwargs).
        """
        return add_hook(self._forward_pre_hooks, hook, prepend, with_kwargs=with_kwargs)

    def register_forward_hook(
        self,
        hook: Hook,
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> Handle:
        """Call `hook(module, args, output)` after `forward`. It may return another output.

        With `with_kwargs` it is `hook(module, args, kwargs, output)`. With `always_call` it runs
        after an error too.
        """
        return add_hook(
            self._forward_hooks, hook, prepend, with_kwargs=with_kwargs, always_call=always_call
        )

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> Handle:
        """Call `hook(module, grad_output)` before the module's backward. It may replace them."""
        return add_hook(self._backward_hooks, hook, prepend, before_backward=True)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> Handle:
        """Call `hook(module, grad_input, grad_output)` after it. It may replace `grad_input`.

        Both are tuples, with a gradient or None for each positional argument and each result.
        """
        return add_hook(self._backward_hooks, hook, prepend)

    register_backward_hook = register_full_backward_hook

    def _call_with_hooks(self, args: Values, kwargs: dict[str, Any]) -> Any:
        def after(entry: _WithOptions) -> Any:
            return entry.hook(self, args, *([kwargs] if entry.with_kwargs else []), output)

        output, waiting = None, None
        try:
            for entry in _entries(self._forward_pre_hooks):
                if entry.with_kwargs:
                    args, kwargs = entry.hook(self, args, kwargs) or (args, kwargs)
                elif (replacement := entry.hook(self, args)) is not None:
                    args = _as_tuple(replacement)
            backward = _BackwardHooks(self) if self._backward_hooks and is_grad_enabled() else None
            if backward:
                args = backward.watch_inputs(args)
            output = self.forward(*args, **kwargs)
            waiting = _entries(self._forward_hooks)
            while waiting:
                if (replacement := after(waiting.pop(0))) is not None:
                    output = replacement
        except Exception:
            for entry in _entries(self._forward_hooks) if waiting is None else waiting:
                if entry.always_call:
                    after(entry)
            raise
        return backward.watch_output(output) if backward else output


def _as_tuple(value: Any) -> Values:
    return value if isinstance(value, tuple) else (value,)


class _BackwardHooks:
    """The backward hooks of one call. They run in two ops, one on each side of the module."""

    def __init__(self, module: Hooks) -> None:
        self.module, self.entries = module, _entries(module._backward_hooks)
        self.grad_output: Values | None = None

    def watch_inputs(self, args: Values) -> Values:
        self.input_count, self.inputs_need_grad = len(args), any(map(_needs_grad, args))
        return _watched(args, self._after)

    def watch_output(self, output: Any) -> Any:
        results = _watched(_as_tuple(output), self._before)
        if not isinstance(output, tuple):
            return results[0]
        return output._make(results) if hasattr(output, "_make") else results

    def _before(self, grads: Values) -> Values:
        for entry in self.entries:
            if entry.before_backward:
                grads = _replaced(grads, entry.hook(self.module, grads))
        self.grad_output = grads
        if not self.inputs_need_grad:  # Then the backward pass never reaches the other op.
            self._after((None,) * self.input_count)
        return grads

    def _after(self, grads: Values) -> Values:
        grad_output, self.grad_output = self.grad_output, None
        for entry in self.entries:
            if grad_output is not None and not entry.before_backward:
                grads = _replaced(grads, entry.hook(self.module, grads, grad_output))
        return grads


def _replaced(grads: Values, replacement: Sequence[Any] | None) -> Values:
    if replacement is not None and len(replacement) != len(grads):
        raise RuntimeError(
            f"backward hook: returned {len(replacement)} gradients, expected {len(grads)}"
        )
    return grads if replacement is None else tuple(replacement)


def _needs_grad(value: object) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def _watched(values: Values, on_backward: Callable[[Values], Values]) -> Values:
    """The same values, whose gradients pass through `on_backward` together."""
    places, count = [i for i, x in enumerate(values) if _needs_grad(x)], len(values)
    if not places:
        return values

    def backward(grads: Values) -> Values:
        found = on_backward(tuple(map(dict(zip(places, grads, strict=True)).get, range(count))))
        return tuple(found[i] for i in places)

    passed = BackwardHook.apply(backward, *(values[i] for i in places))
    copies = dict(zip(places, passed, strict=True))
    return tuple(copies.get(i, x) for i, x in enumerate(values))


class BackwardHook(Function):
    """Passes tensors on. They are copies, so that an `inplace=True` layer may edit them."""

    @staticmethod
    def forward(ctx: FunctionCtx, on_backward: Hook, *tensors: Tensor) -> Values:
        ctx.on_backward = on_backward
        return tuple(x.clone() for x in tensors)

    @staticmethod
    def backward(ctx: FunctionCtx, *grads: Tensor) -> Values:
        return None, *ctx.on_backward(grads)
