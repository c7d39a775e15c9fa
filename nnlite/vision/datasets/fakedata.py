"""Noise in the place of images."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from nnlite.vision.datasets.vision import Change, VisionDataset
from nnlite.vision.transforms.conversion import to_pil_image


class FakeData(VisionDataset):
    """Random images and labels. Each depends only on its index plus `random_offset`."""

    def __init__(
        self,
        size: int = 1000,
        image_size: tuple[int, int, int] = (3, 224, 224),
        num_classes: int = 10,
        transform: Change = None,
        target_transform: Change = None,
        random_offset: int = 0,
    ) -> None:
        super().__init__(None, None, transform, target_transform)
        self.size, self.image_size = size, image_size
        self.num_classes, self.random_offset = num_classes, random_offset

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        stream = np.random.default_rng(range(self.size)[operator.index(index)] + self.random_offset)
        channels, height, width = self.image_size
        pixels = stream.integers(256, size=(height, width, channels), dtype=np.uint8)
        return self._transformed(to_pil_image(pixels), int(stream.integers(self.num_classes)))
