"""Layers that add a border: of one width, or of the widths (left, right, top, bottom, ...)."""

from collections.abc import Sequence
from typing import ClassVar

from nnlite.core.tensor import Tensor
from nnlite.nn import functional as F
from nnlite.nn.module import Module
from nnlite.ops.exporting import export
from nnlite.ops.operands import Dims, TensorLike


class _Pad(Module):
    _axes: ClassVar[int]
    _mode = "constant"
    _repr_format = "{padding}"
    value: float | None = None

    def __init__(self, padding: Dims) -> None:
        super().__init__()
        each = padding if isinstance(padding, Sequence) else [padding] * 2 * self._axes
        self.padding = tuple(each)

    def forward(self, input: TensorLike) -> Tensor:
        return F.pad(input, self.padding, self._mode, self.value)


class _ConstantPadNd(_Pad):
    _repr_format = "padding={padding}, value={value}"

    def __init__(self, padding: Dims, value: float) -> None:
        super().__init__(padding)
        self.value = value


@export
class ZeroPad1d(_Pad):
    """A border of zeros around sequences."""

    _axes = 1


@export
class ZeroPad2d(_Pad):
    """A border of zeros around images."""

    _axes = 2


@export
class ZeroPad3d(_Pad):
    """A border of zeros around volumes."""

    _axes = 3


@export
class ConstantPad1d(_ConstantPadNd):
    """A border of one value around sequences."""

    _axes = 1


@export
class ConstantPad2d(_ConstantPadNd):
    """A border of one value around images."""

    _axes = 2


@export
class ConstantPad3d(_ConstantPadNd):
    """A border of one value around volumes."""

    _axes = 3


@export
class ReflectionPad1d(_Pad):
    """A border that mirrors sequences."""

    _axes, _mode = 1, "reflect"


@export
class ReflectionPad2d(_Pad):
    """A border that mirrors images."""

    _axes, _mode = 2, "reflect"


@export
class ReflectionPad3d(_Pad):
    """A border that mirrors volumes."""

    _axes, _mode = 3, "reflect"


@export
class ReplicationPad1d(_Pad):
    """A border that repeats the edges of sequences."""

    _axes, _mode = 1, "replicate"


@export
class ReplicationPad2d(_Pad):
    """A border that repeats the edges of images."""

    _axes, _mode = 2, "replicate"


@export
class ReplicationPad3d(_Pad):
    """A border that repeats the edges of volumes."""

    _axes, _mode = 3, "replicate"


@export
class CircularPad1d(_Pad):
    """A border that wraps sequences around."""

    _axes, _mode = 1, "circular"


@export
class CircularPad2d(_Pad):
    """A border that wraps images around."""

    _axes, _mode = 2, "circular"


@export
class CircularPad3d(_Pad):
    """A border that wraps volumes around."""

    _axes, _mode = 3, "circular"
