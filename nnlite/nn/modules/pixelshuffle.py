"""Layers that move values between channels and pixels."""

from nnlite.core.tensor import Tensor
from nnlite.nn import functional as F
from nnlite.nn.module import Module
from nnlite.ops.exporting import export
from nnlite.ops.operands import TensorLike


@export
class PixelShuffle(Module):
    """(N, C·r², H, W) as (N, C, H·r, W·r)."""

    _repr_format = "upscale_factor={upscale_factor}"

    def __init__(self, upscale_factor: int) -> None:
        super().__init__()
        self.upscale_factor = upscale_factor

    def forward(self, input: TensorLike) -> Tensor:
        return F.pixel_shuffle(input, self.upscale_factor)


@export
class PixelUnshuffle(Module):
    """The inverse of `PixelShuffle`."""

    _repr_format = "downscale_factor={downscale_factor}"

    def __init__(self, downscale_factor: int) -> None:
        super().__init__()
        self.downscale_factor = downscale_factor

    def forward(self, input: TensorLike) -> Tensor:
        return F.pixel_unshuffle(input, self.downscale_factor)


@export
class ChannelShuffle(Module):
    """Interleaves the channels of `groups` groups."""

    _repr_format = "groups={groups}"

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, input: TensorLike) -> Tensor:
        return F.channel_shuffle(input, self.groups)
