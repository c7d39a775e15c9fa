"""Hooks around an optimizer's `step`, `state_dict` and `load_state_dict`."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

from nnlite.core.hooks import Handle

Hook: TypeAlias = Callable[..., Any]

_before_any_step: dict[object, Hook] = {}
_after_any_step: dict[object, Hook] = {}


def register_optimizer_step_pre_hook(hook: Hook) -> Handle:
    """`register_step_pre_hook`, for all optimizers."""
    return Handle(_before_any_step, hook)


def register_optimizer_step_post_hook(hook: Hook) -> Handle:
    """`register_step_post_hook`, for all optimizers."""
    return Handle(_after_any_step, hook)


class Hookable:
    """The part of `Optimizer` that keeps hooks. It wraps the `step` of every subclass."""

    _hooks_by_event: dict[str, dict[object, Hook]] | None = None
    step: Callable[..., Any]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if hasattr(cls, "step") and not hasattr(cls.step, "runs_hooks"):
            cls.step = _with_hooks(cls.step)

    def register_step_pre_hook(self, hook: Hook) -> Handle:
        """Call `hook(optimizer, args, kwargs)` before a step. It may return new args and kwargs."""
        return self._register("before step", hook)

    def register_step_post_hook(self, hook: Hook) -> Handle:
        """Call `hook(optimizer, args, kwargs)` after a step."""
        return self._register("after step", hook)

    def register_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> Handle:
        """Call `hook(optimizer)` before `state_dict`."""
        return self._register("before saving", hook, prepend)

    def register_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> Handle:
        """Call `hook(optimizer, state_dict)` after `state_dict`. It may return a replacement."""
        return self._register("after saving", hook, prepend)

    def register_load_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> Handle:
        """Call `hook(optimizer, state_dict)` before loading. It may return a replacement."""
        return self._register("before loading", hook, prepend)

    def register_load_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> Handle:
        """Call `hook(optimizer)` after loading."""
        return self._register("after loading", hook, prepend)

    def _register(self, event: str, hook: Hook, prepend: bool = False) -> Handle:
        self._hooks_by_event = self._hooks_by_event or {}
        hooks = self._hooks_by_event.setdefault(event, {})
        earlier, handle = list(hooks), Handle(hooks, hook)
        for key in earlier if prepend else ():
            hooks[key] = hooks.pop(key)
        return handle

    def _hooks_for(self, event: str) -> list[Hook]:
        return list((self._hooks_by_event or {}).get(event, {}).values())


def _with_hooks(step: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(step)
    def hooked(self: Hookable, *args: Any, **kwargs: Any) -> Any:
        any_hooks = self._hooks_by_event or _before_any_step or _after_any_step
        if not any_hooks or type(self).step is not hooked:  # `super().step()` runs none again.
            return step(self, *args, **kwargs)
        args = (self, *args)
        for hook in [*_before_any_step.values(), *self._hooks_for("before step")]:
            if (replaced := hook(self, args, kwargs)) is not None:
                if not (isinstance(replaced, tuple) and len(replaced) == 2):
                    raise RuntimeError(
                        f"step: got {replaced!r} from a hook, expected None or (args, kwargs)"
                    )
                args, kwargs = replaced
        result = step(*args, **kwargs)
        for hook in [*self._hooks_for("after step"), *_after_any_step.values()]:
            hook(self, args, kwargs)
        return result

    vars(hooked)["runs_hooks"] = True
    return hooked
