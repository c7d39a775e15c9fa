"""The layers of the sweep. None is a layer of the dense, `cnn`, `vgg7` or `lstm` workloads."""

from collections.abc import Callable
from typing import Any

#: How to build the layer from `nnlite` or `torch`, and the shape of its input.
Layer = tuple[Callable[[Any], Any], tuple[int, ...]]


def layer(shape: tuple[int, ...], kind: str, *arguments: Any, **options: Any) -> Layer:
    return lambda lib: getattr(lib.nn, kind)(*arguments, **options), shape


def conv(shape: tuple[int, ...], *arguments: Any, **options: Any) -> Layer:
    return layer(shape, f"Conv{len(shape) - 2}d", shape[1], *arguments, **options)


def attention(shape: tuple[int, int, int], heads: int, causal: bool) -> Layer:
    """Self-attention, with its projections."""
    batch, length, width = shape

    def build(lib: Any) -> Any:
        class Attention(lib.nn.Module):  # type: ignore[misc]
            def __init__(self) -> None:
                super().__init__()
                self.split = lib.nn.Linear(width, 3 * width)
                self.join = lib.nn.Linear(width, width)

            def forward(self, x: Any) -> Any:
                parts = self.split(x).reshape(batch, length, 3 * heads, -1).transpose(1, 2)
                attend = lib.nn.functional.scaled_dot_product_attention
                y = attend(*parts.chunk(3, 1), is_causal=causal)
                return self.join(y.transpose(1, 2).reshape(shape))

        return Attention()

    return build, shape


def cross_entropy(rows: int, classes: int) -> Layer:
    def build(lib: Any) -> Any:
        labels = lib.arange(rows) * 577 % classes

        class Loss(lib.nn.Module):  # type: ignore[misc]
            def forward(self, logits: Any) -> Any:
                return lib.nn.functional.cross_entropy(logits, labels, reduction="none")

        return Loss()

    return build, (rows, classes)


LAYERS = {
    "conv 3x3, 37 to 53, batch 7": conv((7, 37, 23, 23), 53, 3, padding=1),
    "conv 3x3, 96 to 96, batch 1": conv((1, 96, 30, 30), 96, 3, padding=1),
    "conv 3x3, 384 to 384 on 6x6, batch 1": conv((1, 384, 6, 6), 384, 3, padding=1),
    "conv 3x3, 256 to 256 on 4x4": conv((32, 256, 4, 4), 256, 3, padding=1),
    "conv 3x3, 16 to 16": conv((32, 16, 32, 32), 16, 3, padding=1),
    "conv 3x3, 3 to 24": conv((16, 3, 48, 48), 24, 3, padding=1),
    "conv 3x3, 48 to 3": conv((4, 48, 50, 50), 3, 3, padding=1),
    "conv 3x3, stride 2": conv((8, 64, 28, 28), 128, 3, 2, 1),
    "conv 3x3, dilation 2": conv((4, 48, 33, 33), 48, 3, padding=2, dilation=2),
    "conv 3x3, 4 groups": conv((8, 128, 14, 14), 128, 3, padding=1, groups=4),
    "conv 3x3, 32 groups": conv((8, 128, 20, 20), 128, 3, padding=1, groups=32),
    "conv 5x5, 6 to 16": conv((100, 6, 14, 14), 16, 5),
    "conv 5x5, 24 to 40, batch 5": conv((5, 24, 27, 27), 40, 5, padding=2),
    "conv 7x7, stride 2, 3 to 64": conv((2, 3, 160, 160), 64, 7, 2, 3),
    "conv 7x7, 20 to 20": conv((3, 20, 30, 30), 20, 7, padding=3),
    "conv 8x8, stride 4, 4 to 32": conv((16, 4, 84, 84), 32, 8, 4),
    "conv 16x16, stride 16, 3 to 192": conv((4, 3, 128, 128), 192, 16, 16),
    "conv 1x1, 256 to 64": conv((8, 256, 28, 28), 64, 1),
    "conv 1x1, 24 to 144": conv((8, 24, 40, 40), 144, 1),
    "conv 1x1, 960 to 160, batch 1": conv((1, 960, 7, 7), 160, 1),
    "conv 1x1, stride 2": conv((8, 128, 28, 28), 256, 1, 2),
    "conv 1x7": conv((8, 96, 17, 17), 96, (1, 7), padding=(0, 3)),
    "conv 5x2, stride 2x1": conv((9, 19, 40, 21), 45, (5, 2), (2, 1)),
    "conv 1-d, 5 taps": conv((16, 100, 120), 100, 5, padding=2),
    "depthwise conv 3x3": conv((8, 144, 28, 28), 144, 3, padding=1, groups=144),
    "depthwise conv 3x3, stride 2": conv((8, 96, 56, 56), 96, 3, 2, 1, groups=96),
    "depthwise conv 7x7, batch 1": conv((1, 200, 28, 28), 200, 7, padding=3, groups=200),
    "depthwise conv 3x3, 2 filters each": conv((8, 40, 28, 28), 80, 3, padding=1, groups=40),
    "transposed conv 4x4, 128 to 64": layer((16, 128, 8, 8), "ConvTranspose2d", 128, 64, 4, 2, 1),
    "transposed conv 4x4, 64 to 3": layer((16, 64, 24, 24), "ConvTranspose2d", 64, 3, 4, 2, 1),
    "max pool 3x3, stride 2": layer((8, 64, 56, 56), "MaxPool2d", 3, 2, 1),
    "max pool 2x2, 21 channels": layer((13, 21, 37, 37), "MaxPool2d", 2),
    "average pool 3x3": layer((8, 96, 17, 17), "AvgPool2d", 3, 1, 1),
    "global average pool": layer((16, 512, 7, 7), "AdaptiveAvgPool2d", 1),
    "batch norm, 64 channels": layer((16, 64, 28, 28), "BatchNorm2d", 64),
    "batch norm, 11 channels": layer((7, 11, 45, 45), "BatchNorm2d", 11),
    "batch norm 1-d": layer((256, 1000), "BatchNorm1d", 1000),
    "layer norm 768": layer((8, 128, 768), "LayerNorm", 768),
    "layer norm 50": layer((33, 77, 50), "LayerNorm", 50),
    "linear 1001 to 333, batch 77": layer((77, 1001), "Linear", 1001, 333),
    "linear 2000 to 1500, batch 1": layer((1, 2000), "Linear", 2000, 1500),
    "linear 30 to 17, batch 5000": layer((5000, 30), "Linear", 30, 17),
    "linear 256 to 1024, sequences": layer((8, 100, 256), "Linear", 256, 1024),
    "gelu": layer((800, 1024), "GELU"),
    "gru 100 to 200": layer((25, 24, 100), "GRU", 100, 200),
    "lstm 64 to 96, batch 3": layer((50, 3, 64), "LSTM", 64, 96),
    "attention, 8 heads": attention((4, 128, 256), 8, causal=False),
    "attention, causal, batch 1": attention((1, 333, 192), 3, causal=True),
    "softmax, 37,000 classes": layer((32, 37_000), "Softmax", -1),
    "cross-entropy, 37,000 classes": cross_entropy(64, 37_000),
}
