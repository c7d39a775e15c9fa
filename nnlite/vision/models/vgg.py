"""VGG (Simonyan and Zisserman, 2015): stages of 3 × 3 convolutions, each ended by a pool."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

from nnlite import nn
from nnlite.core.tensor import Tensor
from nnlite.vision.models.weights import published

_WIDTHS = (64, 128, 256, 512, 512)
_DEPTHS = {"A": (1, 1, 2, 2, 2), "B": (2, 2, 2, 2, 2), "D": (2, 2, 3, 3, 3), "E": (2, 2, 4, 4, 4)}
#: The paper's configurations: each convolution's width, and "M" for a pool.
cfgs = {
    name: [x for width, n in zip(_WIDTHS, depths, strict=True) for x in [*[width] * n, "M"]]
    for name, depths in _DEPTHS.items()
}


class VGG(nn.Module):
    """`features`, then three linear layers."""

    def __init__(
        self,
        features: nn.Module,
        num_classes: int = 1000,
        init_weights: bool = True,
        dropout: float = 0.5,
    ) -> None:
        super().__init__()
        self.features, self.avgpool = features, nn.AdaptiveAvgPool2d((7, 7))
        self.classifier = nn.Sequential()
        for inputs in (512 * 7 * 7, 4096):
            self.classifier.extend([nn.Linear(inputs, 4096), nn.ReLU(True), nn.Dropout(dropout)])
        self.classifier.append(nn.Linear(4096, num_classes))
        if init_weights:
            self.apply(_initialise)

    def forward(self, x: Tensor) -> Any:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))


def _initialise(layer: nn.Module) -> None:
    if isinstance(layer, nn.Conv2d):
        nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    if isinstance(layer, nn.Linear):
        nn.init.normal_(layer.weight, std=0.01)
    if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
        nn.init.zeros_(layer.bias)


def make_layers(cfg: Iterable[Any], batch_norm: bool = False) -> nn.Sequential:
    """The convolutional part, for one of `cfgs`."""
    layers, channels = nn.Sequential(), 3
    for width in cfg:
        if width == "M":
            layers.append(nn.MaxPool2d(2, 2))
            continue
        layers.append(nn.Conv2d(channels, width, 3, padding=1))
        if batch_norm:
            layers.append(nn.BatchNorm2d(width))
        layers.append(nn.ReLU(inplace=True))
        channels = width
    return layers


def _vgg(cfg: str, batch_norm: bool, **options: Any) -> VGG:
    return VGG(make_layers(cfgs[cfg], batch_norm), **options)


vgg11, VGG11_Weights = published("VGG11", partial(_vgg, "A", False), "8a719046")
vgg13, VGG13_Weights = published("VGG13", partial(_vgg, "B", False), "19584684")
vgg16, VGG16_Weights = published("VGG16", partial(_vgg, "D", False), "397923af")
vgg19, VGG19_Weights = published("VGG19", partial(_vgg, "E", False), "dcbb9e9d")
vgg11_bn, VGG11_BN_Weights = published("VGG11_BN", partial(_vgg, "A", True), "6002323d")
vgg13_bn, VGG13_BN_Weights = published("VGG13_BN", partial(_vgg, "B", True), "abd245e5")
vgg16_bn, VGG16_BN_Weights = published("VGG16_BN", partial(_vgg, "D", True), "6c64b313")
vgg19_bn, VGG19_BN_Weights = published("VGG19_BN", partial(_vgg, "E", True), "c79401a0")
