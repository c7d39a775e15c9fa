"""The receipt for a registered hook."""

from typing import Any, Self


class Handle:
    """Removes its hook on `remove()`, or at the end of a `with` block."""

    def __init__(self, hooks: dict[object, Any], hook: object) -> None:
        self._hooks, self._key = hooks, object()
        hooks[self._key] = hook

    def remove(self) -> None:
        self._hooks.pop(self._key, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()
