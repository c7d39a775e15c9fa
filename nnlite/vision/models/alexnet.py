"""AlexNet, in its form for one device (Krizhevsky, 2014)."""

from __future__ import annotations

from typing import Any

from nnlite import nn
from nnlite.core.tensor import Tensor
from nnlite.vision.models.weights import published

#: Each convolution's inputs, outputs, size, stride and padding, and whether a pool follows.
_STAGES = (
    ((3, 64, 11, 4, 2), True),
    ((64, 192, 5, 1, 2), True),
    ((192, 384, 3, 1, 1), False),
    ((384, 256, 3, 1, 1), False),
    ((256, 256, 3, 1, 1), True),
)


class AlexNet(nn.Module):
    """Five convolutions, then three linear layers."""

    def __init__(self, num_classes: int = 1000, dropout: float = 0.5) -> None:
        super().__init__()
        self.features = nn.Sequential()
        for convolution, pooled in _STAGES:
            self.features.extend([nn.Conv2d(*convolution), nn.ReLU(inplace=True)])
            if pooled:
                self.features.append(nn.MaxPool2d(3, stride=2))
        self.avgpool, self.classifier = nn.AdaptiveAvgPool2d((6, 6)), nn.Sequential()
        for inputs in (256 * 6 * 6, 4096):
            self.classifier.extend([nn.Dropout(dropout), nn.Linear(inputs, 4096), nn.ReLU(True)])
        self.classifier.append(nn.Linear(4096, num_classes))

    def forward(self, x: Tensor) -> Any:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))


alexnet, AlexNet_Weights = published("AlexNet", AlexNet, "7be5be79", stem="alexnet-owt")
