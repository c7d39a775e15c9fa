"""Layers that add a border to images, or resample them."""

from collections.abc import Sequence

from nnlite.core.tensor import Tensor
from nnlite.nn.module import Module
from nnlite.ops.operands import Dims, TensorLike
from nnlite.ops.resizing import interpolate, pad


class _Pad2d(Module):
    _mode: str

    def __init__(self, padding: Dims) -> None:
        super().__init__()
        self.padding = tuple(padding) if isinstance(padding, Sequence) else (padding,) * 4

    def forward(self, input: TensorLike) -> Tensor:
        return pad(input, self.padding, self._mode)

    def extra_repr(self) -> str:
        return str(self.padding)


class ZeroPad2d(_Pad2d):
    """A border of zeros: of one width, or of the widths (left, right, top, bottom)."""

    _mode = "constant"


class ReflectionPad2d(_Pad2d):
    """A border that mirrors the image."""

    _mode = "reflect"


class ReplicationPad2d(_Pad2d):
    """A border that repeats the image's edge."""

    _mode = "replicate"


class Upsample(Module):
    """Resamples sequences or images, as `functional.interpolate` does."""

    def __init__(
        self,
        size: Dims | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
    ) -> None:
        super().__init__()
        self.size, self.scale_factor = size, scale_factor
        self.mode, self.align_corners = mode, align_corners

    def forward(self, input: TensorLike) -> Tensor:
        return interpolate(input, self.size, self.scale_factor, self.mode, self.align_corners)

    def extra_repr(self) -> str:
        return f"size={self.size}, scale_factor={self.scale_factor}, mode={self.mode!r}"
