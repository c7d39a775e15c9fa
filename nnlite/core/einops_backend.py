"""Teaching einops about tensors, whenever it is imported. It has no entry points for that."""

import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

_BACKENDS = "einops._backends"


def _teach(backends: Any) -> None:
    class NnliteBackend(backends.TorchBackend):  # type: ignore[misc]
        framework_name = "nnlite"

        def __init__(self) -> None:
            self.torch = sys.modules["nnlite"]

    backends.NnliteBackend = NnliteBackend  # einops looks among the subclasses that are alive.


class _Waiting:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path) if name == _BACKENDS else None
        if spec is not None:

            def execute_and_teach(module: Any, execute: Any = spec.loader.exec_module) -> None:
                execute(module)
                _teach(module)

            spec.loader.exec_module = execute_and_teach
        return spec  # type: ignore[no-any-return]


def register() -> None:
    if _BACKENDS in sys.modules:
        _teach(sys.modules[_BACKENDS])
    else:
        sys.meta_path.insert(0, _Waiting)
