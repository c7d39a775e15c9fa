"""A run's models, sized from the data."""

import math
from collections.abc import Sequence

from nnlite import nn

_HIDDEN, _NARROW = 1024, 256
_LARGEST_MAP = 8


def mlp(shape: Sequence[int], outputs: int) -> nn.Module:
    """Two hidden layers. For MNIST it is 784-1024-1024-10."""
    return nn.Sequential(nn.Linear(math.prod(shape), _HIDDEN), nn.ReLU(), *_head(_HIDDEN, outputs))


def tabular(shape: Sequence[int], outputs: int) -> nn.Module:
    """Three narrow layers, each with a little dropout."""
    layers: list[nn.Module] = []
    for inputs in (math.prod(shape), _NARROW, _NARROW):
        layers += [nn.Linear(inputs, _NARROW), nn.ReLU(), nn.Dropout(0.2)]
    return nn.Sequential(*layers, nn.Linear(_NARROW, outputs))


def cnn(shape: Sequence[int], outputs: int) -> nn.Module:
    """Two 5×5 convolutions, each followed by pooling, then one hidden layer."""
    channels, *size = shape
    layers: list[nn.Module] = []
    for inputs, filters in ((channels, 32), (32, 64)):
        # In a large image the last window grows, or the hidden layer would outgrow memory.
        window = [max(2, math.ceil(n / _LARGEST_MAP)) if layers else 2 for n in size]
        fits = all(n % k == 0 for n, k in zip(size, window, strict=True))
        pool = nn.MaxPool2d(window, padding=0 if fits else "same")
        layers += [nn.Conv2d(inputs, filters, 5, padding=2), nn.ReLU(), pool]
        size = [math.ceil(n / k) for n, k in zip(size, window, strict=True)]
    return nn.Sequential(*layers, nn.Flatten(), *_head(64 * math.prod(size), outputs))


def _head(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Linear(inputs, _HIDDEN), nn.ReLU(), nn.Dropout(0.5), nn.Linear(_HIDDEN, outputs)]


MODELS = {"cnn": cnn, "mlp": mlp, "tabular": tabular}
