"""Layers that learn the sizes of their weights from their first input."""

from typing import Any, ClassVar

from nnlite.nn.module import Module
from nnlite.nn.parameter import UninitializedParameter
from nnlite.ops.operands import Shape


class LazyModuleMixin(Module):
    """Before its first call, `initialize_parameters` sees the input. Then it changes its class."""

    cls_to_become: ClassVar[type[Module] | None] = None
    _is_initialized = False

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} has no initialize_parameters method")

    def has_uninitialized_params(self) -> bool:
        return any(isinstance(x, UninitializedParameter) for x in self._parameters.values())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self._is_initialized:
            self.initialize_parameters(*args, **kwargs)
            self._is_initialized = True
            self.__class__ = self.cls_to_become or type(self)  # type: ignore[assignment]
        return Module.__call__(self, *args, **kwargs)

    def _forget_sizes(self) -> None:
        for name, param in list(self.named_parameters(recurse=False)):
            setattr(self, name, UninitializedParameter(device=param.device, dtype=param.dtype))

    def _materialize(self, **shapes: Shape) -> None:
        """Give these parameters their shapes and first values, unless they have been loaded."""
        if self.has_uninitialized_params():
            for name, shape in shapes.items():
                if isinstance(param := getattr(self, name), UninitializedParameter):
                    param.materialize(shape)
            self.reset_parameters()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        for name, own in self._own_state().items():
            shape = getattr(state_dict.get(prefix + name), "shape", own.shape)
            if shape != own.shape and isinstance(own, UninitializedParameter):
                own.materialize(shape)
            elif shape != own.shape and own.shape == (0,):
                setattr(self, name, own.new_zeros(shape))
        super()._load_from_state_dict(state_dict, prefix, *rest)
